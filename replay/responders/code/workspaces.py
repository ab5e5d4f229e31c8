"""The containers of a run, by their ids."""

from __future__ import annotations

from dataclasses import dataclass

from ...cassette.scripted import scripted_id
from ...protocol.exchange import Exchange
from .container import Container
from .cpython import CPythonContainer
from .sandbox import SandboxContainer

# Each is a process. Beyond this many, the one that has been idle for longest is reclaimed, as the API's are.
MAX_IDLE = 32


@dataclass
class Workspace:
    """A container, and what is known of how its variables compare with those of the cassette's run."""

    container: Container
    is_idle: bool = False
    # The client has sent a script another result than the cassette has.
    has_other_results: bool = False
    # Some code did not run here, so later scripts may miss its variables.
    has_gaps: bool = False


class Workspaces:
    def __init__(self) -> None:
        self._issued: set[str] = set()
        # A test's own code and code that is data never share an interpreter. The latest to be used comes last.
        self._open: dict[tuple[str, bool], Workspace] = {}
        self._opened: set[str] = set()

    def __contains__(self, id: str) -> bool:
        return id in self._issued

    def id_for(self, exchange: Exchange, stored_id: str) -> str:
        """A request that names no container gets a new one, under the cassette's id if that is still free."""
        id = exchange.params.container_id
        if not id:
            is_free = stored_id and stored_id not in self._issued
            id = stored_id if is_free else scripted_id("container_011", f"{stored_id}/{len(self._issued)}", 21)
        elif id not in self._issued:
            # It comes from elsewhere, with variables that are not here.
            self._opened.add(id)
        self._issued.add(id)
        return id

    def open(self, id: str, exchange: Exchange, *, is_trusted: bool) -> Workspace:
        workspace = self._open.pop((id, is_trusted), None)
        if workspace is None:
            container = CPythonContainer() if is_trusted else SandboxContainer(exchange.time or 0.0)
            workspace = Workspace(container, has_gaps=id in self._opened)
        for key in [key for key, other in self._open.items() if other.is_idle][:-MAX_IDLE]:
            self._open.pop(key).container.close()
        self._opened.add(id)
        self._open[id, is_trusted] = workspace
        workspace.is_idle = False
        return workspace

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].container.close()
