"""What the model does in a drill, as plain data that can be generated, shrunk and told in words.

A step is one response: its parts in order, and how it ends. A sequence is the steps of one conversation.
"""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from ..words import TextEnum


class Act(TextEnum):
    """What the model does in one part of a response. Simpler kinds come first."""

    CALL = "call"
    TEXT = "text"
    THINKING = "thinking"
    REDACTED = "redacted-thinking"
    BLANK_TEXT = "blank-text"
    AWKWARD_TEXT = "awkward-text"
    LONG_TEXT = "long-text"
    REPEATED_CALL = "repeated-call"
    EMPTY_INPUT = "empty-input"
    AWKWARD_INPUT = "awkward-input"
    LARGE_INPUT = "large-input"
    UNKNOWN_TOOL = "unknown-tool"
    INVALID_INPUT = "invalid-input"
    SERVER_CALL = "server-call"
    SERVER_FAILURE = "server-failure"
    CITED_TEXT = "cited-text"
    OPEN_CALL = "open-server-call"
    SCRIPT_CALL = "script-call"
    # No block: `usage` says that the context window is nearly full, as it would late in a long conversation.
    HIGH_USAGE = "high-usage"
    # No block: Ctrl-C comes while the tool of this response's call runs.
    INTERRUPT = "interrupt"
    # No block: the step answers a side request, such as one for a summary, whenever that comes.
    SIDE_REQUEST = "side-request"


class End(TextEnum):
    """How a response ends, or what comes in its place. Simpler ones come first."""

    # `tool_use`, `pause_turn` or `end_turn`, as the parts decide.
    USUAL = "usual"
    PAUSE = "pause"
    STOP_SEQUENCE = "stop-sequence"
    COMPACTION = "compaction"
    MAX_TOKENS = "max-tokens"
    REFUSAL = "refusal"
    CONTEXT_WINDOW = "context-window"
    SCHEMA_FAILED = "schema-failed"
    SERVER_TIMEOUT = "server-timeout"
    CUT_STREAM = "cut-stream"
    STREAM_ERROR = "stream-error"
    OVERLOADED = "overloaded"
    RATE_LIMITED = "rate-limited"
    SERVER_ERROR = "server-error"
    DROPPED = "dropped-connection"
    RETRY_AFTER = "retry-after"
    TOO_LONG = "prompt-too-long"
    THREAD_LOST = "thread-lost"
    THREAD_UNSUPPORTED = "thread-unsupported"
    CONTAINER_EXPIRED = "container-expired"


TEXTS = (Act.TEXT, Act.BLANK_TEXT, Act.AWKWARD_TEXT, Act.LONG_TEXT, Act.CITED_TEXT)
THOUGHTS = (Act.THINKING, Act.REDACTED)
ODD_INPUTS = (Act.EMPTY_INPUT, Act.AWKWARD_INPUT, Act.LARGE_INPUT)
WRONG_CALLS = (Act.UNKNOWN_TOOL, Act.INVALID_INPUT)
DIRECT_CALLS = (Act.CALL, Act.REPEATED_CALL, *ODD_INPUTS, *WRONG_CALLS)
CLIENT_CALLS = (*DIRECT_CALLS, Act.SCRIPT_CALL)
FINISHED_CALLS = (Act.SERVER_CALL, Act.SERVER_FAILURE)

# The generator leaves these out. Exploring tries them after its sequences.
PROBED = (Act.INTERRUPT, Act.SIDE_REQUEST)

# The response arrives, but is unfinished or must not be used.
EARLY_STOPS = (End.MAX_TOKENS, End.REFUSAL, End.CONTEXT_WINDOW, End.SCHEMA_FAILED, End.SERVER_TIMEOUT)
BROKEN_STREAMS = (End.CUT_STREAM, End.STREAM_ERROR)
# No response arrives.
ERRORS = tuple(End)[tuple(End).index(End.OVERLOADED) :]


class StepPart(NamedTuple):
    kind: Act
    # Counts round the tools that could be called. With `None`, the named tools take turns.
    # For a side request, it counts the sorts of side request in the order in which they come.
    tool: int | None = None


