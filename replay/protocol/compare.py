"""The first place where two requests differ in a way that the model could notice."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

from ..secrets.patterns import SCRUBBED, Mask, mask
from .blocks import blocks_of, of_type, reports_failure, type_of
from .history import Prefix
from .values import Json, as_dict, as_list, as_text, compact

ABSENT: Any = object()
_EXCERPT = 80
_LEAD_IN = 30


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


class Difference(NamedTuple):
    path: str
    before: Any
    after: Any

    def excerpts(self, mask: Mask = mask) -> tuple[str, str]:
        """Two short lines, which start just before the sides part."""
        # Masking comes first: a secret that is escaped or cut in half matches nothing.
        before, after = (
            "(absent)" if side is ABSENT else mask(compact(_masked(side, mask))) for side in (self.before, self.after)
        )
        start = max(0, len(commonprefix([before, after])) - _LEAD_IN)  # noqa: RUF071 - not paths

        def cut(text: str) -> str:
            return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)

        return cut(before), cut(after)


def _same_text(before: str, after: str) -> bool:
    if before == after:
        return True
    if SCRUBBED not in before:
        return False
    first, *middle, last = before.split(SCRUBBED)
    position = len(first)
    for piece in middle:
        position = after.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return after.startswith(first) and after.endswith(last) and position <= len(after) - len(last)


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    """A null is an absent key, and key order is no difference."""
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            sides = [ABSENT if side.get(key) is None else side[key] for side in (before, after)]
            yield from differences(sides[0], sides[1], f"{path}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list):
        for index, (left, right) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from differences(left, right, f"{path}.{index}")
    elif before != SCRUBBED and not (isinstance(before, str) and isinstance(after, str) and _same_text(before, after)):
        yield Difference(path, before, after)


def unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control"}


def _text_differences(before: list[Json], after: list[Json], path: str) -> Iterator[Difference]:
    """Clients merge, split, move and re-indent text, so only its words count."""
    left, right = (
        " ".join(word for block in of_type(side, "text") for word in as_text(block.get("text")).split())
        for side in (before, after)
    )
    if not _same_text(left.replace(" ", ""), right.replace(" ", "")):
        yield Difference(path, left or ABSENT, right or ABSENT)


def _block_differences(before: Json, after: Json, path: str) -> Iterator[Difference]:
    ignored = {"cache_control", "caller"}
    if type_of(before) == type_of(after) == "tool_result":
        ignored |= {"is_error", "status", "content"}
        yield from differences(reports_failure(before), reports_failure(after), f"{path}.is_error")
        yield from content_differences(before.get("content"), after.get("content"), f"{path}.content")
    left, right = ({key: side[key] for key in side if key not in ignored} for side in (before, after))
    yield from differences(left, right, path)


def _blocks_differences(before: list[Json], after: list[tuple[str, Json]], path: str) -> Iterator[Difference]:
    """`after` gives each block with its path. Results pair up by id, other blocks by order."""
    text_path = next((place for place, block in after if type_of(block) == "text"), path)
    single = sum(type_of(block) == "text" for _, block in after) == 1
    yield from _text_differences(before, [block for _, block in after], text_path if single else path)
    results = {as_text(block.get("tool_use_id")): block for block in of_type(before, "tool_result")}
    others = (block for block in before if type_of(block) not in ("text", "tool_result"))
    for place, block in after:
        if type_of(block) == "text":
            continue
        is_result = type_of(block) == "tool_result"
        partner = results.pop(as_text(block.get("tool_use_id")), None) if is_result else next(others, None)
        if partner is None:
            yield Difference(place, ABSENT, block)
        else:
            yield from _block_differences(partner, block, place)
    for block in [*others, *results.values()]:
        yield Difference(path, block, ABSENT)


def _placed(content: object, path: str) -> list[tuple[str, Json]]:
    blocks = blocks_of(content)
    return [(path if isinstance(content, str) else f"{path}.{n}", block) for n, block in enumerate(blocks)]


def content_differences(before: object, after: object, path: str) -> Iterator[Difference]:
    return _blocks_differences(blocks_of(before), _placed(after, path), path)


def _turns(prefixes: list[Prefix], skipped: tuple[str, ...]) -> list[tuple[str, str, list[tuple[str, Json]]]]:
    turns: list[tuple[str, str, list[tuple[str, Json]]]] = []
    for prefix in prefixes:
        path = f"messages.{prefix.length - 1}"
        if not turns or turns[-1][1] != prefix.message.role:
            turns.append((path, prefix.message.role, []))
        placed = _placed(as_dict(prefix.message.data).get("content"), f"{path}.content")
        turns[-1][2].extend(pair for pair in placed if type_of(pair[1]) not in skipped)
    return turns


def history_differences(
    before: list[Prefix], after: list[Prefix], skipped: tuple[str, ...] = ()
) -> Iterator[Difference]:
    """Compares merged turns, leaving out `skipped` block types. Paths are those of `after`."""
    for left, right in zip_longest(_turns(before, skipped), _turns(after, skipped)):
        if left is None or right is None:
            path, role, placed = left or right
            turn = {"role": role, "content": [block for _, block in placed]}
            yield Difference(path, *((turn, ABSENT) if right is None else (ABSENT, turn)))
        elif left[1] != right[1]:
            yield Difference(f"{right[0]}.role", left[1], right[1])
        else:
            yield from _blocks_differences([block for _, block in left[2]], right[2], f"{right[0]}.content")


def tool_differences(before: object, after: object) -> Iterator[Difference]:
    def plain(tools: object) -> list[Json]:
        definitions = [unmarked(as_dict(tool)) for tool in as_list(tools)]
        return [{"name": tool.get("name"), **tool, "type": tool.get("type") or "custom"} for tool in definitions]

    return differences(plain(before), plain(after), "tools")


def path_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """`*` stands for one step of a path, and a pattern covers everything below it."""
    steps = (r"\.".join("[^.]+" if step == "*" else re.escape(step) for step in p.split(".")) for p in patterns)
    expression = re.compile("|".join(rf"{step}(?:\.|$)" for step in steps) or "(?!)")
    return lambda path: expression.match(path) is not None
