"""The scenarios. Each is a few steps, and a step gives one response; after the last, the model just answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..cassette.model import Fault
from ..errors import ReplayError, did_you_mean
from ..protocol.values import Json
from ..responders import faults
from .choices import Choices, NotApplicable

Content = list[str | Json]
# A step gives a dict where its response needs more than content.
Step = Callable[[Choices], Content | Json | Fault]

_PARALLEL_CALLS = 3


class Scenario(NamedTuple):
    name: str
    description: str
    steps: tuple[Step, ...] = ()


def _call(choices: Choices) -> Content:
    return [choices.call()]


def _call_after_text(choices: Choices) -> Content:
    return [*choices.remark("I'll look that up."), choices.call()]


def _parallel_calls(choices: Choices) -> Content:
    choices.require_parallel()
    count = max(_PARALLEL_CALLS, len(choices.named_tools()))
    return [*choices.remark("I'll look these up together."), *(choices.call() for _ in range(count))]


def _thinking(choices: Choices) -> Content:
    return [choices.thinking(), choices.call()]


def _unknown_tool(choices: Choices) -> Fault:
    choices.named_tools()
    name = "no_such_tool"
    while choices.params.tool_named(name):
        name += "_either"
    choices.require_choice(name)
    return faults.unknown_tool(name)


def _pause(choices: Choices) -> Content:
    return [*choices.remark("I'm still working on it."), choices.server_call()]


def _pause_after_result(choices: Choices) -> Json:
    """The result of the open call is filled in."""
    return {"content": choices.remark("That gave me a lead."), "stop_reason": "pause_turn"}


def _mixed_turn(choices: Choices) -> Content:
    choices.require_parallel()
    return [choices.server_call(), choices.call()]


def _programmatic_call(choices: Choices) -> Content:
    return [choices.programmatic_call()]


def _programmatic_calls(choices: Choices) -> Content:
    return [choices.programmatic_call(), choices.programmatic_call()]


def _in_a_call(fault: Callable[[str, Json], Fault], choices: Choices) -> Fault:
    """Left to itself, a fault would take the first declared tool, which may not be a named one."""
    call = choices.call()
    return fault(call["name"], call["input"])


def _cut_stream(choices: Choices) -> Fault:
    if not choices.params.stream:
        raise NotApplicable("the request does not stream")
    return _in_a_call(faults.cut_stream, choices)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("one-call", "Text, then one call", (_call_after_text,)),
        Scenario("parallel-calls", "Three or more calls in one response", (_parallel_calls,)),
        Scenario("several-rounds", "Three rounds of one call", (_call, _call_after_text, _call)),
        Scenario("thinking", "A signed thinking block before a call", (_thinking,)),
        Scenario("unknown-tool", "A call to a tool that is not declared", (_unknown_tool,)),
        Scenario("pause", "A server tool stops on `pause_turn`", (_pause,)),
        Scenario("pause-twice", "The resumed turn pauses again", (_pause, _pause)),
        Scenario("pause-after-result", "A pause leaves no server call open", (_pause, _pause_after_result)),
        Scenario("mixed-turn", "A server call is left open beside a client call", (_mixed_turn,)),
        Scenario("programmatic", "A script makes one call, then two", (_programmatic_call, _programmatic_calls)),
        Scenario(
            "truncated-call",
            "`max_tokens` strikes inside a call",
            (lambda choices: _in_a_call(faults.max_tokens_mid_call, choices),),
        ),
        Scenario("refusal", "A refusal follows a call", (lambda choices: _in_a_call(faults.refusal, choices),)),
        Scenario("overloaded", "A call's result is answered with a 529", (_call, lambda _: faults.overloaded())),
        Scenario("cut-stream", "The stream ends inside a call", (_cut_stream,)),
    )
}
# Shows what a command declares, before any of its tools is called.
FIRST_LOOK = Scenario("first-look", "An answer with no call")


def scenarios_named(names: Iterable[str]) -> list[Scenario]:
    """All of them, if none is named."""
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in SCENARIOS:
            hint = did_you_mean(str(name), SCENARIOS) or f"; there are {', '.join(SCENARIOS)}"
            raise ReplayError(f"there is no scenario `{name}`{hint}")
    return [SCENARIOS[name] for name in chosen or SCENARIOS]
