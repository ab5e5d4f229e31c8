"""`GET /v1/models` and `/v1/models/{id}`, from the catalogue."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote

from ..protocol.models import MODELS, Catalogue, Model, model_for
from ..protocol.traffic import Answer
from ..protocol.values import Json
from .endpoint import page_of

_PATH = re.compile(r"/models(?:/([^/]+))?/?$")
_LINES = ("haiku", "sonnet", "opus", "fable", "mythos")
_LIFECYCLES = ("active", "deprecated", "retired")


def _midnight(day: str | None) -> str | None:
    return f"{day}T00:00:00Z" if day else None


def _display_name(name: str) -> str:
    words = name.split("-")
    version = ".".join(word for word in words if word[:1].isdigit())
    return " ".join([*(word.title() for word in words if not word[:1].isdigit()), version]).strip()


def _support(**supported: bool) -> Json:
    return {name: {"supported": value} for name, value in supported.items()}


def _capabilities(model: Model) -> Json:
    """What the fake accepts from this model, which is everything that no source denies."""
    levels = ("low", "medium", "high", "xhigh", "max")
    effort = {level: model.effort_levels is None or level in model.effort_levels for level in levels}
    thinking = {
        kind: kind not in model.refused_thinking for kind in ("adaptive", "between_tools", "disabled", "enabled")
    }
    edits = _support(clear_thinking_20251015=True, clear_tool_uses_20250919=True, compact_20260112=model.compaction)
    return {
        **_support(async_tools=True, batch=True, citations=True, image_input=True, pdf_input=True),
        **_support(code_execution=model.programmatic_calls, structured_outputs=model.structured_outputs),
        "context_management": {"supported": True, **edits},
        "effort": {"supported": any(effort.values()), **_support(**effort)},
        "server_tools": {"supported": True, **_support(code_execution=True, web_search=True)},
        "thinking": {"supported": True, "types": _support(**thinking)},
    }


def _info(model: Model) -> Json:
    return {
        "type": "model",
        "id": model.dated_id,
        "display_name": _display_name(model.name),
        "created_at": _midnight(model.released_on or "1970-01-01"),
        "lifecycle": model.lifecycle,
        "line": next((word for word in model.name.split("-") if word in _LINES), None),
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output_tokens,
        "capabilities": None if model.lifecycle == "retired" else _capabilities(model),
        "deprecated_at": _midnight(model.deprecated_on),
        "retires_at": _midnight(model.retires_on),
    }


def _page(pairs: list[tuple[str, str]], models: Catalogue) -> Answer:
    # Clients write a list as `lifecycle[]=a&lifecycle[]=b`, without the brackets, or with commas.
    wanted = {stage for key, value in pairs if key.startswith("lifecycle") for stage in value.split(",")}
    if not wanted.issubset(_LIFECYCLES):
        return Answer.error(400, "lifecycle: Input should be 'active', 'deprecated' or 'retired'")
    cursors = {key: model_for(value, models).dated_id for key, value in pairs if key in ("after_id", "before_id")}
    listed = {model.dated_id for model in models.values() if model.lifecycle in (wanted or ("active", "deprecated"))}
    return page_of([_info(model) for model in models.values()], dict(pairs) | cursors, listed.__contains__)


def answer_models(target: str, models: Catalogue = MODELS) -> Answer | None:
    """The list of models, or one of them. `None` for another path."""
    path, _, query = target.partition("?")
    match = _PATH.search(path)
    if match is None:
        return None
    if match[1] is None:
        return _page(parse_qsl(query), models)
    model = model_for(name := unquote(match[1]), models)
    return Answer(_info(model)) if model.name else Answer.error(404, f"model: {name}")
