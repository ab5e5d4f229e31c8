"""Process pools, whose workers may be older than the test. Each job tells its worker where requests go."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

from ...fake.core import too_late
from ..destination import Destination, innermost
from ..environment import Variables
from ..lazy_server import LazyServer
from ..patching import Patch
from ..server import live_origins

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")

# Their workers must also be told when there is no destination any more.
_directed_pools: WeakSet[object] = WeakSet()


class Directions(NamedTuple):
    url: str
    variables: Variables
    spares_credentials: bool
    supplies_key: bool
    live_origins: set[str]


# Runs in the worker, and gives the function back.
Follow = Callable[[Directions | None, Any], Any]


class _ParentsServer(LazyServer):
    """Stands for the server of another process, as the copy in a forked child does."""

    def __init__(self, url: str) -> None:
        self._url = url
        super().__init__(too_late)

    @property
    def url(self) -> str:
        return self._url

    @property
    def is_forked(self) -> bool:
        return True

    def listens_at(self, origin: str) -> bool:
        return origin == self._url


class ToParent(Destination):
    def __init__(self, directions: Directions) -> None:
        super().__init__(_ParentsServer(directions.url))
        self._directions = directions

    @property
    def spares_credentials(self) -> bool:
        return self._directions.spares_credentials

    @property
    def supplies_key(self) -> bool:
        return self._directions.supplies_key

    def child_variables(self) -> Variables:
        return self._directions.variables


@dataclass
class _Job:
    """Unpickling it follows the directions, and gives the bare function. A pool of threads calls it as it is."""

    follow: Follow
    directions: Directions | None
    function: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.follow, (self.directions, self.function)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


def _job(follow: Follow, pool: object, function: Callable[..., Any]) -> Callable[..., Any]:
    to = innermost()
    if to is None or not (variables := to.child_variables()):
        return _Job(follow, None, function) if pool in _directed_pools else function
    _directed_pools.add(pool)
    directions = Directions(to.server.url, variables, to.spares_credentials, to.supplies_key, set(live_origins))
    return _Job(follow, directions, function)


def executor_patches(follow: Follow, process: ModuleType) -> Iterator[Patch]:
    def submit(original: Any, pool: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        return original(pool, _job(follow, pool, function), *arguments, **options)

    yield process.ProcessPoolExecutor, "submit", submit


def pool_patches(follow: Follow, multiprocessing_pool: ModuleType) -> Iterator[Patch]:
    def apply(original: Any, pool: Any, func: Any, *arguments: Any, **options: Any) -> Any:
        return original(pool, _job(follow, pool, func), *arguments, **options)

    return ((multiprocessing_pool.Pool, name, apply) for name in _POOL_METHODS)
