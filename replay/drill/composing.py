"""A step as the response to one request, holding only what the API could answer to that request."""

from __future__ import annotations

import json
from typing import NamedTuple

from ..cassette import faults
from ..cassette.model import Fault
from ..cassette.scripted import scripted_id
from ..protocol import tokens
from ..protocol.assemble import parse_partial
from ..protocol.blocks import is_server_result, text_of
from ..protocol.traffic import Answer
from ..protocol.values import Json, compact
from ..responders.example_input import AWKWARD_TEXT, example_input
from .allowed import Choices, NotApplicable
from .steps import (
    BROKEN_STREAMS,
    CLIENT_CALLS,
    DIRECT_CALLS,
    EARLY_STOPS,
    FINISHED_CALLS,
    TEXTS,
    THOUGHTS,
    Act,
    End,
    Step,
    StepPart,
)

ANSWER = "This is the drill's scripted answer."
SUMMARY = "The user asked a question, and tools were called."
_AWKWARD_ANSWER = f"{ANSWER} It ends with Zoë, 東京 and 🏗️."
_TEXTS = {
    Act.TEXT: "I'll look that up.",
    Act.BLANK_TEXT: "\n\n",
    Act.AWKWARD_TEXT: AWKWARD_TEXT,
    Act.LONG_TEXT: "There is more to say about this. " * 50,
    Act.CITED_TEXT: "A page says so.",
}
_STOP_REASONS = {
    End.PAUSE: "pause_turn",
    End.STOP_SEQUENCE: "stop_sequence",
    End.COMPACTION: "compaction",
    End.MAX_TOKENS: "max_tokens",
    End.REFUSAL: "refusal",
    End.CONTEXT_WINDOW: "model_context_window_exceeded",
    End.SCHEMA_FAILED: "schema_enforcement_failed",
    End.SERVER_TIMEOUT: "server_timeout",
}
_ERRORS = {
    End.OVERLOADED: faults.overloaded(),
    End.RATE_LIMITED: faults.rate_limited(),
    End.SERVER_ERROR: faults.server_error(),
    End.DROPPED: faults.dropped_connection(),
    End.RETRY_AFTER: faults.rate_limited(retry_after=1),
    End.THREAD_LOST: faults.thread_lost(),
    End.THREAD_UNSUPPORTED: faults.thread_unsupported(),
    End.CONTAINER_EXPIRED: faults.container_expired(),
}
_FOUND = {"type": "web_search_tool_result"}
_CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com/",
    "title": "A scripted result",
    "cited_text": "So it is.",
    "encrypted_index": scripted_id("Eo", "page"),
}
_TOKENS_OF_A_CALL = 50
_USUAL_WINDOW = 200_000
_STRIKE_MID_BLOCK = (End.MAX_TOKENS, End.CONTEXT_WINDOW, *BROKEN_STREAMS)


def _result_of(tool: str) -> Json:
    """A server tool's result, whose other fields are filled in when the response is completed."""
    return {"type": f"{tool}_tool_result"}


class Reply(NamedTuple):
    # What is left of the step that was asked for.
    step: Step
    # A scripted response, or a fault.
    response: Json | Fault
    # What the user should get to see, if this is the model's last word.
    answer: str = ""


