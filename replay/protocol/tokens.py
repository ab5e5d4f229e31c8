"""Token estimates. The tokenizer is not public, so nothing here is a count.

A weight is an estimate for the models before 4.7; `scale_for` turns it into tokens for a given model.
"""

from __future__ import annotations

import re
import string

from .blocks import CALL_TYPES, KEPT, blocks_of, is_server_result, type_of
from .models import alias_of, has_dense_tokenizer
from .values import Json, as_dict, as_list, as_text, to_json

PER_REQUEST = 3.0
PER_MESSAGE = 4.0
_DENSE_TOKENIZER = 1.3

# `scripts/measure_tokens.py --fit` prints this table.
FITTED = {
    "word": 1.01,
    "word_after_mark": 0.63,
    "capitalised_word": 1.27,
    "two_capitals": 1.01,
    "eight_letters": 0.25,
    "digit": 0.4,
    "number": 1.68,
    "mark": 0.98,
    "two_marks": 1.41,
    "call": 29.17,
    "argument": 10.04,
    "result": 20.08,
    "tool": 8.64,
    "schema_key": 1.59,
    "thinking": 29.5,
    "output_format": 91.06,
    "forced_tool": 88.52,
    "tool_prompt_3": 123.67,
    "tool_prompt_4_5": 309.2,
    "tool_prompt_4_7": 325.31,
    "tool_prompt_4_8": 15.03,
    "tool_prompt_sonnet_5": 94.03,
}

# Too few recordings have these to fit them. They are read off the few, or assumed where there are none.
# The API's instructions on tools begin before the definitions. The rest is in `settings_weight`.
TOOL_PROMPT_OPENING = 180.0
_SERVER_TOOLS = {
    "advisor": 500.0,
    "bash": 250.0,
    "code_execution": 2800.0,
    "computer": 1200.0,
    "memory": 1050.0,
    "text_editor": 700.0,
    "tool_search_tool_bm25": 200.0,
    "tool_search_tool_regex": 200.0,
    "web_fetch": 550.0,
    "web_search": 1700.0,
}
_OTHER_SERVER_TOOL = 700.0
_PER_LOADED_TOOL = 60.0
# One page. How many a PDF has cannot be seen cheaply, and for a URL or a file id not at all.
_PER_PDF = 1600.0
_PER_UNSEEN_IMAGE = 300.0
_PER_IMAGE_CHARACTER = 0.004
_LARGEST_IMAGE = 1600.0
_PER_ENCRYPTED_CHARACTER = 0.3

# The recordings have too little of such text, so these are assumed: other scripts, ids, filler and indentation.
_PER_TWO_BYTE_CHARACTER = 0.5
_PER_WIDER_CHARACTER = 1.1
_PER_LETTER_AFTER_DIGIT = 1.5
_NO_WORD = b"a" * 24
_PER_NO_WORD = 5.5
_PER_EIGHT_SPACES = 0.5
# One mark or box-drawing character many times over, as in a log's or a table's lines.
_RULED_LINE = re.compile(rb"([^a-zA-Z0-9 \x80-\xff]|\xe2[\x94-\x96].)\1{7,}")
_REPEATS_IN_A_TOKEN = 16

_TOOL_PROMPTS = (
    (("claude-3-opus", "claude-haiku-4-5", "claude-sonnet-4-5", "claude-sonnet-4-6"), "tool_prompt_4_5"),
    (("claude-opus-4-5", "claude-opus-4-6"), "tool_prompt_4_5"),
    (("claude-opus-4-7",), "tool_prompt_4_7"),
    (("claude-opus-4-8", "claude-opus-5", "claude-fable", "claude-mythos"), "tool_prompt_4_8"),
    (("claude-3", "claude-sonnet-4", "claude-opus-4"), "tool_prompt_3"),
)


def _shape_of(byte: int) -> str:
    if byte >= 0x80:
        # A character's first byte says how wide it is.
        return "w" if byte >= 0xE0 else "t" if byte >= 0xC0 else "-"
    kinds = {"a": string.ascii_lowercase, "A": string.ascii_uppercase, "0": string.digits, " ": " "}
    return next((shape for shape, members in kinds.items() if chr(byte) in members), ".")


_SHAPES = "".join(map(_shape_of, range(256))).encode()


def scale_for(model_id: str) -> float:
    return _DENSE_TOKENIZER if has_dense_tokenizer(model_id) else 1.0


