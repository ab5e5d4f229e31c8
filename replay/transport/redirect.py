"""Sends the requests of every client in this process, and of its children, to a destination."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from ..fake.core import too_late
from . import sdk
from .destination import BetweenTests, Destination, destinations, innermost
from .environment import patched_environment
from .lazy_server import LazyServer
from .libraries import aiohttp, botocore, http_client, httpx, pools, processes, vcrpy
from .patching import Patches, patched
from .server import live_origins

# In a pool's worker: what the directions of its latest job have changed.
_in_worker = ExitStack()


def _follow(directions: pools.Directions | None, function: object) -> object:
    destination = innermost()
    if directions is None or destination is None or not destination.server.listens_at(directions.url):
        _in_worker.close()
        if directions is not None:
            live_origins.clear()
            live_origins.update(directions.live_origins)
            _in_worker.enter_context(libraries_patched())
            _in_worker.enter_context(redirected(pools.ToParent(directions)))
            _in_worker.enter_context(patched_environment(directions.variables))
    return function


_LIBRARIES: dict[str, Patches] = {
    "aiohttp": aiohttp.patches,
    "anthropic": sdk.patches,
    "botocore.session": botocore.patches,
    "concurrent.futures.process": partial(pools.executor_patches, _follow),
    "http.client": http_client.patches,
    "httpx": httpx.patches,
    "httpx2": httpx.patches,
    "multiprocessing.pool": partial(pools.pool_patches, _follow),
    "multiprocessing.spawn": processes.multiprocessing_patches,
    "subprocess": processes.patches,
    "urllib.request": http_client.urllib_patches,
    "urllib3": http_client.urllib3_patches,
    "vcr.cassette": vcrpy.patches,
}


@contextmanager
def redirected(destination: Destination) -> Iterator[None]:
    """Needs `libraries_patched`. The innermost block decides."""
    destinations.append(destination)
    try:
        yield
    finally:
        destinations.remove(destination)


@contextmanager
def libraries_patched() -> Iterator[None]:
    """For as long as tests run, since what one of them leaves behind may send at any time."""
    with ExitStack() as stack:
        if not destinations:
            stack.enter_context(patched(_LIBRARIES))
        stack.enter_context(redirected(BetweenTests(stack.enter_context(closing(LazyServer(too_late))))))
        yield
