"""Real SDK clients that reach a fake in process, and the SDK's objects as plain data."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .environment import DUMMY_KEY
from .in_process import IN_PROCESS_HOST
from .lazy_server import LazyServer

if TYPE_CHECKING:
    import anthropic


def _http_library() -> ModuleType:
    """httpx2, or httpx for an older SDK."""
    import anthropic

    return sys.modules[anthropic.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]


def _options(server: LazyServer, client_class: str) -> dict[str, Any]:
    httpx = _http_library()
    transport = server.transport(httpx)
    return {
        # Only a recording needs the user's key, which the SDK then finds by itself.
        "api_key": None if server.forwards else DUMMY_KEY,
        "base_url": f"http://{IN_PROCESS_HOST}",
        "http_client": getattr(httpx, client_class)(transport=transport, trust_env=False),
    }


def sync_client(server: LazyServer) -> anthropic.Anthropic:
    import anthropic

    return anthropic.Anthropic(**_options(server, "Client"))


def async_client(server: LazyServer) -> anthropic.AsyncAnthropic:
    import anthropic

    return anthropic.AsyncAnthropic(**_options(server, "AsyncClient"))


def as_sent(model: Any) -> Any:
    """One of the SDK's own objects, as the SDK would send it."""
    return model.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude=getattr(model, "__api_exclude__", None)
    )
