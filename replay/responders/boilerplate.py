"""The drift of a request from the Claude Agent SDK: what its user changed, and not what its program did."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from ..protocol import agent_sdk
from ..protocol.changes import ABSENT, Change, Edit, Kind, path_matcher
from ..protocol.differ import system_changes
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..protocol.values import as_dict, as_text

_is_own_field = path_matcher(agent_sdk.OWN_FIELDS)
_is_defaulted = path_matcher(agent_sdk.DEFAULTED_FIELDS)
_PATH = re.compile(r"\S*[/\\]\S*")


def _users_prompt(params: Params) -> str:
    return "\n".join(filter(None, (agent_sdk.users_system(as_text(block.get("text"))) for block in params.system)))


def _appended(presets: list[str], *, is_same_version: bool) -> list[str]:
    """The ends in which two presets differ. Those of one version begin alike, but for their paths."""
    old, new = masked = [_PATH.sub("", preset).split("\n\n") for preset in presets]
    starts = [len(commonprefix(masked))] * 2  # noqa: RUF071 - not paths
    if not is_same_version and (shared := next((each for each in reversed(new) if each in old), None)) is not None:
        starts = [len(side) - side[::-1].index(shared) for side in masked]
    return ["\n\n".join(preset.split("\n\n")[start:]) for preset, start in zip(presets, starts, strict=True)]


def _system_changes(recorded: Params, sent: Params, *, is_same_version: bool) -> Iterator[Change]:
    prompts, is_users = [_users_prompt(recorded), _users_prompt(sent)], True
    if all(map(agent_sdk.is_preset, prompts)):
        prompts = _appended(prompts, is_same_version=is_same_version)
        # Another version may have reworded its own last paragraph.
        is_users = is_same_version or not prompts[1]
    for change in system_changes(*prompts):
        yield change._replace(is_loss=change.is_loss and is_users, edits=(Edit(("system",), sent.data["system"]),))


def _is_in_users_tool(change: Change, sent: Params) -> bool:
    _, index, *below = change.path.split(".")
    tool = change.old if change.kind is Kind.REMOVED and not below else sent.tools[int(index)]
    return agent_sdk.is_users_tool(as_dict(tool).get("name"))


def users_field_changes(changes: Iterable[Change], recorded: Params, sent: Params) -> Iterator[Change]:
    """The user's among the `changes` between the fields of two requests."""
    is_same_version = agent_sdk.version(recorded.system) == agent_sdk.version(sent.system)
    yield from _system_changes(recorded, sent, is_same_version=is_same_version)
    for change in changes:
        section = change.path.partition(".")[0]
        if section == "tools":
            if _is_in_users_tool(change, sent):
                # A built-in tool that came or went has moved the others.
                yield change._replace(edits=(Edit(("tools",), sent.data.get("tools", ABSENT)),))
        elif _is_defaulted(change.path) and not is_same_version:
            yield change._replace(is_loss=False)
        elif section != "system" and not _is_own_field(change.path):
            yield change


def users_message_changes(changes: Iterable[Change], recorded: Prefix, exchange: Exchange) -> Iterator[Change]:
    """The `changes` between two histories that were compared without the program's words, and lost deferred tools."""
    changes = list(changes)
    if exchange.echoed is None:
        today = agent_sdk.deferred_tools(exchange.prefix)
        for name in filter(agent_sdk.is_users_tool, agent_sdk.deferred_tools(recorded)):
            if name not in today and not exchange.tools.named(name):
                changes.append(Change("tools", name, ABSENT, Kind.REMOVED, f"the tool `{name}` was lost", True))
    # An accepted change must leave a request that the API would take, and not the form that was compared.
    whole = (Edit(("messages",), exchange.prefix.messages()),) if changes else ()
    return (change._replace(edits=whole) for change in changes)


def moved_folder(recorded: Prefix, sent: Prefix) -> Change:
    """The working directory is no drift, but a recorded reply may name a file in it."""
    return Change("messages", f'"{agent_sdk.folder(recorded)}"', f'"{agent_sdk.folder(sent)}"')
