"""One difference between two requests, as a value that can be shown, grouped and applied, and whether it is a loss."""

from __future__ import annotations

import ast
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from enum import Enum
from os.path import commonprefix
from typing import Any, NamedTuple
from zlib import crc32

from ..secrets.patterns import SCRUBBED, Mask, mask
from ..words import TextEnum, counted
from .blocks import blocks_of
from .validation import referenced, types_of
from .values import Json, as_dict, as_list, as_text, compact, from_json, require_shallow, with_texts

_EXCERPT = 80
_LEAD_IN = 30
_BASE64 = re.compile(r"[A-Za-z0-9+/]{400,}=*")
# Chinese and Japanese put no spaces between words.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_NOTHING = ("", "null", "None", "undefined", '""')
# What stands in a text when a program has not put the value there.
_STAND_IN = re.compile(r"\{ ?[a-z_][\w.]* ?\}|<[\w. <>]{0,99}object [^>]{0,99}0x\w+>|\[object \w+\]")
_REPR = re.compile(r"\[?[A-Za-z_][\w.]*\(\w+=.*\)\]?", re.DOTALL)
_EXCEPTION_NAME = re.compile(r"[A-Z]\w*(Error|Exception)(\(\))?|<class '[\w.]+'>")
# A key that is an id, a date or a path names a row of data, and no field.
_ROW_KEY = re.compile(r"^\d|\d\d|[/@]")
_FEWEST_WORDS_CUT = 5
_WORDS_IN_PARAGRAPH = 20
_MOST_WORDS_IN_STUB = 2
# Words that a rewording can fold into one.
_MOST_CONDENSED = 6
# Aligning takes up to the square of this. A longer text is judged as a whole.
_MOST_SENTENCES_ALIGNED = 1500
_MOST_REFERENCES = 3


class _Absent(Enum):
    ABSENT = "(absent)"


ABSENT: Any = _Absent.ABSENT


class Kind(TextEnum):
    ADDED = "added"
    REMOVED = "removed"
    REPLACED = "replaced"
    REORDERED = "reordered"


class Edit(NamedTuple):
    """A value to put into the old request. `ABSENT` removes what is there, and a fractional index inserts."""

    steps: tuple[str | float, ...]
    value: Any


class Change(NamedTuple):
    # The place in the new request, such as `tools.2.description`. For what was removed, the place that it had.
    path: str
    old: Any
    new: Any
    kind: Kind = Kind.REPLACED
    # What happened, with names but no values or indexes, so that one cause reads the same in every request.
    summary: str = ""
    # The model now gets less than it did, or something of another kind.
    is_loss: bool = False
    edits: tuple[Edit, ...] = ()
    # The values are a tool's output, which differs from test to test even where the cause is one.
    is_data: bool = False

    def shown(self, mask: Mask) -> Change:
        """A copy of the change for people, which cannot be applied: each side is whole, as text without secrets."""
        old, new = (mask(_as_text(with_texts(side, lambda text: mask(_brief(text))))) for side in (self.old, self.new))
        return self._replace(path=mask(self.path), old=old, new=new, summary=mask(self.summary), edits=())

    def excerpts(self, mask: Mask = mask) -> tuple[str, str]:
        """A short line of the old value and one of the new, which start just before the two part."""
        # Masking comes first: a secret that is escaped or cut in half matches nothing.
        old, new = (
            ABSENT.value if side is ABSENT else mask(compact(with_texts(side, mask))) for side in (self.old, self.new)
        )
        start = max(0, len(commonprefix([old, new])) - _LEAD_IN)  # noqa: RUF071 - not paths

        def cut(text: str) -> str:
            return "…" * (start > 0) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)

        return cut(old), cut(new)


def _brief(text: str) -> str:
    """The text or, for base64, its length and checksum: a reader only needs to see whether such bytes differ."""
    return f"({len(text):,} characters of base64, CRC {crc32(text.encode()):08x})" if _BASE64.fullmatch(text) else text


