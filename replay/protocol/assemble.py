"""A stream of events as one message.

What a message cannot hold goes into the answer's `stream` notes, from which `events_of` sends it again:
`partial_json` (tool input that never became JSON, by block index), `events` (unknown events and deltas, and the
unknown fields of known ones, each with the block it followed), `message_delta` (its unknown fields), and `end`
(`cut`, or the `error` event) with `block_closed` when the break came between blocks. `delta_sizes` says where the text
of each block was split, and `input_layout` how a call's JSON was spaced, since users' tests keep snapshots of both.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from .blocks import type_of
from .events import APPENDED, DELTA_KEYS, USAGE_DELTA_KEYS, delta_sizes, input_text, layout_of
from .traffic import Answer
from .values import Json, as_dict, as_list, as_text, from_json, without_nulls


def parse_events(body: bytes) -> Iterator[Json]:
    """The events of an SSE body. The half event at the end of a cut stream is left out."""
    from sseclient import SSEClient

    for event in SSEClient(chunk for chunk in [body.removeprefix(BOM_UTF8)]).events():
        try:
            yield as_dict(from_json(event.data))
        except ValueError:
            continue


def parse_partial(text: str) -> Json:
    """Unfinished tool input, read as far as the SDK reads it."""
    import jiter

    try:
        return as_dict(jiter.from_json(text.encode(), partial_mode=True))
    except ValueError:
        return {}


class _Assembly:
    def __init__(self) -> None:
        self.message: Json = {}
        self.notes: Json = {}
        self.blocks: dict[object, Json] = {}
        self.pieces: dict[tuple[object, str], list[str]] = {}
        self.block_closed = True

    def add(self, event: Json) -> None:
        kind, index = type_of(event), str(event.get("index"))
        if kind == "message_start":
            self.message = dict(as_dict(event.get("message")))
            self._keep_unknown_fields(event, "message")
            self.blocks = {str(n): as_dict(b) for n, b in enumerate(as_list(self.message.get("content")))}
        elif kind == "content_block_start":
            self.blocks[index] = dict(as_dict(event.get("content_block")))
            self.block_closed = False
            self._keep_unknown_fields(event, "content_block")
        elif kind == "content_block_delta" and index in self.blocks:
            self._add_delta(index, event)
        elif kind in ("content_block_stop", "message_stop"):
            self.block_closed = True
            self._keep_unknown_fields(event)
        elif kind == "message_delta":
            self._close(event)
        elif kind not in ("ping", ""):
            self._keep(event)

    def _keep(self, event: Json) -> None:
        self.notes.setdefault("events", []).append({"block": len(self.blocks) - 1, "event": event})

    def _keep_unknown_fields(self, event: Json, stored: str = "") -> None:
        if event.keys() - {"type", "index", stored}:
            self._keep({key: value for key, value in event.items() if key != stored})

    def _add_delta(self, index: str, event: Json) -> None:
        block, delta = self.blocks[index], as_dict(event.get("delta"))
        kind = type_of(delta)
        if key := APPENDED.get(kind):
            if unknown := delta.keys() - {"type", key} or event.keys() - {"type", "index", "delta"}:
                self._keep(event | {"delta": delta | {key: ""}})
            if delta.get(key) or not unknown:
                self.pieces.setdefault((index, key), []).append(as_text(delta.get(key)))
        elif kind == "citations_delta":
            block["citations"] = [*as_list(block.get("citations")), delta.get("citation")]
        elif kind in ("signature_delta", "compaction_delta"):
            block.update((key, value) for key, value in delta.items() if key != "type")
        else:
            self._keep(event)

    def _close(self, event: Json) -> None:
        delta, usage = as_dict(event.get("delta")), without_nulls(as_dict(event.get("usage")))
        beside = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
        self.message |= {k: v for k, v in (delta | beside).items() if v is not None or k not in self.message}
        self.message["usage"] = as_dict(self.message.get("usage")) | usage
        unknown = beside | {
            "delta": {key: value for key, value in delta.items() if key not in DELTA_KEYS},
            "usage": {key: value for key, value in usage.items() if key not in USAGE_DELTA_KEYS},
        }
        if kept := {key: value for key, value in unknown.items() if value != {} and value is not None}:
            self.notes["message_delta"] = kept

    def _keep_sizes(self, position: str, block: Json, pieces: list[str]) -> None:
        layout = layout_of("".join(pieces)) if "input" in block else ""
        if layout and layout != layout_of(input_text(block, self.notes, position)):
            self.notes.setdefault("input_layout", {})[position] = layout
        partial_json = input_text(block, self.notes, position)
        sizes = delta_sizes(block, partial_json, list(map(len, pieces)))
        if sizes != delta_sizes(block, partial_json, []):
            self.notes.setdefault("delta_sizes", {})[position] = " ".join(map(str, sizes))

    def finish(self, end: object) -> Answer:
        positions = {index: position for position, index in enumerate(self.blocks)}
        for (index, key), pieces in self.pieces.items():
            block, text = self.blocks.get(index, {}), "".join(pieces)
            if key != "partial_json":
                block[key] = as_text(block.get(key)) + text
            elif text:
                try:
                    block["input"] = from_json(text)
                except ValueError:
                    block["input"] = parse_partial(text)
                    self.notes.setdefault("partial_json", {})[str(positions.get(index))] = text
            if end is None:
                self._keep_sizes(str(positions.get(index)), block, pieces)
        if end is not None:
            self.notes["end"] = end
            if self.block_closed:
                self.notes["block_closed"] = True
        return Answer({**self.message, "content": list(self.blocks.values())}, stream=self.notes)


def assemble(events: Iterable[Json]) -> Answer:
    assembly = _Assembly()
    end: object = "cut"
    for event in events:
        if type_of(event) == "error":
            end = event
            break
        assembly.add(event)
        if type_of(event) == "message_stop":
            end = None
    if assembly.message:
        return assembly.finish(end)
    # The stream broke before there was a message to store.
    return Answer(end, 529) if isinstance(end, dict) else Answer(None, 0)
