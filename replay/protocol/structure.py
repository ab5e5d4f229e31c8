"""What a request has lost, or has changed in kind, since it was recorded. Other words are no such change."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from ..words import counted
from .blocks import blocks_of, reports_failure, text_of, type_of
from .compare import ABSENT, Difference
from .history import Prefix
from .markers import Marker, markers_of
from .models import alias_of
from .params import Params
from .schema_facts import types_of
from .values import Json, as_dict, as_list, as_text

# What happened, in words, and where.
Loss = tuple[str, Difference]

_ATTACHMENTS = {"image": "an image", "document": "a document", "container_upload": "an uploaded file"}
_THOUGHTS = dict.fromkeys(("thinking", "redacted_thinking"), "a thinking block")
_MOST_REFERENCES = 3


def _output_format(params: Params) -> Json:
    return as_dict(params.output_config.get("format") or params.data.get("output_format"))


def _tool_name(tool: Json) -> str:
    return as_text(tool.get("name") or tool.get("mcp_server_name")) or type_of(tool).rpartition("_")[0]


def _variants(schema: object, root: Json, followed: tuple[str, ...] = ()) -> Iterator[Json]:
    """The schema, and all that it leaves a choice of or refers to. pydantic writes `Optional` and models so."""
    yield (own := as_dict(schema))
    for key in ("anyOf", "oneOf", "allOf"):
        for member in as_list(own.get(key)):
            yield from _variants(member, root, followed)
    section, _, name = (reference := as_text(own.get("$ref"))).removeprefix("#/").partition("/")
    if reference and reference not in followed and len(followed) < _MOST_REFERENCES:
        yield from _variants(as_dict(root.get(section)).get(name), root, (*followed, reference))


def _types(variants: list[Json]) -> list[str]:
    """Whether null is allowed is no change in kind."""
    return sorted({kind for variant in variants for kind in types_of(variant)} - {"", "null"})


def _inner(variants: list[Json]) -> dict[str, list[object]]:
    """By the steps that lead to them."""
    inner: dict[str, list[object]] = defaultdict(list)
    for variant in variants:
        for name, schema in as_dict(variant.get("properties")).items():
            inner[f"properties.{name}"].append(schema)
        if "items" in variant:
            inner["items"].append(variant["items"])
    return inner


def _lost_properties(recorded: object, sent: object, path: str) -> Iterator[Difference]:
    """Those of a schema, at any depth, that are gone or have lost their type."""
    roots = as_dict(recorded), as_dict(sent)
    pending = deque([([recorded], [sent], path)] if recorded != sent else [])
    compared = set()
    while pending:
        *sides, path = pending.popleft()
        if (key := tuple(tuple(map(id, side)) for side in sides)) in compared:
            continue
        compared.add(key)
        before, after = (
            [variant for schema in side for variant in _variants(schema, root)]
            for side, root in zip(sides, roots, strict=True)
        )
        was, now = _types(before), _types(after)
        if now and set(was) - set(now):
            yield Difference(f"{path}.type", " or ".join(was), " or ".join(now))
        kept = _inner(after)
        for steps, schemas in _inner(before).items():
            if steps in kept:
                pending.append((schemas, kept[steps], f"{path}.{steps}"))
            elif steps != "items":
                yield Difference(f"{path}.{steps}", schemas[0], ABSENT)


def _thinking_mode(params: Params) -> str:
    return type_of(params.thinking) or ("adaptive" if params.model.thinks_by_default else "disabled")


def field_losses(recorded: Params, sent: Params, *, only_given: bool) -> Iterator[Loss]:
    """With `only_given`, `recorded` is a part of a request, and says nothing of what it leaves out."""
    if recorded.model_id and alias_of(recorded.model_id) != alias_of(sent.model_id):
        yield "the model changed", Difference("model", recorded.model_id, sent.model_id)
    if text_of(recorded.system).strip() and not text_of(sent.system).strip():
        yield "the system prompt was lost", Difference("system", recorded.data["system"], ABSENT)
    places = {_tool_name(tool): index for index, tool in enumerate(sent.tools)}
    for index, tool in enumerate(recorded.tools):
        if (name := _tool_name(tool)) not in places:
            yield f"the tool `{name}` was lost", Difference(f"tools.{index}", tool, ABSENT)
            continue
        schemas = tool.get("input_schema"), sent.tools[places[name]].get("input_schema")
        for lost in _lost_properties(*schemas, f"tools.{places[name]}.input_schema"):
            yield f"an argument of `{name}` was lost, or has another type", lost
    is_dropped = not sent.thinking and type_of(recorded.thinking) not in ("", "disabled")
    is_other = recorded.thinking != sent.thinking and _thinking_mode(recorded) != _thinking_mode(sent)
    if (is_dropped or is_other) and (recorded.thinking or not only_given):
        yield "thinking changed", Difference("thinking", recorded.thinking or ABSENT, sent.thinking or ABSENT)
    was, now = _output_format(recorded), _output_format(sent)
    path = "output_format" if "output_format" in recorded.data else "output_config.format"
    if bool(was) != bool(now) and (was or not only_given):
        yield "the output format changed", Difference(path, was or ABSENT, now or ABSENT)
    for lost in _lost_properties(was.get("schema"), now.get("schema"), f"{path}.schema") if now else ():
        yield "the output format changed", lost


def marker_losses(recorded: tuple[Params, Prefix], sent: tuple[Params, Prefix]) -> Iterator[Loss]:
    """Markers may move. A single one at the top level does the work of several."""
    before, after = (markers_of(*side) for side in (recorded, sent))
    if len(after) >= len(before) or (sent[0].data.get("cache_control") and not recorded[0].data.get("cache_control")):
        return
    lost = Counter(map(_place_of, before)) - Counter(map(_place_of, after))
    paths = {marker.path for marker in after}
    marker = min((each for each in before if _place_of(each) in lost), key=lambda each: each.path in paths)
    # A marker that went with the whole system prompt is no loss of its own.
    if marker.section != "system" or sent[0].system:
        path = "cache_control" if marker.automatic else f"{marker.path}.cache_control"
        yield "a cache marker was lost", Difference(path, marker.value, ABSENT)


def _place_of(marker: Marker) -> str:
    return "top level" if marker.automatic else marker.section


def _blocks(prefixes: list[Prefix]) -> Iterator[tuple[str, Json]]:
    for prefix in prefixes:
        for index, block in enumerate(prefix.message.blocks):
            yield (path := f"messages.{prefix.length - 1}.content.{index}"), block
            inner = blocks_of(block.get("content")) if type_of(block) == "tool_result" else []
            yield from ((f"{path}.content.{n}", each) for n, each in enumerate(inner))


def _result_losses(before: list[tuple[str, Json]], after: list[tuple[str, Json]]) -> Iterator[Loss]:
    recorded = {as_text(block.get("tool_use_id")): block for _, block in before if type_of(block) == "tool_result"}
    pairs = [
        (path, was, block)
        for path, block in after
        if type_of(block) == "tool_result" and (was := recorded.get(as_text(block.get("tool_use_id"))))
    ]
    texts = [(path, text_of(was.get("content")), text_of(now.get("content"))) for path, was, now in pairs]
    changed = [Difference(f"{path}.content", was, now) for path, was, now in texts if was != now]
    if changed and sorted(each.before for each in changed) == sorted(each.after for each in changed):
        yield "results were swapped: this is what the cassette has for another call", changed[0]
        return
    for path, was, now in pairs:
        if reports_failure(was) != reports_failure(now):
            yield "`is_error` was flipped", Difference(f"{path}.is_error", reports_failure(was), reports_failure(now))


def _turns_in(prefixes: list[Prefix]) -> int:
    return len({prefix.merged_index for prefix in prefixes})


def _last_user_text(prefixes: list[Prefix]) -> str | None:
    """`None` unless the last turn is the user's."""
    if not prefixes or prefixes[-1].message.role != "user":
        return None
    return "".join(text_of(part.message.blocks) for part in prefixes[-1].tail(prefixes[-1].merged_start)).strip()


def history_losses(recorded: list[Prefix], sent: list[Prefix], *, only_given: bool) -> Iterator[Loss]:
    before, after = list(_blocks(recorded)), list(_blocks(sent))
    # A script that really runs may need fewer rounds than it did.
    if (lost := _turns_in(recorded) - _turns_in(sent)) > 0 and sent and "code" not in sent[-1].features:
        change = Difference("messages", {"messages": recorded[-1].length}, {"messages": sent[-1].length})
        yield f"the history has lost {counted(lost, 'turn')}", change
    yield from _result_losses(before, after)
    if (words := _last_user_text(recorded)) and _last_user_text(sent) == "":
        yield "the user's text was lost", Difference(f"messages.{sent[-1].length - 1}.content", words, ABSENT)
    for kind, words in (_ATTACHMENTS if only_given else _ATTACHMENTS | _THOUGHTS).items():
        had = [(path, block) for path, block in before if type_of(block) == kind]
        has = [block for _, block in after if type_of(block) == kind]
        if len(has) < len(had):
            path, block = next((pair for pair in had if pair[1] not in has), had[-1])
            yield f"{words} was lost", Difference(path, block, ABSENT)
