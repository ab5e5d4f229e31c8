"""The methods with which a test writes the model's side, and its values as the JSON that the SDK would send."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import dedent
from typing import TYPE_CHECKING, Any

import orjson

from ..cassette import schema
from ..cassette.build import played_cassette
from ..cassette.conditions import Condition, Wanted
from ..cassette.files import save_cassette
from ..cassette.model import SCRIPTED, Cassette, Fault, Turn
from ..cassette.scripted import file_content
from ..cassette.scrubbing import scrubbed
from ..errors import ReplayError, hides_our_frames
from ..fake.core import Fake
from ..protocol.delivery import Hold
from ..protocol.traffic import parse_body
from ..protocol.values import Json, to_json, without_nulls
from ..protocol.views import Request
from ..responders.example_input import example_input
from ..responders.script import Block, call, content_of, results_of, server_call
from ..settings import listed
from ..transport.sdk import as_sent

if TYPE_CHECKING:
    from typing_extensions import Self

__tracebackhide__ = hides_our_frames


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return as_sent(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def as_json(value: object) -> Any:
    try:
        return parse_body(to_json(value, default=_plain, option=orjson.OPT_NON_STR_KEYS))
    except orjson.JSONEncodeError as error:
        raise ReplayError(f"this cannot be sent as JSON: {error}") from None


def _draft(blocks: tuple[Block, ...], fields: Json) -> Any:
    draft = as_json({"content": content_of(blocks), **fields})
    if problem := schema.problem_with({"version": schema.VERSION, "origin": SCRIPTED, "turns": [{"response": draft}]}):
        raise ReplayError(f"this reply cannot be scripted: {problem[0].replace('turns.0.response.', '')}")
    return draft


def _computed_draft(reply: Any) -> Any:
    """`reply` is a block, several, or a whole message. A block that has `content` also has a type of its own."""
    reply = as_json(reply) if hasattr(reply, "model_dump") else reply
    is_message = isinstance(reply, Mapping) and "content" in reply and reply.get("type", "message") == "message"
    fields = dict(reply) if is_message else {"content": reply}
    blocks = listed(fields.pop("content"))
    draft = as_json({"content": content_of(blocks), **fields})
    if not all(isinstance(block, str | dict) for block in draft["content"]):
        raise ReplayError(f"it returned {reply!r}, and a reply is text, a block, several of those, or a message")
    return draft


class Scripting:
    _fake: Fake
    _when: Condition | None = None

    def when(
        self,
        function: Callable[[Request], object] | None = None,
        /,
        *,
        system: Wanted = None,
        text: Wanted = None,
        tool: Wanted = None,
        model: Wanted = None,
        optional: bool = False,
        repeat: bool = False,
    ) -> Script:
        """A script of its own for the conversations that match. Those that match no condition take the plain one.

        `system`, `text` (the opening prompt) and `model` take a substring or a compiled pattern, and `tool` the name
        of a declared tool. With `optional` no such conversation has to come, and with `repeat` any number may.
        """
        condition = Condition(function, system, text, tool, model, bool(optional), bool(repeat))
        caller, cassette = sys._getframe(1), self._fake.responder.cassette
        place = f"{caller.f_code.co_filename}:{caller.f_lineno}"

        def require_reply() -> None:
            if cassette is not None and condition not in cassette.last_turns:
                raise ReplayError(f"{place}: `{condition}` has no reply; chain one to it, as in `when(...).reply(...)`")

        # Replies may be added to a script until the run ends.
        self._fake.script_checks.append(require_reply)
        return Script(self._fake, condition)

    @property
    def _cassette(self) -> Cassette:
        if (cassette := self._fake.responder.cassette) is None:
            raise ReplayError("a test that is being recorded cannot also script replies or faults")
        return cassette

    def _next_turn(self, *, opens: bool = False) -> Turn:
        """A turn that so far has only faults takes the next reply."""
        last = self._cassette.last_turns.get(self._when)
        if last is not None and last.answer is None and last.compute is None:
            last.parent = None if opens else last.parent
            return last
        # Each conversation gets the whole of a script that repeats, so there a reply follows the one before it.
        follows = last is not None and (last.is_waiting or (self._when is not None and self._when.repeat))
        return Turn(parent=last if follows and not opens else None, when=self._when)

    def reply(
        self,
        *blocks: Block,
        stop_reason: str | None = None,
        container: bool = False,
        opens: bool = False,
        files: Mapping[str, str | bytes] | None = None,
        **fields: Any,
    ) -> Self:
        """Script the next response from text, `call(...)`, `thinking()`, `server_call(...)` and raw blocks.

        It answers the results of the reply before, if that one waits for any and `opens` is not set. `fields`
        are further fields of the message. `files` are what its code execution makes, by name, for the client to
        download.
        """
        made = {name: file_content(content) for name, content in files.items()} if files else None
        blocks = tuple(each for block in blocks for each in (block if isinstance(block, list) else [block]))
        given = without_nulls({"stop_reason": stop_reason, "container": container or None, "files": made})
        draft = _draft(blocks, given | fields)
        with self._fake.lock:
            turn = self._next_turn(opens=opens)
            turn.results = results_of(blocks)
            self._cassette.add(turn, draft)
        return self

    def reply_with(self, compute: Callable[[Request], Block | Iterable[Block]], *, repeat: bool = False) -> Self:
        """Script a response that is computed from its request; with `repeat`, all further responses.

        `compute` gives a block, several blocks, or a whole message with `content` and fields such as `stop_reason`.
        """
        if not callable(compute):
            raise ReplayError(f"`reply_with` takes a function, and got {compute!r}; for a fixed reply, use `reply`")
        with self._fake.lock:
            turn = self._next_turn()
            turn.compute, turn.repeats = lambda exchange: _computed_draft(compute(Request(exchange))), repeat
            self._cassette.add(turn)
        return self

    def run_code(self, source: str) -> Self:
        """Script the model writing this Python, which really runs, in CPython and with the rights of the test.

        The tools that code may call are its async functions. The next reply follows its output in one response.
        """
        if not isinstance(source, str) or not source.strip():
            raise ReplayError(f"`run_code` takes Python source as a string, and got {source!r}")
        with self._fake.lock:
            turn = self._next_turn()
            turn.code, turn.code_is_trusted = dedent(source), True
            self._cassette.add(turn)
        return self

    def pause(self, *blocks: Block, container: bool = False) -> Self:
        """Script a `pause_turn` that leaves a web search open; with `container`, a code execution."""
        pending = server_call("code_execution", code="# scripted") if container else server_call(query="scripted")
        return self.reply(*blocks, pending, stop_reason="pause_turn", container=container)

    def tool_rounds(self, rounds: int, *, parallel: int = 1, tool: str | None = None) -> Self:
        """Script `rounds` responses of `parallel` calls each, and then an answer to every further request.

        The calls go to `tool`, or else to the first tool that the request declares.
        """
        if not all(type(count) is int and count >= 0 for count in (rounds, parallel)):
            raise ReplayError(f"`tool_rounds` takes whole numbers, and got {rounds!r} and {parallel!r}")

        def calls(request: Request) -> list[Block]:
            declared = [
                entry for entry in request.tools if "input_schema" in entry and tool in (None, entry.get("name"))
            ]
            name = tool or (declared[0]["name"] if declared else "lookup")
            return [call(name, example_input(declared[0]["input_schema"]) if declared else {})] * parallel

        for _ in range(rounds):
            self.reply_with(calls)
        return self.reply_with(lambda _: "Done.", repeat=True)

    def fault(self, fault: Fault, *, turn: int | None = None) -> Self:
        """Make something go wrong before the next scripted reply, or before turn number `turn` of the cassette."""
        if not isinstance(fault, Fault):
            raise ReplayError(f"{fault!r} is not a fault; if it is a function such as `overloaded`, call it")
        with self._fake.lock:
            self._turn_numbered(turn).faults.append(fault)
        return self

    def hold(self, at: str = "text", *, turn: int | None = None) -> Hold:
        """Stop the stream of the next scripted reply, or of turn number `turn`, until the test releases it.

        `at` is `start`, the first piece of `text`, of `thinking` or of a call's `input`, or just before the `end`.
        """
        hold = Hold(at)
        with self._fake.lock:
            self._turn_numbered(turn).holds.append(hold)
        return hold

    def _turn_numbered(self, number: int | None) -> Turn:
        cassette = self._cassette
        if number is None:
            return cassette.add(self._next_turn())
        if number not in range(1, len(cassette.turns) + 1):
            raise ReplayError(f"there is no turn {number}: `{cassette.name}` has turns 1 to {len(cassette.turns)}")
        return cassette.turns[number - 1]

    def save(self, path: str | os.PathLike[str], *, as_played: bool = False) -> None:
        """Write the cassette or script, with its faults and without its secrets, as a cassette file.

        With `as_played`, write the requests so far and their answers instead. `cost` needs those.
        """
        cassette = self._cassette
        if as_played:
            with self._fake.lock:
                cassette = played_cassette(self._fake.exchanges, cassette.name)
        elif computed := next((turn for turn in cassette.turns if turn.compute), None):
            raise ReplayError(f"turn {computed.number} is computed by a function, which a cassette cannot hold")
        elif any(turn.scripted and turn.answer for turn in cassette.turns):
            cassette = replace(cassette, origin=SCRIPTED)
        save_cassette(scrubbed(cassette, self._fake.settings.scrub, self._fake.judge.credentials), Path(path))


class Script(Scripting):
    """What `when` gives. It has the scripting methods of `MessagesAPI`, for the conversations that match."""

    def __init__(self, fake: Fake, when: Condition) -> None:
        self._fake, self._when = fake, when
