"""How text, a content block, a tool or a parameter looks on the page. Any value at all gets a card."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..protocol.blocks import CALL_TYPES, calling_code_id, is_server_result, reports_failure, type_of
from ..protocol.tools import is_callable_from_code, is_custom
from ..protocol.values import MAX_DEPTH, Json, as_dict, as_list, as_text
from ..rules.finding import Finding
from ..secrets.scanner import Scanner
from ..words import counted, visible_lines

_HEAD_CHARACTERS = 600
_HEAD_LINES = 8
# Less than this is not worth a click.
_SHORTEST_REST = 120
_LONGEST_LABEL = 120
_ONE_LINE_JSON = 100
_OPAQUE_KEYS = ("signature", "encrypted_content", "encrypted_index", "encrypted_stdout")
_LONGEST_OPAQUE = 80
# SVG is left out, because it is a document and can hold text and links.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_LARGEST_IMAGE = 300_000


class Passage(NamedTuple):
    head: str
    # Folded away until the reader asks for it.
    rest: str = ""
    is_code: bool = False


class Redactor:
    """Takes users' text to the page. Secrets are masked before anything is cut, so no half of one shows."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def text(self, text: str) -> str:
        return visible_lines(self._scanner.mask(text))

    def label(self, value: object) -> str:
        """One short line, for a value that ought to be a string."""
        text = " ".join(self.text(value if isinstance(value, str) else self._json(value)).split())
        return text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}…"

    def passage(self, text: str, *, is_code: bool = False) -> Passage:
        text = self.text(text)
        head = "\n".join(text[:_HEAD_CHARACTERS].split("\n")[:_HEAD_LINES])
        if len(text) - len(head) < _SHORTEST_REST:
            return Passage(text, "", is_code)
        # The two parts hold every character, so that the page's filter can join them again.
        head += "\n" * text.startswith("\n", len(head))
        return Passage(head, text[len(head) :], is_code)

    def json(self, value: object) -> Passage:
        return self.passage(self._json(value), is_code=True)

    def _json(self, value: object) -> str:
        shown = self._scanner.mask_value(self._shown(value, MAX_DEPTH))
        line = json.dumps(shown, ensure_ascii=False)
        return line if len(line) <= _ONE_LINE_JSON else json.dumps(shown, ensure_ascii=False, indent=2)

    def _shown(self, value: Any, depth: int) -> Any:
        """Without the long values that mean nothing to a reader."""
        if depth == 0:
            return "…"
        if isinstance(value, list):
            return [self._shown(item, depth - 1) for item in value]
        if not isinstance(value, dict):
            return value
        is_binary = value.get("type") in ("base64", "redacted_thinking")
        opaque = (*_OPAQUE_KEYS, "data") if is_binary else _OPAQUE_KEYS
        shown = {}
        for key, item in value.items():
            if key in opaque and isinstance(item, str) and len(item) > _LONGEST_OPAQUE:
                shown[key] = f"({len(item):,} characters)"
            else:
                shown[key] = self._shown(item, depth - 1)
        return shown


class Tag(NamedTuple):
    text: str
    # A class of the style sheet: "bad", "warn", "good" or "script".
    tone: str = ""
    link: str = ""


@dataclass(eq=False, kw_only=True)
class Spot:
    """A part of the page at which findings can stand."""

    # The findings, each after its position among the section's findings.
    findings: list[tuple[int, Finding]] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)


@dataclass(eq=False)
class Card(Spot):
    kind: str
    label: str = ""
    name: str = ""
    passages: list[Passage] = field(default_factory=list)
    children: list[Card] = field(default_factory=list)
    image: str = ""
    anchor: str = ""
    # A call and its results share a number.
    pair: int = 0
    call_id: str = ""
    failed: bool = False


def _other_fields(block: Json, known: tuple[str, ...], redactor: Redactor) -> list[Passage]:
    others = {key: value for key, value in block.items() if value is not None and key not in (*known, "cache_control")}
    return [redactor.json(others)] if others else []


def _text(block: Json, redactor: Redactor) -> Card:
    card = Card("text", passages=[redactor.passage(block["text"])])
    card.passages += _other_fields(block, ("type", "text", "citations"), redactor)
    if not block["text"].strip():
        card.tags.append(Tag("empty text", "warn"))
    if citations := as_list(block.get("citations")):
        card.tags.append(Tag(counted(len(citations), "citation")))
    return card


