"""One scenario against one client: a responder that makes up each response from its request."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from ..cassette.model import Cassette, Fault, Turn
from ..errors import ReplayError
from ..fake.core import Fake
from ..fake.responder import Incoming, Responder, own_error
from ..protocol.exchange import Exchange
from ..protocol.params import Params
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json, as_dict, compact
from ..responders.example_input import example_input
from ..responders.faults import WithFaults
from ..responders.script import answer_for
from ..rules.registry import Violation
from ..rules.replaying import turns_unplayed
from ..rules.rulebook import Rulebook
from ..settings import Settings
from .choices import AllowedTools, Choices, NotApplicable
from .scenarios import Content, Scenario

_ANSWER = "This is the drill's scripted answer."
# The rule's own remedy speaks of a cassette, and a drill has none.
_CALLS_UNANSWERED = turns_unplayed._replace(help="go on until `stop_reason` is neither `tool_use` nor `pause_turn`")


class Drill(Responder):
    """The scenario is played once, in the first conversation that can take it.

    Every other request gets a plain answer, so that a title, a summary or a sub-agent is no part of the scenario.
    """

    def __init__(self, scenario: Scenario, allowed: AllowedTools) -> None:
        self.name, self.cassette = scenario.name, Cassette(scenario.name)
        self.scenario, self.allowed = scenario, allowed
        self.played: list[Exchange] = []
        # Why a request got no answer: it forced a call that the drill may not make.
        self.dead_end = ""
        self.bad_input: ReplayError | None = None
        # Why the next step did not apply, to the loop's own requests (`True`) and to side requests.
        self._obstacles: dict[bool, str] = {}
        self._calls_made: Counter[str] = Counter()
        # Each answer tool is called once in a conversation, or a client that goes on would never end.
        self._answered: set[tuple[int, str]] = set()

    def fake(self, settings: Settings) -> Fake:
        return Fake(WithFaults(self), Rulebook(settings))

    @property
    def exchanges(self) -> list[Exchange]:
        return self.judge.transcript.exchanges

    @property
    def requests(self) -> list[Params]:
        return [exchange.params for exchange in self.exchanges if exchange.endpoint == MESSAGES]

    @property
    def fault_struck(self) -> bool:
        return any(exchange.answer and exchange.answer.fault for exchange in self.played)

    @property
    def obstacle(self) -> str:
        """Why the scenario was not played to its end, where that is no fault of the client."""
        if self.played and self._was_left(last := self.played[-1]):
            is_output = last.params.forces_tool and last.stop_reason == "tool_use"
            return self.dead_end or ("the client takes a forced call as its answer" if is_output else "")
        if len(self.played) == len(self.scenario.steps):
            return ""
        return self._obstacles.get(True) or self.dead_end or self._obstacles.get(False, "")

    def _was_left(self, exchange: Exchange) -> bool:
        return not self.fault_struck and not exchange.followed

    def turn_for(self, exchange: Exchange) -> Turn | None:
        if exchange.endpoint != MESSAGES:
            return None
        try:
            return self._next_step(exchange) or Turn(self._plain_answer(exchange))
        except ReplayError as error:
            self.bad_input = self.bad_input or error
            return Turn(own_error(str(error)))

    def respond(self, incoming: Incoming) -> Answer | None:
        return None if incoming.refusal or incoming.turn is None else incoming.turn.answer

    def _next_step(self, exchange: Exchange) -> Turn | None:
        steps = self.scenario.steps[len(self.played) :]
        if not steps or (self.played and exchange.opener != self.played[0].opener):
            return None
        # A step that turns out not to apply has called nothing.
        choices = Choices(exchange.params, self.allowed, calls_made := self._calls_made.copy())
        try:
            response = steps[0](choices)
        except NotApplicable as reason:
            self._obstacles[choices.is_the_loop] = str(reason)
            return None
        self._calls_made = calls_made
        self._obstacles.clear()
        self.played.append(exchange)
        return Turn(faults=[response]) if isinstance(response, Fault) else Turn(self._message(response, exchange))

    def _plain_answer(self, exchange: Exchange) -> Answer:
        choices = Choices(exchange.params, self.allowed, self._calls_made)
        forced = exchange.params.forces_tool
        # A loop that forces only its first call is free in its next request, where the scenario can begin.
        must_start = forced and bool(self.scenario.steps) and exchange.echoed is None
        if must_start:
            with suppress(NotApplicable):
                return self._message([choices.call()], exchange)
        for name in self.allowed.answer_tools:
            if name in choices.declared and choices.may_choose(name) and (exchange.opener, name) not in self._answered:
                self._answered.add((exchange.opener, name))
                return self._message([choices.call_to(choices.declared[name])], exchange)
        if forced:
            self.judge.transcript.add_ending(exchange)
            wanted = exchange.params.tool_choice.get("name")
            self.dead_end = f"request {exchange.number} forces a call" + (f" to `{wanted}`" if wanted else "")
            return own_error(f"{self.dead_end}, and the drill has no answer tool left to call")
        if choices.output_schema and self.allowed.answer is None:
            return self._message([compact(example_input(choices.output_schema))], exchange)
        return self._message([self.allowed.answer or _ANSWER], exchange)

    def _message(self, response: Content | Json, exchange: Exchange) -> Answer:
        draft = response if isinstance(response, dict) else {"content": response}
        runs_bash = any(as_dict(block).get("name") == "bash_code_execution" for block in draft["content"])
        return answer_for(draft | {"container": runs_bash or None}, exchange, f"{self.name}/{exchange.number}")

    def finish(self, *, cut_short: bool) -> None:
        super().finish(cut_short=cut_short)
        if cut_short or self.judge.failures or self.obstacle or not self.played:
            return
        # An abandoned pause has a rule of its own, even where the user turned it off.
        if self._was_left(last := self.played[-1]) and last.stop_reason == "tool_use":
            message = "the response stopped on `tool_use`, and the client sent no results"
            self.judge.report(_CALLS_UNANSWERED, Violation(message, "response.stop_reason"), last)
