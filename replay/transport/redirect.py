"""The libraries whose requests are redirected, in this process and in the workers of its pools."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from ..fake.core import too_late
from . import sdk
from .destination import AfterTheTest, destinations, redirected
from .lazy_server import LazyServer
from .libraries import botocore, httpx, processes, socket_clients, vcrpy
from .patching import Patches, patched

# A pool's worker keeps its patches for as long as it lives.
_in_worker = ExitStack()


def _follow(directions: processes.Directions, job: object) -> object:
    if not destinations:
        _in_worker.enter_context(libraries_patched())
    directions.follow()
    return job


_LIBRARIES: dict[str, Patches] = {
    "aiohttp": socket_clients.aiohttp_patches,
    "anthropic": sdk.patches,
    "botocore.session": botocore.patches,
    "concurrent.futures.process": partial(processes.executor_patches, _follow),
    "concurrent.futures.thread": processes.thread_pool_patches,
    "http.client": socket_clients.http_client_patches,
    "httpx": httpx.patches,
    "httpx2": httpx.patches,
    "multiprocessing.pool": partial(processes.pool_patches, _follow),
    "multiprocessing.spawn": processes.spawn_patches,
    "subprocess": processes.subprocess_patches,
    "urllib.request": socket_clients.urllib_patches,
    "urllib3": socket_clients.urllib3_patches,
    "vcr.cassette": vcrpy.patches,
}


@contextmanager
def libraries_patched() -> Iterator[None]:
    """Make every client follow `redirected`. This lasts past each test, since what one leaves may send at any time."""
    with ExitStack() as stack:
        if not destinations:
            stack.enter_context(patched(_LIBRARIES))
        stack.enter_context(redirected(AfterTheTest(stack.enter_context(closing(LazyServer(too_late))))))
        yield
