"""One scenario against one client: a responder that makes up each response from its request."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from threading import Lock

from ..cassette.faults import split_stream
from ..cassette.model import Cassette, Fault, Turn
from ..errors import ReplayError
from ..fake.responder import SPARE_REQUESTS, FaultPlayer, Incoming, Responder, answer_for, cache_warming, own_error
from ..protocol import agent_sdk
from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json, compact
from ..responders.example_results import swapped_results
from ..rules.finding import Level
from ..rules.registry import Violation
from ..rules.replaying import tool_results_swapped, turns_unplayed
from ..rules.rulebook import Rulebook
from ..rules.server_tools import pause_turn_abandoned
from ..settings import Settings
from .allowed import (
    AllowedTools,
    Choices,
    NotApplicable,
    asks_for_summary,
    client_tools,
    forbids_calls,
    purpose_of,
    system_text,
    user_texts,
)
from .composing import ANSWER, SUMMARY, Composer, Reply
from .scenarios import PARALLEL_CALLS, Scenario
from .steps import CLIENT_CALLS, ERRORS, ONE_CALL, PLAIN_ANSWER, Act, Step, StepPart, Steps

# The rule's own remedy speaks of a cassette, and a drill has none.
_CALLS_UNANSWERED = turns_unplayed._replace(help="go on until `stop_reason` is neither `tool_use` nor `pause_turn`")
# An error strikes a side request so often that the SDKs' retries do not hide it.
_SIDE_ERRORS = 3
# The cap on requests leaves room for retries and side requests.
REQUESTS_PER_STEP = 3


def drill_rulebook(settings: Settings) -> Rulebook:
    rulebook = Rulebook(settings)
    # The rule lets a loop cap its resumptions, but a drill is there to see a second pause resumed.
    if rulebook.level_of(pause_turn_abandoned) is Level.HARMFUL:
        rulebook.set_level(pause_turn_abandoned.name, Level.HARMFUL)
    return rulebook


class Drill(Responder):
    """Plays a scenario once, in the first conversation that can take it.

    A side request, as for a title, a summary or a sub-agent, gets a plain answer unless a step is meant for it.
    """

    def __init__(self, scenario: Scenario, allowed: AllowedTools) -> None:
        self.name, self.cassette = scenario.name, Cassette(scenario.name)
        self.scenario, self.allowed = scenario, allowed
        self.replies: dict[Exchange, Reply] = {}
        # The loop's own requests that got a step of the scenario.
        self.played: list[Exchange] = []
        # The requests that asked for a summary. They are side requests, even with the loop's tools and history.
        self.summaries: list[Exchange] = []
        # The sorts of side request in the order in which they first came, each with the steps played by then.
        self.purposes: dict[tuple[str, str], Steps] = {}
        # The side requests that got a step of the scenario.
        self.played_aside: list[Exchange] = []
        # The call whose tool is to meet Ctrl-C, until it has or the next request comes.
        self.call_to_interrupt: Json | None = None
        # How many requests the loop had sent when Ctrl-C came.
        self.interrupted_after: int | None = None
        # Why a request got no answer: it forced a call that the drill may not make.
        self.dead_end = ""
        self.bad_input: ReplayError | None = None
        # Why the next step did not apply, to the loop's own requests (`True`) and to side requests.
        self._obstacles: dict[bool, str] = {}
        self._steps_done = 0
        self._lock, self._faults = Lock(), FaultPlayer()
        # The loop's conversation, by the request that opened it and those that opened it again after a fault.
        self._openers: set[int] = set()
        self._calls_made: list[Json] = []
        # The conversations in which the client was asked to declare its deferred tools.
        self._loaded: set[int] = set()
        # Each answer tool is called once in a conversation, or a client that goes on would never end.
        self._answered: set[tuple[int, str]] = set()

    def request_cap(self) -> float:
        return max(SPARE_REQUESTS, REQUESTS_PER_STEP * len(self.scenario.steps))

    def take_interrupt(self, requests_under_way: int) -> bool:
        """Whether Ctrl-C is due. It is so only once, and the caller then sends it."""
        with self._lock:
            is_due, self.call_to_interrupt = self.call_to_interrupt is not None, None
            if is_due:
                self.interrupted_after = len(self.exchanges) + requests_under_way
            return is_due

    @property
    def steps_played(self) -> Steps:
        """The scenario as it really went, which can be less than was asked for."""
        steps = [self.replies[exchange].step for exchange in self.played]
        if self.interrupted_after is None:
            steps = [step.without(Act.INTERRUPT) for step in steps]
        steps = steps[:-1] if steps[-1:] == [PLAIN_ANSWER] and self.judge.failures else steps
        return (*steps, *(self.replies[exchange].step for exchange in self.played_aside[:1]))

    @property
    def may_end_early(self) -> bool:
        """Whether something outside the loop's conversation gave it a reason to stop: Ctrl-C, or a side request."""
        aside = (self.replies[exchange].step for exchange in self.played_aside)
        return self.interrupted_after is not None or any(step.is_fault or step.is_empty_answer for step in aside)

    @property
    def exchanges(self) -> list[Exchange]:
        return self.judge.transcript.exchanges

    @property
    def requests(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if exchange.endpoint == MESSAGES]

    @property
    def declared_tools(self) -> dict[str, Json]:
        return {name: tool for each in self.requests for name, tool in client_tools(each.tools).items()}

    @property
    def conversation(self) -> list[Exchange]:
        """The loop's own requests. Where no step was played, those that declare its tools stand for them."""
        own = [each for each in self.requests if each not in self.summaries]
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

    def obstacle_among(self, requests: list[Exchange]) -> str:
        """Why none of the requests of another run could take the first step."""
        # What follows a forced call was not seen.
        if any(exchange.params.forces_tool or self._next_step(exchange) for exchange in requests):
            return ""
        return self.obstacle

    def _left(self) -> Exchange | None:
        """The first response that waits for a request which never came. A summary may take the place of any."""
        echoed = {exchange.echoed for exchange in self.exchanges}
        last = self.conversation[-1].number if self.played else 0
        summarised = max((each.number for each in self.summaries if each.number < last), default=0)
        steps = {each: self.replies[each].step for each in self.played if each.number > summarised}
        waiting = (each for each, step in steps.items() if step.waits and not step.is_fault)
        return None if self.may_end_early else next((each for each in waiting if each not in echoed), None)

    @property
    def _opening(self) -> Exchange | None:
        return next((each for each in self.replies if Choices(each, self.allowed).is_the_loop), None)

    def _reply_to(self, exchange: Exchange) -> Reply | None:
        opening = self._opening
        if opening and asks_for_summary(exchange, opening):
            self.summaries.append(exchange)
            # A client that asks for these tags looks for them.
            has_tags = any("<summary>" in text for text in (system_text(exchange), *user_texts(exchange)))
            words = f"<summary>{SUMMARY}</summary>" if has_tags else SUMMARY
            return self._side_step(exchange, words) or self._plain_reply(exchange, words)
        if not (opening and forbids_calls(exchange, opening)) and (reply := self._next_step(exchange)):
            return reply
        is_aside = exchange not in self.conversation
        return (self._side_step(exchange, ANSWER) if is_aside else None) or self._plain_reply(exchange, ANSWER)

    def _side_step(self, exchange: Exchange, words: str) -> Reply | None:
        """The scenario's step for this sort of side request, if it has one that has not struck yet."""
        self.purposes.setdefault(purpose := purpose_of(exchange), self.steps_played)
        mark = StepPart(Act.SIDE_REQUEST, list(self.purposes).index(purpose))
        step = next((step.without(mark.kind) for step in self.scenario.steps if mark in step.parts), None)
        if step is None or step.waits or step.count_of(*CLIENT_CALLS):
            return None
        if len(self.played_aside) < (_SIDE_ERRORS if step.end in ERRORS else 1):
            with suppress(NotApplicable):
                reply = Composer(step, Choices(exchange, self.allowed), whole=True, words=words).reply()
                self.played_aside.append(exchange)
                return reply._replace(step=reply.step._replace(parts=(mark, *reply.step.parts)))
        return None

    def _loading_call(self, exchange: Exchange) -> Json | None:
        """A call that has the client declare the tools which it has only named, since inputs need their schemas."""
        declared, names = client_tools(exchange.tools), self.allowed.names
        if exchange.opener in self._loaded or agent_sdk.LOADING_TOOL not in declared:
            return None
        deferred = [name for name in exchange.params.deferred_names(exchange.prefix) if name not in declared]
        # The user's other tools are loaded too, so that a misspelt name gets its hint.
        wanted = [name for name in deferred if name in names or agent_sdk.is_users_tool(name)]
        if not wanted or declared.keys() >= set(names):
            return None
        self._loaded.add(exchange.opener)
        return agent_sdk.loading_call(wanted)

    def _turn_for(self, exchange: Exchange) -> Turn | None:
        if exchange.endpoint != MESSAGES:
            return None
        if loading := self._loading_call(exchange):
            return Turn(answer_for({"content": [loading]}, exchange, f"{self.name}/{exchange.number}"))
        try:
            reply = self._reply_to(exchange)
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
        if reply.step.count_of(Act.INTERRUPT):
            self.call_to_interrupt = next(iter(of_type(answer.content, "tool_use")), None)
        return Turn(answer, faults=[split_stream()] * reply.step.split)

    def respond(self, incoming: Incoming) -> Answer | None:
        exchange, self.call_to_interrupt = incoming.exchange, None
        if incoming.refusal:
            return None
        if warming := cache_warming(exchange):
            return warming
        turn = self._turn_for(exchange)
        return self._faults.answer(turn, incoming, partial(self._own_answer, turn, exchange)) if turn else None

    def _own_answer(self, turn: Turn, exchange: Exchange) -> Answer | None:
        for violation in swapped_results(exchange):
            self.judge.report(tool_results_swapped, violation, exchange)
        return turn.answer

    def _starts_again(self, exchange: Exchange) -> bool:
        """Whether a request that echoes nothing is the loop's own: it follows a summary, or repeats one that failed."""
        if self.summaries and self.summaries[-1] is next(reversed(self.replies)):
            return Choices(exchange, self.allowed).is_the_loop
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
            if step.count_of(Act.SIDE_REQUEST):
                continue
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
        if not (step.waits or step.count_of(*CLIENT_CALLS)) and step.parts and self._answer_tool(choices):
            raise NotApplicable("the client takes its answer through a tool")
        if step is PARALLEL_CALLS:
            others = len(self.allowed.tools) - step.count_of(Act.CALL)
            step = step._replace(parts=step.parts + (StepPart(Act.CALL),) * others)
        reply = Composer(step, choices, whole=not self.scenario.is_generated).reply()
        self._calls_made = choices.calls_made
        return reply

    def _answer_tool(self, choices: Choices) -> Json | None:
        left = (name for name in self.allowed.answer_tools if (choices.exchange.opener, name) not in self._answered)
        names = (name for name in left if name in choices.declared and choices.may_choose(name))
        return next(map(choices.declared.get, names), None)

    def _plain_reply(self, exchange: Exchange, words: str) -> Reply | None:
        choices = Choices(exchange, self.allowed)
        # A loop that forces only its first call is free in its next request, where the scenario can begin.
        if exchange.params.forces_tool and self.scenario.steps and exchange.echoed is None:
            with suppress(NotApplicable):
                return self._reply(ONE_CALL, exchange)
        wants_text = exchange in self.summaries and not exchange.params.forces_tool
        if not wants_text and (tool := self._answer_tool(choices)):
            self._answered.add((exchange.opener, tool["name"]))
            call = choices.call_to(tool)
            return Reply(PLAIN_ANSWER, {"content": [call]}, compact(call["input"]))
        with suppress(NotApplicable):
            return Composer(PLAIN_ANSWER, choices, whole=True, words=words).reply()
        return None

    def finish(self, *, cut_short: bool) -> None:
        if cut_short or self.judge.failures or self.obstacle:
            return
        # An abandoned pause has a rule of its own, even where the user turned it off.
        if (left := self._left()) and left.stop_reason == "tool_use":
            message = "the response stopped on `tool_use`, and the client sent no results"
            self.judge.report(_CALLS_UNANSWERED, Violation(message, "response.stop_reason"), left)
