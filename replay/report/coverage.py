"""What a suite never tried: tools that no test called or made fail, and stop reasons and errors that none met."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..fake.core import Fake
from ..protocol.blocks import of_type, type_of
from ..protocol.exchange import Exchange
from ..protocol.params import Params
from ..protocol.tools import is_run_by_client
from ..protocol.traffic import MESSAGES, Answer
from ..protocol.values import Json, as_dict, as_list, as_text
from ..protocol.views import Request
from ..responders.example_input import example_input
from ..words import counted, printable

# What a test met: its kind and its name. A declared tool also has the script of a call to it.
Fact = tuple[str, ...]

_CLIENT_TOOL, _SERVER_TOOL, _USES = "client tool", "server tool", "uses"
_CALLED, _FAILED, _PARALLEL = "called", "failed", "called in parallel"
_STOP, _ERROR = "stop reason", "API error"
# The server's code execution tool is declared under one name, and called under three.
_DECLARED_AS = {"bash_code_execution": "code_execution", "text_editor_code_execution": "code_execution"}


class Gap(NamedTuple):
    """Something that no test met, with the line of script and the drill scenario, if any, that would cover it."""

    what: str
    script: str
    scenario: str = ""


def _fault(call: str) -> str:
    return f"messages_api.fault(replay.{call})"


def _stop(reason: str) -> str:
    return f'messages_api.reply("Some text", stop_reason="{reason}")'


# For each: what the requests must use for it to happen at all, its line of script, and its scenario.
_TO_MEET = {
    (_STOP, "end_turn"): ("", 'messages_api.reply("Done.")', "one-call"),
    (_STOP, "max_tokens"): ("", _stop("max_tokens"), "truncated-call"),
    (_STOP, "refusal"): ("", _fault("refusal()"), "refusal"),
    (_STOP, "model_context_window_exceeded"): ("", _stop("model_context_window_exceeded"), ""),
    (_STOP, "stop_sequence"): ("stop_sequences", _stop("stop_sequence"), ""),
    (_STOP, "pause_turn"): (_SERVER_TOOL, "messages_api.pause()", "pause"),
    (_ERROR, "400"): ("", _fault('error(400, "prompt is too long")'), ""),
    (_ERROR, "401"): ("", _fault("error(401)"), ""),
    (_ERROR, "429"): ("", _fault("rate_limited()"), "retry-after"),
    (_ERROR, "500"): ("", _fault("server_error()"), ""),
    (_ERROR, "529"): ("", _fault("overloaded()"), "overloaded"),
    (_ERROR, "closed connection"): ("", _fault("dropped_connection()"), ""),
    (_ERROR, "error event in a stream"): ("stream", _fault("stream_error()"), "stream-error"),
    (_ERROR, "stream cut short"): ("stream", _fault("cut_stream()"), "cut-stream"),
}


def _declared(tools: Iterable[Json]) -> Iterator[Fact]:
    for tool in tools:
        if not (name := as_text(tool.get("name"))):
            continue
        if is_run_by_client(tool):
            arguments = example_input(as_dict(tool.get("input_schema")))
            from_code = ", from_code=True" * ("direct" not in (as_list(tool.get("allowed_callers")) or ["direct"]))
            yield _CLIENT_TOOL, name, f"replay.call({name!r}, {arguments!r}{from_code})"
        else:
            yield _SERVER_TOOL, name, f"replay.server_call({name!r})"
            yield _USES, _SERVER_TOOL


def _error_in(answer: Answer) -> str:
    if answer.was_interrupted:
        return "error event in a stream" if isinstance(answer.stream["end"], dict) else "stream cut short"
    return "" if answer.status == 200 else str(answer.status or "closed connection")


def _met_in(exchange: Exchange, answer: Answer) -> Iterator[Fact]:
    yield from ((_FAILED, result.name) for result in Request(exchange).tool_results if result.is_error)
    if error := _error_in(answer):
        yield _ERROR, error
        return
    yield _STOP, answer.stop_reason
    # A call in a response that was cut off or refused must not be run.
    calls = of_type(answer.content, "tool_use") if answer.is_waiting else []
    for call in calls + of_type(answer.content, "server_tool_use"):
        name = as_text(call.get("name"))
        yield _CALLED, _DECLARED_AS.get(name, name)
        yield from [(_PARALLEL, name)] * (len(calls) > 1 and type_of(call) == "tool_use")


def facts_of(fake: Fake) -> set[Fact]:
    """What one run declared and met, with its secrets masked."""
    facts: set[Fact] = set()
    seen: set[tuple[Params, object]] = set()
    for exchange in fake.exchanges:
        params, answer = exchange.params, exchange.answer
        if exchange.endpoint != MESSAGES or answer is None or answer.is_own:
            continue
        facts.update(_met_in(exchange, answer))
        # A request that was refused may hold anything.
        if answer.status != 400 and (setup := (params, exchange.prefix.last_tool_change)) not in seen:
            seen.add(setup)
            facts.update(_declared(tool for _, tool in exchange.tools.available))
            facts.update((_USES, key) for key in ("stream", "stop_sequences") if params.data.get(key))
    return {(kind, *(printable(fake.judge.mask(text)) for text in rest)) for kind, *rest in facts}


class Coverage(NamedTuple):
    """What a suite tried and what it did not, in the words that the terminal and the page share."""

    # A row of headings, and a row for each declared tool.
    table: list[list[str]]
    met: list[str]
    gaps: list[Gap]

    @classmethod
    def of(cls, tests: Counter[Fact]) -> Coverage:
        """`tests` counts the tests that met each fact."""
        if not tests:
            return cls([[]], ["No test got an answer from the fake."], [])
        tools = {fact[1]: fact for fact in sorted(tests) if fact[0] in (_CLIENT_TOOL, _SERVER_TOOL)}
        table, gaps, met = [["tool", _CALLED, _FAILED, _PARALLEL]], [], []
        for kind, name, call in tools.values():
            ways = {_CALLED: Gap(f"a call to `{name}`", f'messages_api.reply({call}, "Done.")')}
            # The loop has no part in how the server runs its own tools.
            if kind == _CLIENT_TOOL:
                ways = {
                    _CALLED: Gap(f"a call to `{name}`", f"messages_api.reply({call})", "one-call"),
                    _FAILED: Gap(f"a failure of `{name}`", f"messages_api.tools.fail({name!r})"),
                    _PARALLEL: Gap(f"`{name}` in parallel", f"messages_api.reply([{call}] * 2)", "parallel-calls"),
                }
            counts = {way: counted(tests[way, name], "test") if tests[way, name] else "never" for way in ways}
            table.append([name, *(counts.get(way, "-") for way in table[0][1:])])
            gaps += [gap for way, gap in ways.items() if not tests[way, name]]
        for kind in (_STOP, _ERROR):
            names = sorted(fact[1] for fact in tests if fact[0] == kind and fact[1])
            met.append(f"{kind}s met: {', '.join(names) or 'none'}")
        for (kind, name), (needs, script, scenario) in _TO_MEET.items():
            if not tests[kind, name] and (not needs or tests[_USES, needs]):
                gaps.append(Gap(f"{kind} `{name}`", script, scenario))
        return cls(table, met, gaps)

    def lines(self) -> Iterator[str]:
        """The coverage for a terminal."""
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        for row in self.table if self.table[1:] else ():
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
        yield from [""] * bool(self.table[1:]) + self.met
        yield from ["", "No test met these. Each has the line of script that would cover it:"] * bool(self.gaps)
        for what, script, scenario in self.gaps:
            yield f"  {what}" + f" (or the drill scenario `{scenario}`)" * bool(scenario)
            yield f"      {script}"
