"""All that depends on the SDK's insides: clients that reach a fake in process, and patches for a user's own clients.

With the patches, those need no key and look for no cloud credentials. Their requests are redirected with httpx's.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..protocol.answers import MILLISECONDS_FOR_SDK
from .destination import API_HOST, innermost, spares_credentials
from .environment import DUMMY_KEY, DUMMY_PROJECT
from .in_process import IN_PROCESS_HOST
from .lazy_server import LazyServer
from .libraries.httpx import outgoing
from .patching import Patch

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


def _init(original: Any, client: Any, *arguments: Any, **options: Any) -> None:
    """A client keeps the URL that it has in production, which tests see in traces and snapshots."""
    destination = innermost()
    is_ours = destination is not None and destination.server.listens_at(os.environ.get("ANTHROPIC_BASE_URL", ""))
    if is_ours and options.get("base_url") is None:
        options["base_url"] = f"https://{API_HOST}"
    original(client, *arguments, **options)


def _validate_headers(original: Any, client: Any, *arguments: Any, **options: Any) -> None:
    """The SDK refuses to send without a key, which a client built at import time has none of in CI."""
    if (destination := innermost()) is None or not destination.supplies_key:
        original(client, *arguments, **options)


def _has_credentials_at_hand(client: Any) -> bool:
    return any(getattr(client, name, None) for name in ("api_key", "aws_access_key", "access_token"))


def _prepare_request(original: Any, client: Any, request: Any) -> Any:
    """Where the clients for AWS sign, and those for Google fetch a token."""
    if _has_credentials_at_hand(client) or not spares_credentials(outgoing(request)):
        return original(client, request)
    request.headers.setdefault("authorization", f"Bearer {DUMMY_KEY}")
    return None


def _prepare_options(original: Any, client: Any, options: Any) -> Any:
    """The client for Google Cloud would ask its credentials for a project."""
    if getattr(client, "_base_url_deferred", False) and client._project is None and spares_credentials():
        client._project = DUMMY_PROJECT
    return original(client, options)


def _get_azure_ad_token(original: Any, client: Any) -> Any:
    return DUMMY_KEY if client._azure_ad_token_provider and spares_credentials() else original(client)


def _make_status_error_from_response(original: Any, client: Any, response: Any) -> Any:
    """The SDK is not going to retry. A loop that does must see only the wait that it is held to."""
    if response.headers.get("retry-after-ms") == MILLISECONDS_FOR_SDK and "retry-after" in response.headers:
        del response.headers["retry-after-ms"]
    return original(client, response)


def _awaited(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    async def awaited(*arguments: Any, **options: Any) -> Any:
        result = wrapper(*arguments, **options)
        return await result if inspect.isawaitable(result) else result

    return awaited


def patches(anthropic: ModuleType) -> Iterator[Patch]:
    """Releases of the SDK differ in their clients and methods, so each is patched where it is found."""
    base = getattr(getattr(anthropic, "_base_client", None), "BaseClient", None)
    if hasattr(base, "_make_status_error_from_response"):
        yield base, "_make_status_error_from_response", _make_status_error_from_response
    for name, client_class in list(vars(anthropic).items()):
        if not name.startswith(("Anthropic", "AsyncAnthropic")) or not hasattr(client_class, "_prepare_request"):
            continue
        wrappers: list[Callable[..., Any]] = [_prepare_request, _prepare_options, _get_azure_ad_token]
        if name in ("Anthropic", "AsyncAnthropic"):
            yield client_class, "__init__", _init
            wrappers = [_validate_headers]
        for wrapper in wrappers:
            if method := vars(client_class).get(wrapper.__name__):
                is_async = inspect.iscoroutinefunction(method)
                yield client_class, wrapper.__name__, _awaited(wrapper) if is_async else wrapper