def _as_text(value: Any) -> str:
    if value is ABSENT:
        return str(ABSENT.value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _edited(value: Any, edits: list[Edit]) -> Any:
    inner: dict[Any, list[Edit]] = defaultdict(list)
    for steps, new in edits:
        # An edit of the whole holds all the edits of its parts.
        if not steps:
            return new
        inner[steps[0]].append(Edit(steps[1:], new))
    if isinstance(value, str):
        # Content that is a string was compared as one block of text.
        blocks = _edited(blocks_of(value), edits)
        return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks
    items = dict(enumerate(value)) if isinstance(value, list) else dict(value or {})
    items |= {step: _edited(items.get(step), below) for step, below in inner.items()}
    kept = {step: item for step, item in items.items() if item is not ABSENT}
    return [kept[index] for index in sorted(kept)] if isinstance(value, list) else kept


def applied(changes: Iterable[Change], request: Json) -> Json:
    """A copy of the old request with any of its changes made. Keys keep their order, and unchanged parts are shared."""
    edited: Json = _edited(request, [edit for change in changes for edit in change.edits])
    return edited


def path_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A test for paths. In a pattern `*` stands for one step, and a pattern covers everything below it."""
    steps = (r"\.".join("[^.]+" if step == "*" else re.escape(step) for step in p.split(".")) for p in patterns)
    expression = re.compile("|".join(rf"{step}(?:\.|$)" for step in steps) or "(?!)")
    return lambda path: expression.match(path) is not None


_Sentence = tuple[str, ...]


def _sentences(text: str) -> list[_Sentence]:
    return [words for part in _SENTENCE_END.split(text.lower()) if (words := tuple(_WORD.findall(part)))]


def _words(sentences: list[_Sentence]) -> Counter[str]:
    return Counter(word for sentence in sentences for word in sentence)


def _lost_sentences(old: str, new: str, fewest_words: int) -> int:
    """How many sentences are gone, with next to nothing in their place. One that moved is not gone."""
    was, now = _sentences(old), _sentences(new)
    is_alignable = min(len(was), len(now)) <= _MOST_SENTENCES_ALIGNED
    opcodes = SequenceMatcher(None, was, now).get_opcodes() if is_alignable else [("replace", 0, len(was), 0, len(now))]
    hunks = [(was[i:end_i], now[j:end_j]) for tag, i, end_i, j, end_j in opcodes if tag != "equal"]
    all_old, all_new = (_words([sentence for hunk in hunks for sentence in hunk[side]]) for side in (0, 1))
    gone, came, count = all_old - all_new, all_new - all_old, 0
    for before, after in hunks:
        lost = [each for each in before if 2 * sum(word in gone for word in each) > len(each)]
        lost_words = (_words(lost) & gone).total()
        reworded = (_words(before) & gone).total() - lost_words
        in_their_place = (_words(after) & came).total() - reworded
        if lost_words >= max(fewest_words, _MOST_CONDENSED * in_their_place):
            count += len(lost)
    return count


def _missing_piece(old: str, new: str) -> tuple[str, str]:
    """The one piece of `old` that `new` lacks, or "" if they differ in another way, and the text before that piece."""
    start = len(commonprefix([old, new]))  # noqa: RUF071 - not paths
    return old[start : start + max(0, len(old) - len(new))] * old.endswith(new[start:]), old[:start]


def _is_cut(old: str, new: str) -> bool:
    """Whether one sizeable piece is missing, and all else is the same."""
    new = new.removesuffix("...").removesuffix("…")
    piece, _ = _missing_piece(old, new)
    return bool(piece) and (len(piece) >= len(new) or len(_WORD.findall(piece)) >= _FEWEST_WORDS_CUT)


def _is_doubled(old: str, new: str) -> bool:
    """Whether a passage now stands twice in a row. An author who repeats one for emphasis puts it elsewhere."""
    piece, before = _missing_piece(" ".join(new.split()), " ".join(old.split()))
    return len(_WORD.findall(piece)) >= _FEWEST_WORDS_CUT and before.rstrip().endswith(piece.strip())


def _emptied(old: str, new: str) -> str:
    if new in _NOTHING:
        return f"became `{new}`" if new else "became empty"
    if _REPR.fullmatch(new) and not _REPR.fullmatch(old) and repr(old)[1:-1] in new:
        return "became the `repr` of the object that holds it"
    if _EXCEPTION_NAME.fullmatch(new) and not _EXCEPTION_NAME.fullmatch(old):
        return "became the bare name of a class"
    has_stand_in = len(_STAND_IN.findall(new)) > len(_STAND_IN.findall(old))
    return "has a placeholder where its value was" if has_stand_in and set(old.split()) - set(new.split()) else ""


def prose_loss(old: str, new: str, fewest_words: int = 2) -> str:
    """What a system prompt or a description has lost, as a verb phrase, or "" if it was reworded or has grown."""
    old, new = old.strip(), new.strip()
    if old in _NOTHING:
        return ""
    if emptied := _emptied(old, new):
        return emptied
    if len(_WORD.findall(new)) <= _MOST_WORDS_IN_STUB < len(_WORD.findall(old)) and 4 * len(new) <= len(old):
        return "was cut to a stub"
    if _is_doubled(old, new):
        return "has a passage twice in a row"
    is_cut = _is_cut(old, new)
    if count := _lost_sentences(old, new, 2 if is_cut else fewest_words):
        return "lost a sentence" if count == 1 else f"lost {counted(count, 'sentence')}"
    return "was cut short" if is_cut else ""


def message_loss(old: str, new: str) -> str:
    """What the text of a message has lost. A question that is asked anew may well take a sentence less."""
    return prose_loss(old, new, _WORDS_IN_PARAGRAPH)


def _parsed(text: str) -> tuple[str, Any]:
    """The notation and the value of a result that is data. Many loops send `str(result)` in place of JSON."""
    readers = {"JSON": from_json, "data": ast.literal_eval} if text.startswith(("{", "[")) else {"JSON": from_json}
    for notation, read in readers.items():
        try:
            require_shallow(value := read(text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return notation, value
    return "", ABSENT


def _type(value: object) -> type:
    return float if type(value) is int else type(value)


def _shape_losses(old: list[Any], new: list[Any], name: str) -> Iterator[tuple[str, str]]:
    """The losses in the values of the key `name`, each as a verb and a key. Both lists have a value for each row."""
    was, now = {_type(value) for value in old if value not in (None, SCRUBBED)}, set(map(_type, new))
    if was and now and was.isdisjoint(now):
        if None not in old or any(value is not None for value in new):
            yield "changed the type of", name
        return
    if list in was & now:
        old_rows, new_rows = ([row for value in side for row in as_list(value)] for side in (old, new))
        yield from _shape_losses(old_rows, new_rows, name)
    if dict in was & now:
        before, after = ([value for value in side if isinstance(value, dict)] for side in (old, new))
        for key in before[0]:
            if not all(key in row for row in before):
                continue
            inner = f"{name}.{key}".lstrip(".")
            if values := [row[key] for row in after if key in row]:
                yield from _shape_losses([row[key] for row in before], values, inner)
            elif not _ROW_KEY.search(str(key)):
                yield "lost", inner


def result_loss(old: str, new: str, call: Json | None = None) -> str:
    """What the result of a tool's `call` has lost, or "" if it has other values, fewer rows or more keys."""
    old, new = old.strip(), new.strip()
    if old in _NOTHING:
        return ""
    if emptied := _emptied(old, new):
        return emptied
    (was_notation, was), (notation, now) = _parsed(old), _parsed(new)
    echoes = [call[key] for key in ("name", "id", "input") if call and call.get(key)]
    if (now if notation else new) in echoes and (was if was_notation else old) not in echoes:
        return "only repeats its call"
    if isinstance(was, dict | list) and was and notation not in (was_notation, "JSON"):
        return f"is no longer {was_notation}"
    if was_notation and notation:
        keys = defaultdict(list)
        for verb, key in _shape_losses([was], [now], ""):
            keys[verb].append(f"`{key}`" if key else "its value")
        return ", and ".join(f"{verb} {', '.join(names)}" for verb, names in keys.items())
    # Text that ends sooner, at the end of a line, only has fewer rows.
    kept = new.removesuffix("...").removesuffix("…")
    return "was cut short" if old.startswith(kept) and old[len(kept) :][:1] not in "\r\n" and _is_cut(old, new) else ""


def _variants(schema: object, root: Json, followed: tuple[str, ...] = ()) -> Iterator[Json]:
    """The schema, and all that it leaves a choice of or refers to. pydantic writes `Optional` and models so."""
    yield (own := as_dict(schema))
    for key in ("anyOf", "oneOf", "allOf"):
        for member in as_list(own.get(key)):
            yield from _variants(member, root, followed)
    if (reference := as_text(own.get("$ref"))) and reference not in followed and len(followed) < _MOST_REFERENCES:
        yield from _variants(referenced(root, reference), root, (*followed, reference))


def _inner(variants: list[Json]) -> dict[str, list[object]]:
    """The schemas of properties and items, by the steps that lead to them."""
    inner: dict[str, list[object]] = defaultdict(list)
    for variant in variants:
        for name, schema in as_dict(variant.get("properties")).items():
            inner[f"properties.{name}"].append(schema)
        if "items" in variant:
            inner["items"].append(variant["items"])
    return inner


def _keywords(variants: list[Json]) -> Json:
    """What a schema tells the model of one value, in a form that does not depend on how it is written."""
    constants = [each["const"] for each in variants if "const" in each]
    return {
        # Whether null is allowed is no change in kind.
        "type": sorted({kind for each in variants for kind in types_of(each)} - {"", "null"}),
        "enum": [value for each in variants for value in as_list(each.get("enum"))] + constants,
        "required": [name for each in variants for name in as_list(each.get("required"))],
        "description": "\n".join(as_text(each.get("description")) for each in variants).strip(),
    }


def schema_losses(old: Json, new: Json) -> Iterator[tuple[str, Any, Any, str]]:
    """The path, the old value, the new value and the words for each loss in a JSON Schema, at any depth."""
    pending: deque[tuple[list[object], list[object], str]] = deque([([old], [new], "")])
    compared = set()
    while pending:
        olds, news, path = pending.popleft()
        if (key := (*map(id, olds), None, *map(id, news))) in compared:
            continue
        compared.add(key)
        before = [variant for schema in olds for variant in _variants(schema, old)]
        after = [variant for schema in news for variant in _variants(schema, new)]
        was, now, kept = _keywords(before), _keywords(after), _inner(after)
        name = _name_at(path)
        if set(was["type"]) - set(now["type"]) and (now["type"] or not (now["enum"] or kept)):
            yield (
                f"{path}.type",
                " or ".join(was["type"]),
                " or ".join(now["type"]) or ABSENT,
                f"lost the type of {name}",
            )
        if any(value not in now["enum"] for value in was["enum"] if value is not None):
            yield f"{path}.enum", was["enum"], now["enum"] or ABSENT, f"lost a choice for {name}"
        if path and prose_loss(was["description"], now["description"]):
            words = f"lost {'a part of ' * bool(now['description'])}the description of {name}"
            yield f"{path}.description", was["description"], now["description"] or ABSENT, words
        for optional in (each for each in was["required"] if each not in now["required"]):
            if f"properties.{optional}" in kept:
                yield f"{path}.required", was["required"], now["required"], f"no longer requires `{optional}`"
        for steps, schemas in _inner(before).items():
            if steps in kept:
                pending.append((schemas, kept[steps], f"{path}.{steps}"))
            elif steps != "items":
                yield f"{path}.{steps}", schemas[0], ABSENT, f"lost an argument, {_name_at(f'{path}.{steps}')}"
            elif any(schemas) and "array" in now["type"]:
                yield f"{path}.items", schemas[0], ABSENT, f"lost the type of the items in {name}"


def _name_at(path: str) -> str:
    names = re.findall(r"\.properties\.([^.]+)", path)
    return f"`{'.'.join(names)}`" if names else "its input"
