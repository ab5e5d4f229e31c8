"""Token estimates. The tokenizer is not public, so nothing here is a count.

A weight is an estimate for the models before 4.7; `scale_for` turns it into tokens for a given model.
"""

from __future__ import annotations

import string

import orjson

from .blocks import CALL_TYPES, blocks_of, is_server_result, type_of
from .models import has_dense_tokenizer
from .values import Json, as_dict, as_text

_LETTERS = (string.ascii_letters + " ").encode()
_PER_LETTER = 0.2
# Digits, punctuation and the bytes of other scripts make far shorter tokens than words do.
_PER_OTHER_BYTE = 0.6
_DENSE_TOKENIZER = 1.3

PER_REQUEST = 3.0
PER_MESSAGE = 4.0
_PER_CALL = 35.0
_PER_RESULT = 15.0
_PER_TOOL = 10.0
_PER_SERVER_TOOL = 1000.0
_PER_FILE = 1200.0
_TOOL_PROMPT = 490.0
_DENSE_TOOL_PROMPT = 260.0


def scale_for(model_id: str) -> float:
    return _DENSE_TOKENIZER if has_dense_tokenizer(model_id) else 1.0


def tool_prompt_weight(model_id: str) -> float:
    """The instructions that the API adds whenever tools are declared."""
    return _DENSE_TOOL_PROMPT if has_dense_tokenizer(model_id) else _TOOL_PROMPT


def _weigh(encoded: bytes) -> float:
    others = len(encoded.translate(None, _LETTERS))
    return (len(encoded) - others) * _PER_LETTER + others * _PER_OTHER_BYTE


def text_weight(text: object) -> float:
    return _weigh(as_text(text).encode())


def json_weight(value: object) -> float:
    return _weigh(orjson.dumps(value).replace(b'"', b""))


def tool_weight(tool: Json) -> float:
    if "input_schema" not in tool:
        return _PER_SERVER_TOOL
    return _PER_TOOL + json_weight([tool.get(key) for key in ("name", "description", "input_schema")])


def block_weight(block: Json) -> float:
    kind = type_of(block)
    if kind in ("text", "thinking"):
        return text_weight(block.get(kind))
    if kind in CALL_TYPES:
        return _PER_CALL + json_weight([block.get("name"), block.get("input")])
    if kind == "tool_result":
        return _PER_RESULT + sum(map(block_weight, blocks_of(block.get("content"))))
    if kind in ("image", "document"):
        source = as_dict(block.get("source"))
        return text_weight(source.get("data")) if type_of(source) == "text" else _PER_FILE
    if kind == "redacted_thinking":
        return 0.0
    return json_weight(block.get("content") if is_server_result(block) else block)


def output_tokens(content: list[Json], model_id: str) -> int:
    """Server results sit in a response, but the model did not write them."""
    written = sum(block_weight(block) for block in content if not is_server_result(block))
    return max(1, round(written * scale_for(model_id)))