class Step(NamedTuple):
    parts: tuple[StepPart, ...] = ()
    end: End = End.USUAL
    # The stream's bytes arrive in chunks that end anywhere.
    split: bool = False

    def count_of(self, *kinds: Act) -> int:
        return sum(part.kind in kinds for part in self.parts)

    def without(self, kind: Act) -> Step:
        return self._replace(parts=tuple(part for part in self.parts if part.kind is not kind))

    @property
    def waits(self) -> bool:
        """Whether the model expects to hear from the client again."""
        is_open = self.end is End.USUAL and bool(self.count_of(*CLIENT_CALLS, Act.OPEN_CALL))
        return is_open or self.end in (End.PAUSE, End.COMPACTION)

    @property
    def is_fault(self) -> bool:
        """Whether giving up, or starting again, is a fair answer to this step."""
        is_unusable = self.end in (*EARLY_STOPS, *BROKEN_STREAMS, *ERRORS)
        return is_unusable or bool(self.count_of(*WRONG_CALLS, Act.HIGH_USAGE))

    @property
    def is_about_room(self) -> bool:
        """Whether the step tells the loop that its history is too long."""
        return self.end in (End.TOO_LONG, End.COMPACTION, End.CONTEXT_WINDOW) or bool(self.count_of(Act.HIGH_USAGE))

    @property
    def is_answer(self) -> bool:
        return not (self.waits or self.is_fault)

    @property
    def is_empty_answer(self) -> bool:
        """Whether the turn ends with nothing to show to the user."""
        return self.is_answer and not self.count_of(*TEXTS)

    @property
    def repeats_a_tool(self) -> bool:
        tools = [p.tool for p in self.parts if p.kind in CLIENT_CALLS and p.kind is not Act.UNKNOWN_TOOL]
        named = [tool for tool in tools if tool is not None]
        return len(set(named)) < len(named)


Steps = tuple[Step, ...]


def step(*kinds: Act, end: End = End.USUAL, split: bool = False) -> Step:
    return Step(tuple(map(StepPart, kinds)), end, split)


ONE_CALL = step(Act.CALL)
PLAIN_ANSWER = step(Act.TEXT)

SPLIT = "split-stream"
LONG = "long-conversation"
ENDLESS = "endless-calls"
# One more than the highest limit that loops commonly have.
ENDLESS_ROUNDS = 101
_COMBINED = ("parallel-calls", "many-calls", "same-tool-twice", "mixed-turn", "answer", "empty-answer")
BEHAVIOURS = tuple(map(str, (*Act, *_COMBINED, LONG, ENDLESS, *tuple(End)[1:], SPLIT)))


def behaviours_of(step: Step) -> list[str]:
    """The names under which a step is counted."""
    calls = step.count_of(*CLIENT_CALLS)
    derived = {
        "parallel-calls": calls > 1,
        "many-calls": calls > 4,
        "same-tool-twice": step.repeats_a_tool,
        "mixed-turn": calls and step.count_of(Act.OPEN_CALL),
        End.PAUSE: step.waits and not calls and step.count_of(Act.OPEN_CALL),
        "answer": step.is_answer and not step.is_empty_answer,
        "empty-answer": step.is_empty_answer,
        step.end: step.end is not End.USUAL,
        SPLIT: step.split,
    }
    names = [*(part.kind for part in step.parts), *(name for name, holds in derived.items() if holds)]
    return list(dict.fromkeys(map(str, names)))


def _counted_runs(names: list[str], joint: str) -> str:
    runs = ((name, len(list(run))) for name, run in groupby(names))
    return joint.join(name if count == 1 else f"{count}x-{name}" for name, count in runs)


def _step_name(step: Step) -> str:
    names = [str(part.kind) for part in step.parts] + [str(step.end)] * (step.end is not End.USUAL)
    name = _counted_runs((names or ["empty-answer"]) + [SPLIT] * step.split, "+")
    return f"({name})" if "+" in name or name[0].isdigit() else name


def name_of(steps: Steps) -> str:
    """A name such as `2x-call, (thinking+call), overloaded`. With no tool in it, it is the same for every seed."""
    return _counted_runs([_step_name(each) for each in steps], ", ") or "answer"
