"""Really runs the scripts in a cassette's responses.

While a script makes the calls that the cassette has, the cassette's responses are served. Once it makes others, it
gets rounds of its own, and the cassette goes on from the script's result. A turn with `code` has no calls to follow.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

from ...cassette.model import Cassette, Turn
from ...cassette.scripted import scripted_id
from ...errors import ReplayError
from ...fake.responder import Incoming
from ...protocol.blocks import calling_code_id, container_id, is_server_result, of_type, type_of
from ...protocol.exchange import Exchange
from ...protocol.traffic import Answer
from ...protocol.values import Json, as_dict, as_text
from ...rules.judge import Judge
from .container import ScriptEnding
from .sandbox import require_sandbox
from .script_run import ScriptRun, Workspaces, result_texts

# What a cassette shows for a script whose calls were written by hand.
_PLACEHOLDERS = ("", "# scripted")


class Player(Protocol):
    """What a script needs of the responder that plays its cassette."""

    cassette: Cassette

    def play(self, turn: Turn | None, incoming: Incoming) -> Answer | None: ...

    def stay_at(self, turn: Turn, exchange: Exchange, *, is_new_round: bool) -> None: ...

    def turn_after(self, turn: Turn) -> Turn | None: ...


@dataclass
class _Position:
    """Where a conversation stands in the cassette and in its scripts, while one response is put together."""

    turn: Turn
    stored: Answer
    # The blocks of `stored` that are not served yet, and those of the response so far.
    blocks: list[Json] = field(default_factory=list)
    content: list[Json] = field(default_factory=list)
    # The response goes on with the next turn, since this one leaves the client nothing to do.
    joins_next: bool = False
    is_joined: bool = False
    container_id: str = ""
    # The scripts that the model has written and that have not begun, each with its turn.
    written: dict[str, tuple[Json, Turn]] = field(default_factory=dict)
    run: ScriptRun | None = None
    follows_cassette: bool = True
    calls: list[Json] = field(default_factory=list)
    # What the scripts have made, as in a scripted response.
    files: Json = field(default_factory=dict)
    # What the cassette still has of this script is out of date.
    ended: str = ""
    # A script cannot go back, so a request that is sent again goes on from where its first sending got to.
    next: _Position | None = None

    def copy(self) -> _Position:
        return replace(self, blocks=[*self.blocks], content=[*self.content], written={**self.written})

    def on_time(self) -> _Position:
        """The position for a request that is sent again, whose first sending has used up the delay and the holds."""
        self.stored = replace(self.stored, delay=0.0, delivery=None)
        return self

    def move_to(self, turn: Turn, answer: Answer) -> None:
        self.turn, self.stored, self.blocks, self.joins_next = turn, answer, answer.content, False


def _is_whole_message(answer: Answer) -> bool:
    return bool(answer.message) and not answer.was_interrupted


def _is_script(block: Json) -> bool:
    is_call = type_of(block) == "server_tool_use" and block.get("name") == "code_execution"
    return is_call and as_text(as_dict(block.get("input")).get("code")) not in _PLACEHOLDERS


def _script_of(block: Json) -> str:
    """The id of the script that made this call, or whose result this is."""
    return (
        as_text(block.get("tool_use_id")) if type_of(block) == "code_execution_tool_result" else calling_code_id(block)
    )


def _answer_at(at: _Position) -> Answer:
    stored = at.stored.message
    stored = stored | {"files": as_dict(stored.get("files")) | at.files} if at.files else stored
    if not at.is_joined:
        container = as_dict(stored.get("container")) if at.container_id else None
        changes = {"container": container | {"id": at.container_id}} if container else {}
        return replace(at.stored, body=stored | {"content": at.content} | changes)
    seed = "/".join(as_text(block.get("id") or block.get("tool_use_id")) for block in at.content)
    message = stored | {"id": scripted_id("msg_01", f"{at.turn.number}/{seed}"), "content": at.content}
    is_own_round = bool(at.calls) and not at.follows_cassette
    if is_own_round:
        message |= {"stop_reason": "tool_use", "stop_sequence": None}
    if is_own_round or not at.turn.scripted:
        # It is the usage of other blocks.
        message.pop("usage", None)
    # The API leaves the container out of a response in which a script only ends.
    if at.calls or "container" in stored or any(map(_is_script, at.content)):
        message["container"] = {"id": at.container_id}
    return replace(at.stored, body=message, stream={}, recorded_at=None)


class CodeRunner:
    def __init__(self, player: Player, judge: Judge) -> None:
        self._player, self._judge = player, judge
        self._run_code = judge.rulebook.settings.run_code
        if self._run_code:
            require_sandbox()
        self._workspaces = Workspaces()
        self._positions: dict[Exchange | None, _Position] = {}
        # Responses that were made of several turns, by the last of those and by the history that they answer.
        self._joined: dict[tuple[Turn, int], _Position] = {}

    def respond(self, incoming: Incoming) -> Answer | None:
        """The answer to a Messages request that no rule refused. It is the player's own where no script runs."""
        exchange = incoming.exchange
        before = self._positions.get(exchange.echoed)
        if before and before.run:
            return self._resume(before, before.run, incoming)
        turn, named = incoming.turn, exchange.params.container_id
        answer = self._player.play(turn, incoming)
        if turn is None or answer is None or not _is_whole_message(answer):
            return answer
        if joined := self._joined.get((turn, exchange.prefix.digest)):
            return self._put_together(joined.on_time(), incoming)
        if not (before or turn.code or self._run_code or named in self._workspaces):
            return answer
        at = _Position(turn, answer, answer.content, container_id=named if named in self._workspaces else "")
        if before:
            at.written, at.ended = {**before.written}, before.ended
            at.container_id = before.container_id if at.written else at.container_id
        answer = self._put_together(at, incoming)
        if at.turn is not turn:
            self._joined[at.turn, exchange.prefix.digest] = at
        return answer

    def close(self) -> None:
        self._workspaces.close()

    def _resume(self, before: _Position, run: ScriptRun, incoming: Incoming) -> Answer:
        if before.next:
            self._player.stay_at(before.next.turn, incoming.exchange, is_new_round=False)
            return self._put_together(before.next.on_time(), incoming)
        at = replace(before.copy(), content=[], calls=[])
        if at.follows_cassette and (turn := self._player.turn_after(at.turn)):
            answer = self._play(turn, incoming)
            if not _is_whole_message(answer) or answer.fault:
                return answer
            at.move_to(turn, answer)
            at.is_joined = False
        else:
            self._player.stay_at(at.turn, incoming.exchange, is_new_round=True)
            at.follows_cassette, at.is_joined, at.joins_next = False, True, at.joins_next or not at.blocks
            at.stored = replace(at.stored, delay=0.0)
        if before.calls:
            stored = result_texts(at.turn.sent_blocks + (before.turn.result_blocks() or []))
            run.take_client_results(before.calls, incoming.exchange, stored)
        before.next = at
        return self._put_together(at, incoming)

    def _put_together(self, at: _Position, incoming: Incoming) -> Answer:
        exchange = incoming.exchange
        while not at.calls:
            if at.run and not at.follows_cassette:
                at.is_joined, at.calls = True, at.run.call_blocks()
                if not at.calls:
                    at.ended = at.run.id
                at.content += at.calls or [self._finish(at, exchange)]
            elif at.blocks:
                at.content += self._take_blocks(at, exchange)
            elif at.joins_next and not of_type(at.content, "tool_use"):
                turn = self._player.turn_after(at.turn)
                if turn is None:
                    raise ReplayError(f"a script has ended, and no reply follows turn {at.turn.number}; add one")
                answer = self._play(turn, incoming)
                if not _is_whole_message(answer):
                    return answer
                # A request that is sent again after a fault must find the position as it is now.
                at = at.copy() if answer.fault else at
                at.move_to(at.turn if answer.fault else turn, answer)
                at.is_joined = True
            else:
                break
        if at.run or at.written or at.ended:
            self._positions[exchange] = at
        return _answer_at(at)

    def _play(self, turn: Turn, incoming: Incoming) -> Answer:
        answer = self._player.play(turn, incoming)
        assert answer is not None
        return answer

    def _take_blocks(self, at: _Position, exchange: Exchange) -> list[Json]:
        """What is served for the next of the cassette's blocks."""
        block = at.blocks[0]
        script = _script_of(block)
        if script in at.written:
            self._start(at, script, exchange)
        if at.run and script == at.run.id:
            return self._follow(at, at.run, exchange)
        at.blocks.pop(0)
        if script and script == at.ended:
            at.joins_next |= type_of(block) == "tool_use"
            at.ended = script if calling_code_id(block) or at.stored.fault else ""
            return []
        if _is_script(block) and (self._run_code or at.turn.code is not None):
            stored_id = container_id(at.stored.message.get("container"))
            at.container_id = at.container_id or self._workspaces.id_for(exchange, stored_id)
            at.written[block["id"]] = block, at.turn
            if at.turn.code is not None:
                if not (at.turn.code_is_trusted or self._run_code):
                    raise ReplayError(f"turn {at.turn.number} is code, which runs only with `run-code = true`")
                self._start(at, block["id"], exchange)
                at.follows_cassette, at.joins_next = False, True
        return [block]

    def _start(self, at: _Position, script: str, exchange: Exchange) -> None:
        block, turn = at.written.pop(script)
        workspace = self._workspaces.open(at.container_id, exchange, is_trusted=turn.code_is_trusted)
        if at.run:
            workspace.has_gaps = True
            return
        results = (b for b in self._blocks_ahead(at) if is_server_result(b) and b.get("tool_use_id") == script)
        at.run = ScriptRun(block, turn, workspace, exchange, next(results, None) if turn.code is None else None)
        at.follows_cassette = True

    def _follow(self, at: _Position, run: ScriptRun, exchange: Exchange) -> list[Json]:
        """The next block is one of the running script's, as it was in the cassette's run."""
        block = at.blocks[0]
        if type_of(block) == "tool_use":
            stored = [call for call in of_type(at.blocks, "tool_use") if calling_code_id(call) == run.id]
            at.calls = run.in_order_of_calls(stored) or []
            if at.calls:
                blocks, at.blocks = at.blocks, []
                return blocks
            if run.reason_not_run:
                self._finish(at, exchange)
                return []
        elif calling_code_id(block):
            if type_of(block) == "server_tool_use":
                run.take_server_result(block, next((b for b in at.blocks if b.get("tool_use_id") == block["id"]), {}))
            if run.reason_not_run:
                self._finish(at, exchange)
            return [at.blocks.pop(0)]
        elif isinstance(run.step, ScriptEnding):
            at.blocks.pop(0)
            return [self._finish(at, exchange)]
        at.follows_cassette = False
        return []

    def _finish(self, at: _Position, exchange: Exchange) -> Json:
        run, at.run, at.follows_cassette = at.run, None, True
        assert run is not None
        result, at.files = run.result_block(), at.files | run.files
        for rule, violation in run.finish():
            self._judge.report(rule, violation, exchange)
        return result

    def _blocks_ahead(self, at: _Position) -> Iterator[Json]:
        yield from at.blocks
        for turn in islice(self._player.cassette.turns, at.turn.number, None):
            yield from turn.content
