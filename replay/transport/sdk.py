"""Real SDK clients that reach a run in process."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..fake.run import Run
from .environment import DUMMY_KEY
from .in_process import IN_PROCESS_HOST, InProcessTransport

if TYPE_CHECKING:
    import anthropic


def _http_library() -> ModuleType:
    """httpx2, or httpx for an older SDK."""
    import anthropic

    return sys.modules[anthropic.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]


def _options(run: Run, client_class: str) -> dict[str, Any]:
    httpx = _http_library()
    transport = InProcessTransport(httpx, run.handle, blocks=run.forwards)
    return {
        # Only a recording needs the user's key, which the SDK then finds by itself.
        "api_key": None if run.forwards else DUMMY_KEY,
        "base_url": f"http://{IN_PROCESS_HOST}",
        "http_client": getattr(httpx, client_class)(transport=transport, trust_env=False),
    }


def sync_client(run: Run) -> anthropic.Anthropic:
    import anthropic

    return anthropic.Anthropic(**_options(run, "Client"))


def async_client(run: Run) -> anthropic.AsyncAnthropic:
    import anthropic

    return anthropic.AsyncAnthropic(**_options(run, "AsyncClient"))
