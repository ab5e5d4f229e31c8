"""The fixed scenarios. Each is a few steps; after the last, the model just answers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import ReplayError, did_you_mean
from .steps import ENDLESS_ROUNDS, ONE_CALL, Act, End, Steps, step


class Scenario(NamedTuple):
    name: str
    description: str = ""
    steps: Steps = ()
    # A generated one leaves out what a request does not allow, where a fixed one does not apply.
    is_generated: bool = False

    @property
    def interrupts(self) -> bool:
        return any(each.count_of(Act.INTERRUPT) for each in self.steps)


_CALL, _TEXT, _THINKING = Act.CALL, Act.TEXT, Act.THINKING
_PAUSE = step(_TEXT, Act.OPEN_CALL)
PARALLEL_CALLS = step(_TEXT, _CALL, _CALL, _CALL)

_STEPS: dict[str, tuple[str, Steps]] = {
    "one-call": ("Text, then one call", (step(_TEXT, _CALL),)),
    "parallel-calls": ("Three or more calls in one response", (PARALLEL_CALLS,)),
    "several-rounds": ("Three rounds of one call", (ONE_CALL, step(_TEXT, _CALL), ONE_CALL)),
    "thinking": ("A signed thinking block before a call", (step(_THINKING, _CALL),)),
    "thinking-every-round": ("Three rounds that each start with thinking", (step(_THINKING, _CALL),) * 3),
    "thinking-answer": ("The final answer starts with a thinking block", (step(_THINKING, _TEXT),)),
    "empty-answer": ("After a call, `end_turn` comes with no content", (ONE_CALL, step())),
    "unknown-tool": ("A call to a tool that is not declared", (step(Act.UNKNOWN_TOOL),)),
    "pause": ("A server tool stops on `pause_turn`", (_PAUSE,)),
    "pause-twice": ("The resumed turn pauses again", (_PAUSE, _PAUSE)),
    "pause-after-result": ("A pause leaves no server call open", (_PAUSE, step(_TEXT, end=End.PAUSE))),
    "mixed-turn": ("A server call is left open beside a client call", (step(Act.OPEN_CALL, _CALL),)),
    "programmatic": (
        "A script makes one call, then two",
        (step(Act.SCRIPT_CALL), step(Act.SCRIPT_CALL, Act.SCRIPT_CALL)),
    ),
    "truncated-call": ("`max_tokens` strikes inside a call", (step(_CALL, end=End.MAX_TOKENS),)),
    "refusal": ("A refusal follows a call", (step(_CALL, end=End.REFUSAL),)),
    "overloaded": ("A call's result is answered with a 529", (ONE_CALL, step(end=End.OVERLOADED))),
    "retry-after": ("A 429 asks the client to wait a second", (ONE_CALL, step(end=End.RETRY_AFTER))),
    "cut-stream": ("The stream ends inside a call", (step(_CALL, end=End.CUT_STREAM),)),
    "stream-error": ("An `error` event comes in the middle of the answer", (step(_TEXT, end=End.STREAM_ERROR),)),
    "split-stream": (
        "Network chunks end inside events and characters",
        (step(Act.AWKWARD_TEXT, _CALL, split=True), step(Act.AWKWARD_TEXT, split=True)),
    ),
}
SCENARIOS = {name: Scenario(name, *rest) for name, rest in _STEPS.items()}
# Shows what a command declares, before any of its tools is called.
FIRST_LOOK = Scenario("first-look", "An answer with no call")

# Exploring plays these after its sequences.
ENDLESS_CALLS = (ONE_CALL,) * ENDLESS_ROUNDS
INTERRUPTED_CALL = (step(_CALL, Act.INTERRUPT), ONE_CALL)
# The likeliest come first.
SIDE_RESPONSES = (
    step(_THINKING, _TEXT),
    step(_THINKING, end=End.MAX_TOKENS),
    step(_TEXT, end=End.MAX_TOKENS),
    step(),
    step(end=End.REFUSAL),
    step(_TEXT, end=End.STREAM_ERROR),
    step(end=End.OVERLOADED),
)


def scenarios_named(names: Iterable[str]) -> list[Scenario]:
    """The scenarios with these names, or all of them if none is named."""
    chosen = list(dict.fromkeys(names))
    for name in chosen:
        if name not in SCENARIOS:
            hint = did_you_mean(str(name), SCENARIOS) or f"; there are {', '.join(SCENARIOS)}"
            raise ReplayError(f"there is no scenario `{name}`{hint}")
    return [SCENARIOS[name] for name in chosen or SCENARIOS]
