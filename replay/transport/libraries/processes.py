"""Child processes, which are led to the destination by their environment, and pools, whose jobs each lead there."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from ...fake.core import too_late
from ..destination import Destination, Outgoing, destinations, for_this_test, innermost
from ..environment import Variables, child_environment, patched_environment, replace_environment, url_variables
from ..lazy_server import LazyServer
from ..patching import Patch
from ..server import live_origins

# In a pool's worker: the variables that its latest job has set.
_job_environment = ExitStack()


def _unless_open(destination: Destination, given: Mapping[str, str]) -> Variables:
    """The destination's variables, but for those that name a server which may answer in its place."""

    def is_open(name: str) -> bool:
        # Not every value is a URL.
        with suppress(ValueError):
            return Outgoing("POST", given.get(name, ""), {}).is_for_port_in(destination.open_ports)
        return False

    return {name: value for name, value in destination.child_variables().items() if not is_open(name)}


def _variables(given: Mapping[str, str]) -> Variables:
    """The variables to add for a child. What the test chose for it stands, and so does the URL of another fake."""

    def is_chosen(name: str) -> bool:
        return given.get(name) not in (None, os.environ.get(name))

    if (destination := innermost()) is None:
        return {}
    url = given.get("ANTHROPIC_BASE_URL", "")
    if not destination.server.listens_at(url) and (url in live_origins or is_chosen("ANTHROPIC_BASE_URL")):
        return {}
    return {name: value for name, value in _unless_open(destination, given).items() if not is_chosen(name)}


def _popen(original: Any, *arguments: Any, **options: Any) -> None:
    given = os.environ if options.get("env") is None else options["env"]
    if variables := _variables(given):
        options["env"] = child_environment(variables, given)
    original(*arguments, **options)


def _system(original: Any, *arguments: Any) -> Any:
    with patched_environment(_variables(os.environ)):
        return original(*arguments)


def subprocess_patches(subprocess: ModuleType) -> Iterator[Patch]:
    yield subprocess.Popen, "__init__", _popen
    yield os, "system", _system


class _SetsEnvironment:
    """An object that sets the environment of the process in which it is unpickled."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def __reduce__(self) -> tuple[Any, ...]:
        return replace_environment, (self._environment,)


def spawn_patches(spawn: ModuleType) -> Iterator[Patch]:
    """The child of a fork server would inherit the environment of whichever test started that server."""

    def get_preparation_data(original: Any, name: str) -> Any:
        variables = _variables(os.environ)
        return original(name) | ({"environment": _SetsEnvironment(child_environment(variables))} if variables else {})

    yield spawn, "get_preparation_data", get_preparation_data


class Directions(NamedTuple):
    """Where a job's requests go. A pool's worker may be older than the test, so each job brings its own."""

    # `None` where nothing is redirected, as in a live test.
    url: str | None
    variables: Variables
    open_ports: frozenset[int]
    switches: dict[str, Any]
    live_origins: set[str]

    def follow(self) -> None:
        """Replace, in the worker, whatever it inherited or an earlier job left."""
        _job_environment.close()
        # Where nothing is redirected, a URL that the pool's initializer chose stands.
        chosen = () if self.url else [name for name, value in os.environ.items() if "//127.0.0.1:" not in value]
        variables = {name: value for name, value in self.variables.items() if name not in chosen}
        _job_environment.enter_context(patched_environment(variables))
        live_origins.clear()
        live_origins.update(self.live_origins)
        del destinations[1:]
        if self.url is not None:
            server = LazyServer(too_late, elsewhere=self.url)
            destinations.append(Destination(server, self.variables.copy, self.open_ports.copy, **self.switches))


def _directions() -> Directions:
    # A worker that was started in another test has that test's URLs.
    variables: Variables = {name: os.environ.get(name) for name in url_variables("")}
    if (to := innermost()) is None or not to.child_variables():
        return Directions(None, variables, frozenset(), {}, set(live_origins))
    switches = {name: getattr(to, name) for name in ("before_mocks", "spares_credentials", "supplies_key")}
    variables |= _unless_open(to, os.environ)
    return Directions(to.server.url, variables, frozenset(to.open_ports()), switches, set(live_origins))


# Runs in the worker, and gives the job back.
Follow = Callable[[Directions, Any], Any]


@dataclass
class _Job:
    """A job that follows its directions as it is unpickled. A pool of threads calls it as it is."""

    follow: Follow
    directions: Directions
    function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.follow, (self.directions, self.function)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


def executor_patches(follow: Follow, process: ModuleType) -> Iterator[Patch]:
    def submit(original: Any, pool: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        return original(pool, _Job(follow, _directions(), function), *arguments, **options)

    yield process.ProcessPoolExecutor, "submit", submit


def pool_patches(follow: Follow, multiprocessing_pool: ModuleType) -> Iterator[Patch]:
    """The six ways to map over a `Pool` all make their tasks in one method."""

    def apply(original: Any, pool: Any, func: Any, *arguments: Any, **options: Any) -> Any:
        return original(pool, _Job(follow, _directions(), func), *arguments, **options)

    def make_tasks(original: Any, pool: Any, result_job: Any, func: Any, *arguments: Any, **options: Any) -> Any:
        return original(pool, result_job, _Job(follow, _directions(), func), *arguments, **options)

    yield multiprocessing_pool.Pool, "apply_async", apply
    yield multiprocessing_pool.Pool, "_guarded_task_generation", make_tasks


def thread_pool_patches(thread: ModuleType) -> Iterator[Patch]:
    def submit(original: Any, pool: Any, job: Any, /, *arguments: Any, **options: Any) -> Any:
        # A pool of interpreters pickles its jobs.
        is_pickled = type(pool).__module__ == "concurrent.futures.interpreter"
        return original(pool, job if is_pickled else for_this_test(job), *arguments, **options)

    yield thread.ThreadPoolExecutor, "submit", submit
