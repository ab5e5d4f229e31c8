"""Real SDK clients that reach a fake in process, and all that we use of the SDK's private API."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..fake.core import Fake
from .environment import DUMMY_KEY
from .in_process import IN_PROCESS_HOST, InProcessTransport

if TYPE_CHECKING:
    import anthropic


def _http_library() -> ModuleType:
    """httpx2, or httpx for an older SDK."""
    import anthropic

    return sys.modules[anthropic.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]


def _options(fake: Fake, client_class: str) -> dict[str, Any]:
    httpx = _http_library()
    transport = InProcessTransport(httpx, fake.handle, blocks=fake.forwards)
    return {
        # Only a recording needs the user's key, which the SDK then finds by itself.
        "api_key": None if fake.forwards else DUMMY_KEY,
        "base_url": f"http://{IN_PROCESS_HOST}",
        "http_client": getattr(httpx, client_class)(transport=transport, trust_env=False),
    }


def sync_client(fake: Fake) -> anthropic.Anthropic:
    import anthropic

    return anthropic.Anthropic(**_options(fake, "Client"))


def async_client(fake: Fake) -> anthropic.AsyncAnthropic:
    import anthropic

    return anthropic.AsyncAnthropic(**_options(fake, "AsyncClient"))


def key_checks() -> Iterator[tuple[type, str, object]]:
    """What to replace, as the SDK refuses to send without a key. A client built at import time has none in CI."""
    for name in ("Anthropic", "AsyncAnthropic"):
        client_class = getattr(sys.modules.get("anthropic"), name, None)
        if client_class is not None and hasattr(client_class, "_validate_headers"):
            yield client_class, "_validate_headers", lambda *_, **__: None


def as_sent(model: Any) -> Any:
    """One of the SDK's own objects, as the SDK would send it."""
    return model.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude=getattr(model, "__api_exclude__", None)
    )
