"""Keeps boto3 from looking for credentials on behalf of Claude. Its other requests are signed as ever."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..destination import spares_credentials
from ..environment import DUMMY_KEY
from ..patching import Patch
from .socket_clients import outgoing


class _DeferredCredentials:
    """Credentials that are looked for when a request is signed, where botocore would look as it makes a client."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        from botocore.exceptions import NoCredentialsError

        if name.startswith("_"):
            raise AttributeError(name)
        if (credentials := self._session.get_credentials()) is None:
            raise NoCredentialsError
        return getattr(credentials, name)


def patches(sessions: ModuleType) -> Iterator[Patch]:
    from botocore.signers import RequestSigner

    def create_client(original: Any, session: Any, service_name: str, *arguments: Any, **options: Any) -> Any:
        if (
            service_name != "bedrock-runtime"
            or arguments
            or options.get("aws_access_key_id")
            or not spares_credentials()
        ):
            return original(session, service_name, *arguments, **options)
        dummies = {"aws_access_key_id": DUMMY_KEY, "aws_secret_access_key": DUMMY_KEY}
        client = original(session, service_name, **options | dummies)
        client._request_signer._credentials = _DeferredCredentials(session)
        return client

    def sign(original: Any, signer: Any, operation_name: str, request: Any, *arguments: Any, **options: Any) -> Any:
        if not spares_credentials(outgoing(request.method, request.url, request.headers, request.data)):
            return original(signer, operation_name, request, *arguments, **options)
        request.headers["Authorization"] = f"Bearer {DUMMY_KEY}"
        return None

    yield sessions.Session, "create_client", create_client
    yield RequestSigner, "sign", sign
