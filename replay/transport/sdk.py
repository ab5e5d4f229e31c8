"""The SDK: clients that reach a fake in process, and patches for a user's own clients.

With the patches, a user's client needs no key and looks for no cloud credentials. httpx's patches redirect it.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..protocol.clouds import API_URL
from .destination import Outgoing, destination_of, innermost, spares_credentials
from .environment import DUMMY_KEY, DUMMY_PROJECT
from .lazy_server import IN_PROCESS_HOST, InProcessTransport, LazyServer
from .patching import Patch, definer_of

if TYPE_CHECKING:
    import anthropic

_OWN_CLIENTS = ("Anthropic", "AsyncAnthropic")
# A client that has one of these looks for no credentials.
_AT_HAND = ("api_key", "auth_token", "aws_access_key", "access_token", "skip_auth", "_skip_auth")


def _http_library() -> ModuleType:
    """httpx2, or httpx for an older SDK."""
    import anthropic

    return sys.modules[anthropic.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]


def _options(server: LazyServer, client_class: str) -> dict[str, Any]:
    httpx = _http_library()
    transport = InProcessTransport(httpx, server)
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
        options["base_url"] = API_URL
    original(client, *arguments, **options)


def _dummy_credentials(client: Any, takes: Mapping[str, object]) -> dict[str, Any]:
    """The arguments of a client's `copy` that spare it the search for credentials. `takes` are its parameters."""
    if "access_token" in takes:
        return {"access_token": DUMMY_KEY}
    if "azure_ad_token_provider" in takes:
        return {"azure_ad_token_provider": lambda: DUMMY_KEY}
    if "token_provider" in takes:
        # The client for Google Cloud would ask its credentials for a project.
        project = {} if "/projects/" in str(client.base_url) else {"project": DUMMY_PROJECT}
        return {"token_provider": lambda: DUMMY_KEY} | project
    if "api_key" in takes:
        return {"api_key": DUMMY_KEY}
    return {"aws_access_key": DUMMY_KEY, "aws_secret_key": DUMMY_KEY}


def _with_credentials(client: Any) -> Any:
    """The client, or a copy with dummy credentials if it has none at hand and its destination needs none."""
    # Foundry's client asks its provider for a token even when it has a key.
    if any(getattr(client, name, None) for name in _AT_HAND) and not getattr(client, "_azure_ad_token_provider", None):
        return client
    request = Outgoing("POST", str(client.base_url), {"anthropic-version": ""})
    sdk_class = next(each for each in type(client).__mro__ if each.__module__.partition(".")[0] == "anthropic")
    if sdk_class.__name__ in _OWN_CLIENTS:
        has_key = getattr(client, "credentials", None) or "authorization" in map(str.lower, client.default_headers)
        is_spared = not has_key and (destination := destination_of(request)) is not None and destination.supplies_key
    else:
        is_spared = spares_credentials(request)
    if not is_spared:
        return client
    # `copy` calls the constructor, to which a user's subclass may have given other parameters.
    plain: Any = object.__new__(sdk_class)
    vars(plain).update(vars(client), aws_profile=None)
    copy = plain.copy(**_dummy_credentials(client, inspect.signature(plain.copy).parameters))
    copy.__dict__, copy.__class__ = vars(client) | vars(copy), type(client)
    return copy


def _request(original: Any, client: Any, *arguments: Any, **options: Any) -> Any:
    return original(_with_credentials(client), *arguments, **options)


async def _request_async(original: Any, client: Any, *arguments: Any, **options: Any) -> Any:
    return await original(_with_credentials(client), *arguments, **options)


def patches(anthropic: ModuleType) -> Iterator[Patch]:
    """Every client of the SDK, for whichever cloud, inherits one of the two `request` methods."""
    for name, request in zip(_OWN_CLIENTS, (_request, _request_async), strict=True):
        yield getattr(anthropic, name), "__init__", _init
        yield definer_of("request", getattr(anthropic, name)), "request", request
