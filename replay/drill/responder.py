"""One scenario against one client: a responder that makes up each response from its request."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..cassette.model import Cassette, Fault, Turn
from ..errors import ReplayError
from ..fake.core import Fake
from ..fake.responder import Incoming, Responder, answer_for, cache_warming, own_error
from ..protocol.exchange import Exchange
from ..protocol.params import Params
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json, compact
from ..responders.example_results import swapped_results
from ..rules.finding import Level
from ..rules.registry import Violation
from ..rules.replaying import tool_results_swapped, turns_unplayed
from ..rules.rulebook import Rulebook
from ..rules.server_tools import pause_turn_abandoned
from ..settings import Settings
from .allowed import AllowedTools
from .choices import Choices, NotApplicable
from .composing import SPLIT_FAULT, Composer, Reply
from .scenarios import PARALLEL_CALLS, Scenario
from .steps import CLIENT_CALLS, ONE_CALL, PLAIN_ANSWER, Kind, Part, Step

AnyFake = TypeVar("AnyFake", bound=Fake)

# The rule's own remedy speaks of a cassette, and a drill has none.
_CALLS_UNANSWERED = turns_unplayed._replace(help="go on until `stop_reason` is neither `tool_use` nor `pause_turn`")


class Drill(Responder):
    """The scenario is played once, in the first conversation that can take it.

    Every other request gets a plain answer, so that a title, a summary or a sub-agent is no part of the scenario.
    """

    def __init__(self, scenario: Scenario, allowed: AllowedTools) -> None:
        self.name, self.cassette = scenario.name, Cassette(scenario.name)
        self.scenario, self.allowed = scenario, allowed
        self.replies: dict[Exchange, Reply] = {}
        # Those that got a step of the scenario.
        self.played: list[Exchange] = []
        # Why a request got no answer: it forced a call that the drill may not make.
        self.dead_end = ""
        self.bad_input: ReplayError | None = None
        # Why the next step did not apply, to the loop's own requests (`True`) and to side requests.
        self._obstacles: dict[bool, str] = {}
        self._steps_done = 0
        # The loop's conversation, by the request that opened it and those that opened it again after a fault.
        self._openers: set[int] = set()
        self._calls_made: list[Json] = []
        # Each answer tool is called once in a conversation, or a client that goes on would never end.
        self._answered: set[tuple[int, str]] = set()

    def fake(self, settings: Settings, make: Callable[[Responder, Rulebook], AnyFake]) -> AnyFake:
        rulebook = Rulebook(settings)
        # The rule lets a loop cap its resumptions, but a drill is there to see a second pause resumed.
        if rulebook.level_of(pause_turn_abandoned) is Level.HARMFUL:
            rulebook.set_level(pause_turn_abandoned.name, Level.HARMFUL)
        return make(self, rulebook)

    @property
    def exchanges(self) -> list[Exchange]:
        return self.judge.transcript.exchanges

    @property
    def requests(self) -> list[Params]:
        return [exchange.params for exchange in self.exchanges if exchange.endpoint == MESSAGES]

    @property
    def conversation(self) -> list[Exchange]:
        """The loop's own requests. Where no step was played, those that declare its tools stand for them."""
        own = [exchange for exchange in self.exchanges if exchange.endpoint == MESSAGES]
        openers = self._openers or [each.opener for each in own if Choices(each, self.allowed).is_the_loop][:1]
        return [exchange for exchange in own if exchange.opener in openers]

    @property
    def last_reply(self) -> Reply | None:
        return next(filter(None, map(self.replies.get, reversed(self.conversation))), None)

    @property
    def obstacle(self) -> str:
        """Why the scenario was not played to its end, where that is no fault of the client."""
        if left := self._left():
            is_output = left.params.forces_tool and left.stop_reason == "tool_use"
            return self.dead_end or ("the client takes a forced call as its answer" if is_output else "")
        if self._steps_done == len(self.scenario.steps) or self.scenario.is_generated:
            return ""
        return self._obstacles.get(True) or self.dead_end or self._obstacles.get(False, "")

    def obstacle_among(self, seen: list[Exchange]) -> str:
        """Why none of the requests of another run could take the first step."""
        requests = [exchange for exchange in seen if exchange.endpoint == MESSAGES]
        # What follows a forced call was not seen.
        if any(exchange.params.forces_tool or self._next_step(exchange) for exchange in requests):
            return ""
        return self.obstacle

    def _left(self) -> Exchange | None:
        """The first response that waits for a request which never came."""
        echoed = {exchange.echoed for exchange in self.exchanges}
        waiting = (
            each for each in self.played if self.replies[each].step.waits and not self.replies[each].step.is_fault
        )
        return next((exchange for exchange in waiting if exchange not in echoed), None)

    def _turn_for(self, exchange: Exchange) -> Turn | None:
        if exchange.endpoint != MESSAGES:
            return None
        try:
            reply = self._next_step(exchange) or self._plain_reply(exchange)
        except ReplayError as error:
            self.bad_input = self.bad_input or error
            return Turn(own_error(str(error)))
        if reply is None:
            wanted = exchange.params.tool_choice.get("name")
            self.dead_end = f"request {exchange.number} forces a call" + (f" to `{wanted}`" if wanted else "")
            return Turn(own_error(f"{self.dead_end}, and the drill has no answer tool left to call"))
        self.replies[exchange] = reply
        if isinstance(reply.response, Fault):
            return Turn(faults=[reply.response])
        answer = answer_for(reply.response, exchange, f"{self.name}/{exchange.number}")
        return Turn(answer, faults=[SPLIT_FAULT] * reply.step.split)

    def respond(self, incoming: Incoming) -> Answer | None:
        exchange = incoming.exchange
        if incoming.refusal:
            return None
        if warming := cache_warming(exchange):
            return warming
        turn = self._turn_for(exchange)
        return self.with_faults(turn, incoming, partial(self._own_answer, turn, exchange)) if turn else None

    def _own_answer(self, turn: Turn, exchange: Exchange) -> Answer | None:
        for violation in swapped_results(exchange):
            self.judge.report(tool_results_swapped, violation, exchange)
        return turn.answer

    def _starts_again(self, exchange: Exchange) -> bool:
        """A loop that meets a fault may repeat a request that echoes nothing, and so opens a conversation."""
        last = self.last_reply
        is_repeat = any(exchange.prefix.digest == earlier.prefix.digest for earlier in self.conversation)
        return is_repeat and last is not None and last.step.is_fault

    def _next_step(self, exchange: Exchange) -> Reply | None:
        if self._openers and exchange.opener not in self._openers:
            if not self._starts_again(exchange):
                return None
            self._openers.add(exchange.opener)
        is_generated, is_the_loop = self.scenario.is_generated, Choices(exchange, self.allowed).is_the_loop
        for number, step in list(enumerate(self.scenario.steps, 1))[self._steps_done :]:
            try:
                if not (self._openers or is_the_loop) and (is_generated or not step.waits):
                    raise NotApplicable(
                        "the request declares no named tool" if self.allowed.tools else "no tool is named"
                    )
                reply = self._reply(step, exchange)
            except NotApplicable as reason:
                self._obstacles[is_the_loop] = str(reason)
                if not is_generated:
                    break
            else:
                self._steps_done = number
                self._obstacles.clear()
                self._openers.add(exchange.opener)
                self.played.append(exchange)
                return reply
        return None

    def _reply(self, step: Step, exchange: Exchange) -> Reply:
        # A step that turns out not to apply has called nothing.
        choices = Choices(exchange, self.allowed, self._calls_made)
        if not (step.waits or step.count_of(*CLIENT_CALLS)) and step.parts and self._answer_tool(exchange, choices):
            raise NotApplicable("the client takes its answer through a tool")
        if step is PARALLEL_CALLS:
            others = len(self.allowed.tools) - step.count_of(Kind.CALL)
            step = step._replace(parts=step.parts + (Part(Kind.CALL),) * others)
        reply = Composer(step, exchange, choices, whole=not self.scenario.is_generated).reply()
        self._calls_made = choices.calls_made
        return reply

    def _answer_tool(self, exchange: Exchange, choices: Choices) -> Json | None:
        names = (name for name in self.allowed.answer_tools if (exchange.opener, name) not in self._answered)
        return next(
            (choices.declared[name] for name in names if name in choices.declared and choices.may_choose(name)), None
        )

    def _plain_reply(self, exchange: Exchange) -> Reply | None:
        choices = Choices(exchange, self.allowed)
        # A loop that forces only its first call is free in its next request, where the scenario can begin.
        if exchange.params.forces_tool and self.scenario.steps and exchange.echoed is None:
            with suppress(NotApplicable):
                return self._reply(ONE_CALL, exchange)
        if tool := self._answer_tool(exchange, choices):
            self._answered.add((exchange.opener, tool["name"]))
            call = choices.call_to(tool)
            return Reply(PLAIN_ANSWER, {"content": [call]}, compact(call["input"]))
        with suppress(NotApplicable):
            return Composer(PLAIN_ANSWER, exchange, choices, whole=True).reply()
        return None

    def finish(self, *, cut_short: bool) -> None:
        if cut_short or self.judge.failures or self.obstacle:
            return
        # An abandoned pause has a rule of its own, even where the user turned it off.
        if (left := self._left()) and left.stop_reason == "tool_use":
            message = "the response stopped on `tool_use`, and the client sent no results"
            self.judge.report(_CALLS_UNANSWERED, Violation(message, "response.stop_reason"), left)
