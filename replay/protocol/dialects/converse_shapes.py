"""Converse's objects beside the API's. One table reads them, writes them, and says where a path lies in them.

What the API has no field for stands under the key `KEPT` of the nearest object that it does have.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..blocks import KEPT, text_of
from ..clouds import without_ids
from ..values import Json, as_dict, as_list, compact, from_json

_ABSENT: Any = object()
_ANY = ()


def value_at(value: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(value, dict) or key not in value:
            return default
        value = value[key]
    return value


def with_value(holder: Json, path: str, value: Any) -> Json:
    for key in reversed(path.split(".")):
        value = {key: value}
    return merged(holder, value)  # type: ignore[no-any-return]


def merged(first: Any, second: Any) -> Any:
    """Two objects as one. Lists are joined, and of other values the second counts."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: merged(first.get(key), value) for key, value in second.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else second


def without(holder: Json, path: str) -> Json:
    """`holder` without the value at a path, and without the objects that this leaves empty."""
    key, _, further = path.partition(".")
    rest = without(holder[key], further) if further and isinstance(holder.get(key), dict) else holder.get(key)
    is_gone = rest == {} if further else True
    return {name: rest if name == key else value for name, value in holder.items() if name != key or not is_gone}


class Codec(NamedTuple):
    """How one value is spelled in the API's form, and in Converse's."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


class Field(NamedTuple):
    converse: str
    # Empty for a field that says nothing.
    api: str
    # The shapes of the value or of its items, or its spelling.
    form: Shapes | Codec | None = None


class Shape(NamedTuple):
    # The paths that Converse's object has, each with the values that it may have there.
    signs: dict[str, tuple[str, ...]]
    # The values that the API's object has, by their paths.
    constants: Json
    fields: Sequence[Field] = ()
    # A path that the API's object must have too, where its constants are those of another shape.
    needs: str = ""

    def fits(self, written: Any) -> bool:
        found = ((value_at(written, path, _ABSENT), allowed) for path, allowed in self.signs.items())
        return all(value in allowed if allowed else value is not _ABSENT for value, allowed in found)

    def writes(self, value: Json) -> bool:
        if self.needs:
            return self.constants.get("type") in (None, value.get("type")) and value_at(value, self.needs) not in (
                None,
                [],
            )
        return all(value_at(value, path) == constant for path, constant in self.constants.items())

    @property
    def member(self) -> list[str]:
        """The key by which Converse tells the object's kind, if any."""
        return next(iter(self.signs)).split(".")[:1] if self.signs else []


Shapes = Sequence[Shape]


def _spelled(spelling: Callable[[Any], Any], value: Any) -> Any:
    """A value in the other form's spelling. One that cannot be translated stays, for the rules to find."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return spelling(value)
    return value


def anonymous(value: Any) -> Any:
    """The value without the ids of AWS accounts."""
    return from_json(without_ids(compact(value)))


def _is_cache_point(item: object) -> bool:
    return "cachePoint" in as_dict(item)


def read(written: Any, shapes: Shapes) -> Any:
    """The API's form of one of Converse's objects, or of a list of them. A cache point marks the item before it."""
    if isinstance(written, list):
        items: list[Any] = []
        for item in written:
            if not _is_cache_point(item):
                items.append(read(item, shapes) if isinstance(item, dict) else item)
            elif items:
                items[-1] = as_dict(items[-1]) | {"cache_control": read(item, [_CACHE_POINT])}
        return items
    if not isinstance(written, dict):
        return written
    shape = next((shape for shape in shapes if shape.fits(written)), _OPAQUE)
    result: Json = {}
    for path, value in shape.constants.items():
        result = with_value(result, path, value)
    for source, path, form in shape.fields:
        if (value := value_at(written, source, _ABSENT)) is not _ABSENT:
            written = without(written, source)
            value = _spelled(form.read, value) if isinstance(form, Codec) else read(value, form) if form else value
            result = with_value(result, path, value) if path else result
    return with_value(result, KEPT, anonymous(written)) if written else result


def write(value: Any, shapes: Shapes) -> Any:
    """Converse's form of one of the API's objects, or of a list of them. `None` is what Converse has no form for."""
    if isinstance(value, list):
        pairs = ((write(item, shapes), write(as_dict(item).get("cache_control"), [_CACHE_POINT])) for item in value)
        return [item for pair in pairs if pair[0] for item in pair if item]
    fitting = (shape for shape in (*shapes, _OPAQUE) if shape.writes(value))
    if not isinstance(value, dict) or (shape := next(fitting, None)) is None:
        return None
    result: Json = {}
    for target, path, form in shape.fields:
        if (item := value_at(value, path)) is not None:
            item = _spelled(form.write, item) if isinstance(form, Codec) else write(item, form) if form else item
            result = with_value(result, target, item)
    for path, allowed in shape.signs.items():
        if value_at(result, path) is None:
            result = with_value(result, path, allowed[0] if allowed else {})
    return merged(result, as_dict(value.get(KEPT)))


def place_of(steps: list[str], written: Any, shapes: Shapes) -> list[str]:
    """The steps into Converse's object or list that lead where `steps` lead in the API's form of it."""
    if isinstance(written, list):
        places = [place for place, item in enumerate(written) if not _is_cache_point(item)]
        if not steps or not steps[0].isdecimal() or int(steps[0]) >= len(places):
            return steps
        place = places[int(steps[0])]
        if steps[1:2] == ["cache_control"] and any(map(_is_cache_point, written[place + 1 : place + 2])):
            return [str(place + 1), "cachePoint", *steps[2:]]
        return [str(place), *place_of(steps[1:], written[place], shapes)]
    if steps[:1] == [KEPT]:
        return steps[1:]
    shape = next((shape for shape in shapes if shape.fits(written)), None)
    for source, path, form in shape.fields if shape else ():
        if steps[: len(start := path.split("."))] == start:
            rest = steps[len(start) :]
            if form:
                rest = [] if isinstance(form, Codec) else place_of(rest, value_at(written, source), form)
            return [*source.split("."), *rest]
    return shape.member if shape else list(as_dict(written))[:1]


def _under(converse: str, *fields: str | tuple[str, str] | tuple[str, str, Shapes | Codec]) -> list[Field]:
    """The fields of one object of Converse. A lone name is the API's too."""
    whole = (Field(field, field) if isinstance(field, str) else Field(*field) for field in fields)
    return [field._replace(converse=f"{converse}.{field.converse}") for field in whole]


