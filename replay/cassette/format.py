"""Version 1 of the cassette file, in both directions."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ..errors import ReplayError
from ..protocol.times import seconds_of
from ..protocol.traffic import COUNT_TOKENS, MESSAGES, Answer, Envelope
from ..protocol.values import Json, as_dict, compact, without_nulls
from . import schema
from .conditions import Condition
from .documents import Document
from .model import SCRIPTED, Cassette, Fault, Turn
from .other import OtherExchange, api_path, as_read, as_written
from .yaml_writer import to_yaml

# Lists the turns whose request was accepted later. One line is all that this adds to a diff.
STALE_KEY = "recorded_for_earlier_request"
# The cassette, its list of turns, a turn, and its request or response are never aliases.
_SHARED_FROM_DEPTH = 4


def _envelope(data: Json, default: Envelope) -> Envelope:
    betas, unknown = tuple(data.get("betas", default.betas or ())), tuple(data.get("unknown", default.unknown))
    return Envelope(data.get("api_version", default.version), betas or None, unknown=unknown)


def _answer(data: Json) -> Answer | None:
    if "error" in data:
        error = data["error"]
        answer = Answer.error(error["status"], error.get("message", "A scripted error"))
        answer.body = error.get("body", answer.body if error["status"] else None)
        answer.headers = {k: v if isinstance(v, str) else compact(v) for k, v in error.get("headers", {}).items()}
        return answer
    if "input_tokens" in data:
        return Answer({"input_tokens": data["input_tokens"], **data.get("extra", {})})
    return Answer(data["response"], stream=data.get("stream", {})) if "response" in data else None


def _condition(data: Json, cassette: Cassette, document: Document) -> Condition | None:
    try:
        return Condition.from_data(data["when"]) if "when" in data else None
    except ReplayError as error:
        raise document.error(str(error), ("turns", len(cassette.turns), "when")) from None


def _default_parent(before: Turn | None, when: Condition | None) -> Turn | None:
    return before if before is not None and before.is_waiting and when in (None, before.when) else None


def _parent(data: Json, when: Condition | None, cassette: Cassette, document: Document) -> Turn | None:
    if "continues" not in data:
        return None if data.get("opens") else _default_parent(cassette.last_of_messages, when)
    number = int(data["continues"])
    if number > len(cassette.turns) or not (cassette.turns[number - 1].answer or Answer(None)).message:
        place = ("turns", len(cassette.turns), "continues")
        raise document.error("`continues` must be the number of an earlier turn that has a response", place)
    return cassette.turns[number - 1]


def _read_other(data: Json, cassette: Cassette, document: Document) -> None:
    sides = []
    for key in ("request", "response"):
        try:
            sides.append(as_read(data.get(key, {})))
        except ValueError:
            raise document.error("this is not base64", ("turns", len(cassette.turns), key, "base64")) from None
    method, _, path = data["http"].partition(" ")
    other = OtherExchange(method, api_path(path), sides[0], sides[1], _envelope(data, cassette.envelope))
    cassette.add_other(other, data.get("at"))


def read_turn(data: Json, cassette: Cassette, document: Document) -> None:
    if "http" in data:
        _read_other(data, cassette, document)
        return
    if len(answers := [key for key in ("response", "error", "input_tokens", "code") if key in data]) > 1:
        problem = f"a turn has `{answers[0]}` or `{answers[1]}`, not both; a `-` may be missing"
        raise document.error(problem, ("turns", len(cassette.turns), answers[1]))
    is_draft = "response" in data and (cassette.origin == SCRIPTED or "usage" not in as_dict(data["response"]))
    when = _condition(data, cassette, document)
    parent = _parent(data, when, cassette, document)
    turn = Turn(
        answer=_answer(data),
        parent=parent,
        when=parent.when if parent else when,
        endpoint=data.get("endpoint", COUNT_TOKENS if "input_tokens" in data else MESSAGES),
        keep=int(data["keep"]) if "keep" in data else None,
        scripted=is_draft or "code" in data or cassette.origin == SCRIPTED,
        results=data.get("results"),
        faults=[Fault(fault) if isinstance(fault, str) else Fault(**fault) for fault in data.get("faults", [])],
        envelope=_envelope(data, cassette.envelope),
        at=data.get("at"),
        overlaps=int(data.get("overlaps", 0)),
        code=data.get("code"),
    )
    if "request" in data:
        inherited = (turn.parent.fields if turn.parent else None) or {}
        fields = {key: value for key, value in inherited.items() if key not in data.get("unset", ())} | data["request"]
        turn.messages = fields.pop("messages") if isinstance(fields.get("messages"), list) else None
        # One object for all the turns that repeat it lets the fake compare it once.
        turn.fields = inherited if fields == inherited else fields
    cassette.add(turn, data["response"] if is_draft else None)


def read_cassette(data: Any, document: Document) -> Cassette:
    schema.validate(data, document)
    cassette = Cassette(document.file.stem, data["origin"], data.get("description", ""))
    cassette.envelope, cassette.drill = _envelope(data, Envelope()), data.get("drill", {})
    if "recorded_at" in data:
        try:
            cassette.recorded_at = seconds_of(data["recorded_at"])
        except ValueError:
            raise document.error("`recorded_at` must look like 2026-06-01T12:00:00Z", ["recorded_at"]) from None
    for turn in data["turns"]:
        read_turn(turn, cassette, document)
    for turn in cassette.turns:
        turn.is_stale = turn.number in data.get(STALE_KEY, ())
    return cassette


def _request_data(turn: Turn) -> Json:
    if turn.fields is None or turn.implied:
        return {}
    inherited = (turn.parent.fields if turn.parent else None) or {}
    request = {key: value for key, value in turn.fields.items() if key not in inherited or inherited[key] != value}
    if turn.messages is not None:
        request["messages"] = turn.messages
    return {
        "keep": turn.keep,
        "unset": [key for key in inherited if key not in turn.fields] or None,
        "request": request,
    }


def _answer_data(answer: Answer | None) -> Json:
    if answer is None:
        return {}
    if answer.status != 200:
        return {
            "error": without_nulls({"status": answer.status, "headers": answer.headers or None, "body": answer.body})
        }
    if not answer.message:
        extra = {key: value for key, value in answer.body.items() if key != "input_tokens"}
        return {"input_tokens": answer.body["input_tokens"], "extra": extra or None}
    return {"response": answer.body, "stream": answer.stream or None}


def _fault_data(fault: Fault) -> Any:
    options = without_nulls({**vars(fault), "times": None if fault.times == 1 else fault.times})
    return options if len(options) > 1 else fault.type


def _envelope_data(turn: Turn, cassette: Cassette) -> Json:
    data: Json = {}
    if turn.envelope.version != cassette.envelope.version:
        data["api_version"] = turn.envelope.version
    if (turn.envelope.betas or ()) != (cassette.envelope.betas or ()):
        data["betas"] = list(turn.envelope.betas or ())
    return data


def turn_data(turn: Turn, before: Turn | None, cassette: Cassette) -> Json:
    if other := turn.other:
        sides = without_nulls({"request": as_written(other.request) or None, "response": as_written(other.response)})
        start = without_nulls({"http": f"{other.method} {other.path}", "at": turn.at})
        return start | _envelope_data(turn, cassette) | sides
    when = None if turn.parent else turn.when
    data: Json = {} if when is None else {"when": when.as_data()}
    if (before and before.other) or turn.parent is not _default_parent(before, when):
        data |= {"continues": turn.parent.number} if turn.parent else {"opens": True}
    data |= without_nulls({"at": turn.at, "endpoint": None if turn.endpoint == MESSAGES else turn.endpoint})
    data |= without_nulls({"overlaps": turn.overlaps or None}) | _envelope_data(turn, cassette)
    faults = [_fault_data(fault) for fault in turn.faults] or None
    answer: Json = _answer_data(turn.answer) if turn.code is None else {"code": turn.code}
    if turn.parent and turn.parent.code is not None and "response" in answer:
        # The script's result comes from running it.
        written = [block for block in turn.content if block.get("tool_use_id") != turn.parent.content[-1]["id"]]
        answer["response"] = answer["response"] | {"content": written}
    return data | without_nulls({**_request_data(turn), "faults": faults, **answer, "results": turn.results})


def cassette_data(cassette: Cassette) -> Json:
    moment = None if cassette.recorded_at is None else datetime.fromtimestamp(cassette.recorded_at, timezone.utc)
    header = {
        "version": schema.VERSION,
        "origin": cassette.origin,
        "description": cassette.description or None,
        "drill": cassette.drill or None,
        "recorded_at": moment and moment.isoformat().replace("+00:00", "Z"),
        "api_version": cassette.envelope.version,
        "betas": list(cassette.envelope.betas or ()) or None,
        "unknown": list(cassette.envelope.unknown) or None,
        STALE_KEY: [turn.number for turn in cassette.turns if turn.is_stale] or None,
    }
    turns, before = [], None
    for turn in cassette.turns:
        turns.append(turn_data(turn, before, cassette))
        before = before if turn.other else turn
    return without_nulls(header) | {"turns": turns}


def cassette_text(cassette: Cassette) -> str:
    """The file's text, checked against the schema so that nothing is written that cannot be read."""
    data = cassette_data(cassette)
    if problem := schema.problem_with(data):
        raise ReplayError(f"`{cassette.name}` cannot be saved as a cassette: {problem[0]}")
    return to_yaml(data, shared_from_depth=_SHARED_FROM_DEPTH)