class Composer:
    """Makes a step into the response to one request, with `words` as the model's answer.

    With `whole`, a part that does not fit raises `NotApplicable`; otherwise it is left out, as text always is.
    """

    def __init__(self, step: Step, choices: Choices, *, whole: bool, words: str = ANSWER) -> None:
        self.wanted, self.choices, self.whole, self.words = step, choices, whole, words
        self.exchange = choices.exchange
        self.step = step._replace(parts=())
        self.blocks: list[Json] = []
        # A response that says what the model found, or would have if nothing had cut it short.
        self.is_answer = not step.waits and not step.count_of(*CLIENT_CALLS)

    def reply(self) -> Reply:
        self._check_end()
        if self.step.end is End.TOO_LONG:
            message = f"prompt is too long: {self._window + 1000} tokens > {self._window} maximum"
            return Reply(Step(end=End.TOO_LONG), faults.error(400, message))
        if self.step.end in _ERRORS:
            return Reply(Step(end=self.step.end), _ERRORS[self.step.end])
        for part in self.wanted.parts:
            self._add_if_it_fits(part)
        while self._ends_in_a_lead_in:
            self.step, self.blocks = self.step._replace(parts=self.step.parts[:-1]), self.blocks[:-1]
        if self.choices.params.forces_tool and not self.step.count_of(*CLIENT_CALLS, Act.OPEN_CALL):
            raise NotApplicable("`tool_choice` forces a call")
        if self.step.waits != self.wanted.waits or (self.step.end in BROKEN_STREAMS and not self.blocks):
            raise NotApplicable("the request allows none of the calls")
        if self.step.is_empty_answer and self.exchange.conversation.open_server_calls:
            raise NotApplicable("a server call is open, so its result has to come")
        answer = self._write_answer() if self.is_answer else ""
        if self.step.is_answer and self.blocks and self.choices.output_schema and not answer:
            raise NotApplicable("the output format asks for text")
        return self._ended(answer)

    @property
    def _ends_in_a_lead_in(self) -> bool:
        """Whether the last part is text or thinking that led up to a part which did not fit."""
        step = self.step
        if step.end in (*EARLY_STOPS, *BROKEN_STREAMS) or len(step.parts) == step.count_of(*THOUGHTS):
            return False
        last = step.parts[-1].kind
        has_calls = bool(step.count_of(*CLIENT_CALLS, Act.OPEN_CALL))
        return last in (*THOUGHTS, Act.BLANK_TEXT) or (last in TEXTS and has_calls)

    @property
    def _window(self) -> int:
        return self.choices.params.model.context_window or _USUAL_WINDOW

    def _check_end(self) -> None:
        if self.step.split:
            try:
                self.choices.require_stream()
            except NotApplicable:
                if self.whole:
                    raise
                self.step = self.step._replace(split=False)
        end, exchange = self.step.end, self.exchange
        self.choices.require_end(end)
        needs = {
            End.PAUSE: exchange.conversation.open_server_calls and not self.wanted.count_of(*CLIENT_CALLS),
            End.THREAD_LOST: exchange.continues_thread,
            End.TOO_LONG: exchange.echoed,
            End.CONTAINER_EXPIRED: exchange.params.container_id,
            End.COMPACTION: not exchange.conversation.open_server_calls and not self.wanted.parts,
            End.STOP_SEQUENCE: not self.wanted.count_of(*CLIENT_CALLS),
        }
        if not needs.get(end, True):
            raise NotApplicable(f"`{end}` cannot follow this request")

    def _add_if_it_fits(self, part: StepPart) -> None:
        try:
            self._check_place(part.kind)
            part, blocks = self._blocks_for(part)
            self._check_room(part.kind, blocks)
        except NotApplicable:
            if self.whole and part.kind not in TEXTS:
                raise
        else:
            self.step = self.step._replace(parts=(*self.step.parts, part))
            self.blocks += blocks

    def _check_room(self, kind: Act, blocks: list[Json]) -> None:
        """The least that a response can hold always fits, or a small `max_tokens` would leave nothing to play."""
        params = self.choices.params
        is_first_call = kind in (Act.CALL, Act.SCRIPT_CALL) and not self.step.count_of(*CLIENT_CALLS)
        if self.whole or is_first_call or (kind is Act.TEXT and not self.blocks):
            return
        content = [{"type": "tool_use"} | block for block in (*self.blocks, *blocks)]
        needed = tokens.output_tokens(content, params.model_id)
        if kind not in CLIENT_CALLS and self.wanted.count_of(*CLIENT_CALLS):
            needed += _TOKENS_OF_A_CALL
        if needed > params.data.get("max_tokens", needed):
            raise NotApplicable("`max_tokens` leaves no room")

    def _check_place(self, kind: Act) -> None:
        """Whether this kind of part can follow those before it."""
        so_far, wanted = self.step.count_of, self.wanted
        calls = so_far(*CLIENT_CALLS, Act.OPEN_CALL)
        if calls and kind in (*DIRECT_CALLS, Act.OPEN_CALL):
            self.choices.require_parallel()
        open_names = [call.name for call in self.exchange.conversation.open_server_calls]
        script_runs = so_far(Act.SCRIPT_CALL) or (wanted.count_of(Act.SCRIPT_CALL) and "code_execution" in open_names)
        is_last_word = calls == wanted.count_of(*CLIENT_CALLS, Act.OPEN_CALL)
        if kind is Act.SCRIPT_CALL:
            fits = wanted.end is End.USUAL and calls == so_far(Act.SCRIPT_CALL)
        elif script_runs:
            fits = False
        elif kind in THOUGHTS:
            self.choices.require_thinking(opens_turn=self._opens_turn and so_far(*THOUGHTS) == len(self.step.parts))
            fits = not (calls and is_last_word)
        elif kind is Act.OPEN_CALL:
            fits = wanted.end is End.USUAL
        elif kind in (Act.HIGH_USAGE, Act.INTERRUPT):
            fits = wanted.end is End.USUAL and bool(calls) and is_last_word
        elif kind in FINISHED_CALLS:
            fits = not calls and not self.choices.params.forces_tool
        elif kind is Act.CITED_TEXT:
            fits = not calls and _FOUND in self.blocks and not self.choices.is_constrained
        elif kind is Act.BLANK_TEXT:
            fits = not is_last_word and not self.choices.is_constrained
        elif kind in TEXTS:
            fits = not (calls and is_last_word) and (self.is_answer or not self.choices.is_constrained)
        else:
            fits = True
        # The API joins neighbouring texts, unless a citation parts them.
        neighbours = {kind, self.step.parts[-1].kind} if self.step.parts else {Act.CALL}
        if not fits or (neighbours <= set(TEXTS) and Act.CITED_TEXT not in neighbours):
            raise NotApplicable(f"`{kind}` cannot come here")

    @property
    def _opens_turn(self) -> bool:
        last = self.exchange.prefix.message
        return last.role != "assistant" and not any(block.get("type") == "tool_result" for block in last.blocks)

    def _blocks_for(self, part: StepPart) -> tuple[StepPart, list[Json]]:
        """The part with the tool that it came to, and its blocks."""
        kind, choices = part.kind, self.choices
        if kind in CLIENT_CALLS:
            number, call = choices.call(kind, part.tool)
            return StepPart(kind, number), [call]
        if kind in (Act.HIGH_USAGE, Act.INTERRUPT):
            return StepPart(kind), []
        if kind in THOUGHTS:
            return StepPart(kind), [choices.thinking(redacted=kind is Act.REDACTED)]
        if kind in TEXTS:
            block: Json = {"type": "text", "text": _TEXTS[kind]}
            return StepPart(kind), [block | {"citations": [_CITATION]} if kind is Act.CITED_TEXT else block]
        number, call = choices.server_call(part.tool)
        if kind is Act.OPEN_CALL:
            return StepPart(kind, number), [call]
        result = _result_of(call["name"])
        if kind is Act.SERVER_FAILURE:
            result["content"] = {"type": f"{result['type']}_error", "error_code": "unavailable"}
        return StepPart(kind, number), [call, result]

    def _write_answer(self) -> str:
        """The answer is shared out among the text blocks that follow the last server result."""
        choices = self.choices
        results = [index for index, block in enumerate(self.blocks) if is_server_result(block)]
        texts = [block for block in self.blocks[max(results, default=0) :] if block.get("type") == "text"]
        if not texts:
            return ""
        answer = choices.allowed.answer or (
            compact(example_input(choices.output_schema)) if choices.output_schema else ""
        )
        if answer:
            # Whoever parses it may well read one block.
            self.blocks = [block for block in self.blocks if block.get("type") != "text"] + [{"text": answer}]
            kept = tuple(part for part in self.step.parts if part.kind not in TEXTS)
            self.step = self.step._replace(parts=(*kept, StepPart(Act.TEXT)))
            return answer
        words = (_AWKWARD_ANSWER if self.step.count_of(Act.AWKWARD_TEXT) else self.words).split(" ")
        ends = [len(words) * number // len(texts) for number in range(len(texts) + 1)]
        for block, start, end in zip(texts, ends, ends[1:], strict=False):
            block["text"] = " ".join(words[start:end]) + " " * (end < len(words))
        return text_of(texts)

    def _ended(self, answer: str) -> Reply:
        end = self.step.end
        open_calls = self.exchange.conversation.open_server_calls
        # Left to be filled in, they would take the results of this response's own calls.
        if self.step.count_of(*FINISHED_CALLS):
            self.blocks[:0], open_calls = [_result_of(call.name) for call in open_calls], []
        draft: Json = {"content": self.blocks}
        if end in _STOP_REASONS or end in BROKEN_STREAMS:
            draft["stop_reason"] = _STOP_REASONS.get(end)
        if self.step.count_of(Act.HIGH_USAGE):
            draft["usage"] = {"input_tokens": self._window * 9 // 10, "output_tokens": 100}
        if end is End.STOP_SEQUENCE:
            draft["stop_sequence"] = self.choices.params.data["stop_sequences"][0]
        if end is End.COMPACTION:
            self.blocks.append({"type": "compaction", "content": SUMMARY})
        if not self.step.is_fault:
            return Reply(self.step, draft, answer)
        stream = self._cut_last_block(len(open_calls)) if end in _STRIKE_MID_BLOCK and self.blocks else {}
        if end in BROKEN_STREAMS:
            stream["end"] = "cut" if end is End.CUT_STREAM else Answer.error(529, "Overloaded").body
        return Reply(self.step._replace(split=False), Fault("response", response=draft, stream=stream or None), answer)

    def _cut_last_block(self, results_to_come: int) -> Json:
        """Cuts the last block short, and gives what the stream then holds that the message cannot."""
        last = self.blocks[-1]
        if "text" in last:
            last["text"] = last["text"][: len(last["text"]) * 2 // 3].rstrip()
        if self.step.parts[-1].kind not in CLIENT_CALLS:
            return {}
        # Only the closing brace is lost, so that the call looks fit to run.
        partial = json.dumps(last["input"], ensure_ascii=False)[:-1]
        self.blocks[-1] = last | {"input": parse_partial(partial)}
        return {"partial_json": {str(results_to_come + len(self.blocks) - 1): partial}}
