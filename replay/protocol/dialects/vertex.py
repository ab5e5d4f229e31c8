"""Vertex: the model is in the path, and Google's front door has errors of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..clouds import Platform
from ..traffic import COUNT_TOKENS, ERROR_TYPES, MESSAGES, Answer, Target
from ..values import as_dict, as_list, as_text, to_json
from .api import Dialect, Headers, ReplyContext, api_error, type_and_message

# Google answers these before the model sees the request. Any other error is the API's own, passed on.
_STATUS_NAMES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_STATUS_NAME = re.compile("[A-Z_]+")


class Vertex(Dialect):
    name = "vertex"
    platform = Platform.VERTEX
    paths = re.compile(r"/publishers/anthropic/models/(?P<model>[^/]+):(?:streamR|r)awPredict$", re.IGNORECASE)

    def target(self, path: str) -> Target:
        [model] = self.paths.findall(path)
        return Target(COUNT_TOKENS, None, self.name) if model == "count-tokens" else Target(MESSAGES, model, self.name)

    def headers(self, answer: Answer, context: ReplyContext) -> Headers:
        return {"request-id": context.request_id}

    def error(self, answer: Answer, context: ReplyContext) -> tuple[int, Headers, bytes]:
        kind, message = type_and_message(answer.body)
        if name := kind if _STATUS_NAME.fullmatch(kind) else _STATUS_NAMES.get(answer.status):
            return answer.status, {}, to_json({"error": {"code": answer.status, "message": message, "status": name}})
        return super().error(answer, context)

    def read_value(self, status: int, headers: Mapping[str, str], value: Any) -> Answer | None:
        # Google puts the error of a stream in a list.
        error = as_dict(as_dict(next(iter(as_list(value)), value)).get("error"))
        if status == 200 or not error.keys() >= {"code", "message", "status"}:
            return None
        name = as_text(error["status"])
        is_usual = name == _STATUS_NAMES.get(status)
        return Answer(api_error(ERROR_TYPES.get(status, "api_error") if is_usual else name, error["message"]), status)
