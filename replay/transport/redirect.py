"""Sends the requests of every client in this process, and of its children, to a destination."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from ..fake.core import too_late
from . import sdk
from .destination import BetweenTests, Destination, destinations
from .lazy_server import LazyServer
from .libraries import aiohttp, botocore, http_client, httpx, processes, vcrpy
from .patching import Patches, patched

_LIBRARIES: dict[str, Patches] = {
    "aiohttp": aiohttp.patches,
    "anthropic": sdk.patches,
    "botocore.session": botocore.patches,
    "http.client": http_client.patches,
    "httpx": httpx.patches,
    "httpx2": httpx.patches,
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