def _renaming(names: dict[str, Any]) -> Codec:
    return Codec(names.__getitem__, {value: name for name, value in names.items()}.__getitem__)


def _blob(encoding: str) -> Codec:
    return Codec(
        lambda blob: base64.b64decode(blob, validate=True).decode(encoding, "replace"),
        lambda text: base64.b64encode(text.encode(encoding)).decode(),
    )


def _media(kind: str, signs: dict[str, tuple[str, ...]], source: Json, *fields: Any) -> Shape:
    constants = {"type": kind} | {f"source.{key}": value for key, value in source.items()}
    return Shape({f"{kind}.{path}": allowed for path, allowed in signs.items()}, constants, _under(kind, *fields))


def _cited(name: str, kind: str, index: tuple[str, str], unit: str, title: str = "document_title") -> Shape:
    fields = _under(f"location.{name}", index, ("start", f"start_{unit}"), ("end", f"end_{unit}"))
    return Shape({f"location.{name}": _ANY}, {"type": kind}, [Field("title", title), *_QUOTE, *fields])


_OPAQUE = Shape({}, {"type": KEPT})
_CACHE_POINT = Shape(
    {"cachePoint.type": ("default",)}, {"type": "ephemeral"}, _under("cachePoint", ("type", ""), "ttl")
)
_TEXT = Shape({"text": _ANY}, {"type": "text"}, [Field("text", "text")])
_JOINED = Codec(lambda parts: text_of(read(parts, [_TEXT])), lambda text: [{"text": text}])
_JSON = Codec(lambda value: json.dumps(value, ensure_ascii=False), from_json)

_QUOTE = [Field("sourceContent", "cited_text", _JOINED), Field("source", "source")]
_DOCUMENT_INDEX = "documentIndex", "document_index"
_RESULT_INDEX = "searchResultIndex", "search_result_index"
CITATIONS = (
    _cited("documentChar", "char_location", _DOCUMENT_INDEX, "char_index"),
    _cited("documentPage", "page_location", _DOCUMENT_INDEX, "page_number"),
    _cited("documentChunk", "content_block_location", _DOCUMENT_INDEX, "block_index"),
    _cited("searchResultLocation", "search_result_location", _RESULT_INDEX, "block_index", "title"),
    Shape(
        {"location.web": _ANY},
        {"type": "web_search_result_location"},
        [Field("title", "title"), *_QUOTE, Field("location.web.url", "url")],
    ),
)

_IMAGE_TYPE = "format", "source.media_type", Codec("image/".__add__, lambda name: name.removeprefix("image/"))
_DATA = "source.bytes", "source.data"
_DOCUMENT = ("name", "title"), "context", "citations"
_PDF = {"type": "base64", "media_type": "application/pdf"}
_PLAIN = {"type": "text", "media_type": "text/plain"}
_TEXT_FILE = {"source.bytes": _ANY, "format": ("txt", "md", "csv", "html")}
# The last image and the last document are those in S3, or in a format that Bedrock converts.
_ATTACHMENTS = (
    _media("image", {"source.bytes": _ANY}, {"type": "base64"}, _IMAGE_TYPE, _DATA),
    _media("image", {"source": _ANY}, {"type": KEPT}),
    _media("document", {"source.bytes": _ANY, "format": ("pdf",)}, _PDF, ("format", ""), _DATA, *_DOCUMENT),
    _media("document", {"source.text": _ANY}, _PLAIN, ("source.text", "source.data"), *_DOCUMENT),
    _media("document", _TEXT_FILE, _PLAIN, (*_DATA, _blob("utf-8")), *_DOCUMENT),
    _media("document", {"source.content": _ANY}, {"type": "content"}, ("source.content",) * 2 + ([_TEXT],), *_DOCUMENT),
    _media("document", {"source": _ANY}, {"type": KEPT}, *_DOCUMENT),
    Shape(
        {"searchResult": _ANY},
        {"type": "search_result"},
        _under("searchResult", "source", "title", ("content", "content", [_TEXT]), "citations"),
    ),
)
_RESULT_PARTS = (_TEXT, Shape({"json": _ANY}, {"type": "text"}, [Field("json", "text", _JSON)]), *_ATTACHMENTS)
_STATUS = "status", "is_error", _renaming({"success": False, "error": True})