def _call(block: Json, redactor: Redactor) -> Card:
    label = {"tool_use": "call", "server_tool_use": "server call"}.get(block["type"], "MCP call")
    card = Card("call", label, redactor.label(block.get("name")), call_id=redactor.label(block.get("id")))
    arguments = block.get("input")
    source = next((key for key in ("code", "command") if list(as_dict(arguments)) == [key]), "")
    if block["type"] == "server_tool_use" and (code := as_text(as_dict(arguments).get(source))):
        card.passages.append(redactor.passage(code.rstrip(), is_code=True))
    else:
        card.passages.append(redactor.json(arguments))
    card.passages += _other_fields(block, ("type", "id", "name", "input", "caller"), redactor)
    return card


def _server_output(content: object, redactor: Redactor) -> list[Passage]:
    pages = [as_dict(item) for item in as_list(content)]
    if pages and all(type_of(page) == "web_search_result" for page in pages):
        return [redactor.passage("\n".join(f"{as_text(p.get('title'))} · {as_text(p.get('url'))}" for p in pages))]
    if as_dict(content).get("stdout") == as_dict(content).get("stderr") == "" and not as_dict(content).get("content"):
        return [Passage("(printed nothing)", is_code=True)]
    printed = [text for key in ("stdout", "stderr") if (text := as_text(as_dict(content).get(key)).rstrip())]
    return [redactor.passage(text, is_code=True) for text in printed] or [redactor.json(content)]


def _result(block: Json, redactor: Redactor) -> Card:
    content, flag = block.get("content"), block.get("is_error")
    exit_code = as_dict(content).get("return_code") if is_server_result(block) else None
    card = Card("result", "result", call_id=redactor.label(block.get("tool_use_id")))
    card.failed = reports_failure(block) or bool(exit_code) or type_of(as_dict(content)).endswith("_error")
    if card.failed:
        card.tags.append(Tag(f"exit code {redactor.label(exit_code)}" if exit_code else "error", "bad"))
    if flag is not None and not isinstance(flag, bool):
        card.tags.append(Tag(f"is_error: {redactor.label(redactor.json(flag).head)}", "warn"))
    if content in (None, "", []):
        card.tags.append(Tag("no content"))
    elif isinstance(content, str):
        card.passages.append(redactor.passage(content, is_code=True))
    elif is_server_result(block):
        card.passages += _server_output(content, redactor)
    elif isinstance(content, list):
        card.children = [block_card(inner, redactor) for inner in content]
    else:
        card.passages.append(redactor.json(content))
    card.passages += _other_fields(block, ("type", "tool_use_id", "content", "is_error", "caller"), redactor)
    return card


def _embedded_image(block: Json) -> str:
    source = as_dict(block.get("source"))
    data, media_type = as_text(source.get("data")), source.get("media_type")
    is_safe = media_type in _IMAGE_TYPES and len(data) <= _LARGEST_IMAGE and _BASE64.fullmatch(data)
    return f"data:{media_type};base64,{data}" if is_safe else ""


def _card(block: Json, redactor: Redactor) -> Card:
    kind = type_of(block)
    if kind == "text" and isinstance(block.get("text"), str):
        return _text(block, redactor)
    if kind == "thinking" and isinstance(block.get("thinking"), str):
        tags = [] if block.get("signature") else [Tag("no signature", "warn")]
        return Card("thinking", "thinking", passages=[redactor.passage(block["thinking"] or "(omitted)")], tags=tags)
    if kind == "redacted_thinking":
        return Card("thinking", "redacted thinking")
    if kind in CALL_TYPES:
        return _call(block, redactor)
    if kind == "tool_result" or is_server_result(block):
        return _result(block, redactor)
    if kind == "image" and (image := _embedded_image(block)):
        return Card("other", "image", image=image)
    return Card("other", redactor.label(kind) or "block with no type", passages=[redactor.json(block)])


def marker_tags(holder: Json) -> list[Tag]:
    marker = holder.get("cache_control")
    return (
        [] if marker is None else [Tag("cache marker, 1 h" if as_dict(marker).get("ttl") == "1h" else "cache marker")]
    )


def block_card(block: object, redactor: Redactor) -> Card:
    if not isinstance(block, dict):
        return Card("other", "not a block", passages=[redactor.json(block)])
    card = _card(block, redactor)
    card.tags += marker_tags(block)
    card.kind += " scripted" if calling_code_id(block) else ""
    return card


def tool_card(tool: object, redactor: Redactor) -> Card:
    fields = as_dict(tool)
    card = Card("other", "tool" if is_custom(fields) else "built-in tool", redactor.label(fields.get("name", "")))
    card.passages = [redactor.json(tool)]
    card.tags = [Tag("callable from code", "script")] * is_callable_from_code(fields) + marker_tags(fields)
    return card
