"""The token that Google's clients fetch before their first request, when they have our dummy credentials."""

from __future__ import annotations

from ..protocol.traffic import Answer

TOKEN_PATH = "/_replay/google-token"


def answer_google_token(target: str) -> Answer | None:
    token = {"access_token": "messages-replay-dummy-token", "token_type": "Bearer", "expires_in": 3600}
    return Answer(token) if target == TOKEN_PATH else None