def _tool_change(name: str, kind: str) -> Shape:
    fields = _under(f"{name}.tool", ("type", "tool.type"), ("name", "tool.name"), ("serverName", "tool.server_name"))
    return Shape({name: _ANY}, {"type": kind, "tool.type": "tool_reference"}, fields)


BLOCKS = (
    Shape(
        {"citationsContent": _ANY},
        {"type": "text"},
        _under("citationsContent", ("content", "text", _JOINED), ("citations", "citations", CITATIONS)),
        needs="citations",
    ),
    Shape(
        {"guardContent.text": _ANY},
        {"type": "text", f"{KEPT}.guardContent.text": {}},
        [Field("guardContent.text.text", "text")],
        needs=f"{KEPT}.guardContent.text",
    ),
    _TEXT,
    Shape(
        {"toolUse": _ANY}, {"type": "tool_use"}, _under("toolUse", ("toolUseId", "id"), "name", "input", ("type", ""))
    ),
    Shape(
        {"toolResult": _ANY},
        {"type": "tool_result"},
        _under("toolResult", ("toolUseId", "tool_use_id"), ("content", "content", _RESULT_PARTS), _STATUS),
    ),
    Shape(
        {"reasoningContent.reasoningText": _ANY},
        {"type": "thinking"},
        _under("reasoningContent.reasoningText", ("text", "thinking"), "signature"),
    ),
    Shape(
        {"reasoningContent.redactedContent": _ANY},
        {"type": "redacted_thinking"},
        [Field("reasoningContent.redactedContent", "data", _blob("latin-1"))],
    ),
    *_ATTACHMENTS,
    _tool_change("toolAddition", "tool_addition"),
    _tool_change("toolRemoval", "tool_removal"),
)
MESSAGE = [Shape({}, {}, [Field("role", "role"), Field("content", "content", BLOCKS)])]

_TOOL = Shape(
    {"toolSpec": _ANY},
    {},
    _under("toolSpec", "name", "description", ("inputSchema.json", "input_schema"), "strict"),
    needs="input_schema",
)
TOOLS = [_TOOL]
_TOOL_CHOICES = (
    *(Shape({kind: _ANY}, {"type": kind}, [Field(kind, "")]) for kind in ("auto", "any")),
    Shape({"tool": _ANY}, {"type": "tool"}, _under("tool", "name")),
)
REQUEST_FIELDS = [
    Field("messages", "messages", MESSAGE),
    Field("system", "system", BLOCKS),
    *_under("toolConfig", ("tools", "tools", TOOLS), ("toolChoice", "tool_choice", _TOOL_CHOICES)),
    *_under("inferenceConfig", ("maxTokens", "max_tokens"), "temperature", ("topP", "top_p")),
    Field("inferenceConfig.stopSequences", "stop_sequences"),
    Field("outputConfig.effort", "output_config.effort"),
    *_under(
        "outputConfig.textFormat",
        ("type", "output_config.format.type"),
        ("structure.jsonSchema.schema", "output_config.format.schema", Codec(from_json, compact)),
    ),
]
REQUEST = [Shape({}, {}, REQUEST_FIELDS)]

_LIFETIMES = {"1h": "ephemeral_1h_input_tokens", "5m": "ephemeral_5m_input_tokens"}
_CACHE_DETAILS = Codec(
    lambda details: {
        key: sum(each["inputTokens"] for each in as_list(details) if each["ttl"] == ttl)
        for ttl, key in _LIFETIMES.items()
    },
    lambda made: [{"ttl": ttl, "inputTokens": made[key]} for ttl, key in _LIFETIMES.items() if made.get(key)],
)
COUNTS = [
    Field("inputTokens", "input_tokens"),
    Field("outputTokens", "output_tokens"),
    Field("cacheReadInputTokens", "cache_read_input_tokens"),
    Field("cacheWriteInputTokens", "cache_creation_input_tokens"),
]
_REPEATED = [Field(name, "") for name in ("totalTokens", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")]
USAGE = [Shape({}, {}, [*COUNTS, Field("cacheDetails", "cache_creation", _CACHE_DETAILS), *_REPEATED])]
