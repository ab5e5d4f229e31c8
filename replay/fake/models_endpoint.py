"""`GET /v1/models` and `/v1/models/{id}`, from the model table."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote

from ..protocol.models import AS_OF, MODELS, alias_of, dated_id
from ..protocol.traffic import Answer
from ..protocol.values import Json

_PATH = re.compile(r"/models(?:/([^/]+))?/?$")
_LARGEST_PAGE = 1000


def _info(alias: str) -> Json:
    model = MODELS[alias]
    _, line, *version = alias.split("-")
    day = f"{model.snapshot[:4]}-{model.snapshot[4:6]}-{model.snapshot[6:]}" if model.snapshot else AS_OF
    return {
        "type": "model",
        "id": dated_id(alias),
        "display_name": f"Claude {line.title()} {'.'.join(version)}",
        "created_at": f"{day}T00:00:00Z",
        "lifecycle": "active",
        "line": line,
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output_tokens,
        **dict.fromkeys(("capabilities", "deprecated_at", "retires_at")),
    }


def _page(query: dict[str, str]) -> Answer:
    limit = query.get("limit", "20")
    if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= _LARGEST_PAGE:
        return Answer.error(400, f"limit: Input should be an integer from 1 to {_LARGEST_PAGE}")
    aliases = list(MODELS)
    if (after := alias_of(query.get("after_id", ""))) in aliases:
        aliases = aliases[aliases.index(after) + 1 :]
    if (before := alias_of(query.get("before_id", ""))) in aliases:
        aliases = aliases[: aliases.index(before)]
    data = [_info(alias) for alias in (aliases[-int(limit) :] if before else aliases[: int(limit)])]
    ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
    return Answer({"data": data, "has_more": len(aliases) > len(data), **ends})


def answer_models(target: str) -> Answer | None:
    """`None` for another path."""
    path, _, query = target.partition("?")
    match = _PATH.search(path)
    if match is None:
        return None
    if match[1] is None:
        return _page(dict(parse_qsl(query)))
    name = unquote(match[1])
    return Answer(_info(alias_of(name))) if alias_of(name) in MODELS else Answer.error(404, f"model: {name}")