def _shortened(line: re.Match[bytes]) -> bytes:
    return line[1] * (1 + len(line[0]) // len(line[1]) // _REPEATS_IN_A_TOKEN)


def _weigh(encoded: bytes) -> float:
    """The weight of a text, by where tokens tend to begin. Each step is one pass in C, as every message needs it."""
    shapes = (b" " + encoded).translate(_SHAPES)
    if b"........" in shapes or b"w--w--w--" in shapes:
        shapes = (b" " + _RULED_LINE.sub(_shortened, encoded)).translate(_SHAPES)
    count = shapes.count
    two_marks = count(b"..")
    weight = (
        count(b" a") * FITTED["word"]
        + count(b".a") * FITTED["word_after_mark"]
        + count(b"Aa") * FITTED["capitalised_word"]
        + count(b"AA") * FITTED["two_capitals"]
        + count(b"aaaaaaaa") * FITTED["eight_letters"]
        + count(b"0") * FITTED["digit"]
        + count(b" 0") * FITTED["number"]
        + (count(b".") - 2 * two_marks) * FITTED["mark"]
        + two_marks * FITTED["two_marks"]
        + count(b"0a") * _PER_LETTER_AFTER_DIGIT
        + count(_NO_WORD) * _PER_NO_WORD
        + count(b"        ") * _PER_EIGHT_SPACES
    )
    if encoded.isascii():
        return weight
    return weight + count(b"t") * _PER_TWO_BYTE_CHARACTER + count(b"w") * _PER_WIDER_CHARACTER


def text_weight(text: object) -> float:
    return _weigh(as_text(text).encode())


def _schema_weight(schema: object) -> float:
    encoded = to_json(schema)
    return _weigh(encoded) + encoded.count(b'":') * FITTED["schema_key"]


def _value_weight(value: object) -> float:
    return text_weight(value) if isinstance(value, str) else _weigh(to_json(value))


def tool_choice_weight(request: Json) -> float:
    """The instructions on tools that follow `system`, so that no marker on a tool or on `system` covers them."""
    if not as_list(request.get("tools")):
        return 0.0
    model = alias_of(as_text(request.get("model")))
    name = next((name for starts, name in _TOOL_PROMPTS if model.startswith(starts)), "tool_prompt_sonnet_5")
    # The instructions for a forced call are longer only from 4.5 on.
    is_longer = as_dict(request.get("tool_choice")).get("type") in ("any", "tool") and name != "tool_prompt_3"
    return FITTED[name] + is_longer * FITTED["forced_tool"]


def settings_weight(request: Json) -> float:
    """What the API puts between `system` and the messages."""
    weight = tool_choice_weight(request)
    if as_dict(request.get("thinking")).get("type") == "enabled":
        weight += FITTED["thinking"]
    if output_format := as_dict(request.get("output_config")).get("format") or request.get("output_format"):
        weight += FITTED["output_format"] + _schema_weight(output_format)
    return weight


def tool_weight(tool: Json) -> float:
    if "input_schema" not in tool:
        return _SERVER_TOOLS.get(type_of(tool).rpartition("_")[0], _OTHER_SERVER_TOOL)
    words = text_weight(tool.get("name")) + text_weight(tool.get("description"))
    examples = _schema_weight(tool["input_examples"]) if tool.get("input_examples") else 0.0
    return FITTED["tool"] + words + _schema_weight(tool["input_schema"]) + examples


def _source_weight(kind: str, source: Json) -> float:
    if type_of(source) == "text":
        return text_weight(source.get("data"))
    if type_of(source) == "content":
        return _content_weight(source.get("content"))
    if kind == "document":
        return _PER_PDF
    return min(len(as_text(source.get("data"))) * _PER_IMAGE_CHARACTER, _LARGEST_IMAGE) or _PER_UNSEEN_IMAGE


def _content_weight(content: object) -> float:
    return text_weight(content) if isinstance(content, str) else sum(map(block_weight, blocks_of(content)))


def block_weight(block: Json) -> float:
    kind = type_of(block)
    if kind in ("text", "thinking"):
        return text_weight(block.get(kind))
    if kind in CALL_TYPES:
        arguments = as_dict(block.get("input")).items()
        written = sum(FITTED["argument"] + text_weight(name) + _value_weight(value) for name, value in arguments)
        return FITTED["call"] + text_weight(block.get("name")) + written
    if kind == "tool_result" or is_server_result(block):
        content = block.get("content")
        return FITTED["result"] + _content_weight([content] if isinstance(content, dict) else content)
    if kind in ("image", "document"):
        return _source_weight(kind, as_dict(block.get("source")))
    if kind == "web_fetch_result":
        return block_weight(as_dict(block.get("content")))
    if kind == "web_search_result":
        return text_weight(block.get("title")) + len(as_text(block.get("encrypted_content"))) * _PER_ENCRYPTED_CHARACTER
    if kind == "tool_reference":
        return _PER_LOADED_TOOL
    if kind in ("redacted_thinking", KEPT):
        return 0.0
    return _value_weight(block)


def output_tokens(content: list[Json], model_id: str) -> int:
    """An estimate of the tokens that the model wrote, which leaves out the results of server tools."""
    written = sum(block_weight(block) for block in content if not is_server_result(block))
    return round((PER_REQUEST + written) * scale_for(model_id))
