"""Cassettes, tests, files and drills"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from ..protocol.blocks import CALL_TYPES, calling_code_id, of_type, reports_failure, text_of, type_of
from ..protocol.conversation import Block
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.misplaced import Answered, call_text, content_text, misplaced
from ..protocol.params import Params
from ..protocol.tools import Definition, Tools, is_callable_from_code
from ..protocol.traffic import Answer
from ..protocol.validation import input_problem
from ..protocol.values import Json, as_count, as_dict, as_text, from_json
from ..protocol.views import Request
from ..words import counted
from .finding import Level
from .registry import Phase, Violation, raised_rule, rule

# What makes a reply impossible: a key that is the same for any request, the words, and the place in the request.
_Obstacle = tuple[object, str, str]

# Tokens are estimates, and a limit that is only a little lower is no regression.
_FAR_LONGER = 2
_FEWEST_TOKENS_TOO_MANY = 16
# How Python and JavaScript print a value that was never awaited, called or serialised.
STAND_IN = re.compile(
    r"<(?:[\w.<> ]{1,200} at 0x[0-9a-fA-F]+|(?:Task|Future|_GatheringFuture) (?:pending|finished))"
    r"|\[object (?:Promise|Object)\]"
)
# A longer text may be a log or a file that quotes such a value.
_LONGEST_STAND_IN = 200
# The stand-ins that fail any test. A tool that runs code may well print another, such as `<map object at 0x7f00>`.
_NEVER_MEANT = ("coroutine object ", "Task ", "Future ", "_GatheringFuture ", "[object ")


def _is_declared(call: Json, params: Params, tools: Tools) -> bool:
    name = as_text(call.get("name"))
    if type_of(call) == "mcp_tool_use":
        return bool(params.data.get("mcp_servers"))
    if type_of(call) == "server_tool_use" and name.endswith("code_execution"):
        return tools.can_run_code
    # A toolset has no name, and its tools are not listed.
    is_in_toolset = any("name" not in tool and type_of(tool) != "mcp_toolset" for _, tool in tools.available)
    return tools.named(name) is not None or is_in_toolset


def _calls(answer: Answer, params: Params, history: Prefix) -> Iterator[_Obstacle]:
    tools = params.tools_at(history)
    for call in of_type(answer.content, *CALL_TYPES):
        name, key = call.get("name"), call.get("id")
        place, tool = tools.latest[as_text(name)] if tools.named(name) else Definition("tools", {})
        if not (_is_declared(call, params, tools) or name in params.deferred_names(history)):
            yield (key, type_of(call)), f"the reply calls `{name}`, which the request does not declare", place
        elif tool and name in tools.withdrawn:
            yield (key, "removed"), f"the reply calls `{name}`, which a `tool_removal` has withdrawn", place
        elif tool and calling_code_id(call) and not is_callable_from_code(tool):
            yield (key, "caller"), f"the reply calls `{name}` from code, which its `allowed_callers` forbids", place
        schema = as_dict(tool.get("input_schema")) if answer.is_waiting else {}
        if schema and (why := input_problem(call.get("input"), schema)):
            yield (key, "input"), f"the reply calls `{name}` with input that its schema refuses: {why}", place


def _choice(answer: Answer, params: Params) -> Iterator[_Obstacle]:
    if not params.tool_choice:
        return
    choice, calls = params.tool_choice, of_type(answer.content, "tool_use", "server_tool_use")
    chosen = [call.get("name") for call in calls if not calling_code_id(call)]
    own = [call for call in of_type(calls, "tool_use") if not calling_code_id(call)]
    if type_of(choice) == "none" and chosen:
        yield "choice", f"the reply calls `{chosen[0]}`, although `tool_choice` is `none`", "tool_choice"
    elif params.forces_tool and not calls and answer.stop_reason == "end_turn":
        yield "choice", "the reply calls no tool, although `tool_choice` forces a call", "tool_choice"
    elif type_of(choice) == "tool" and chosen and choice.get("name") not in chosen:
        yield "choice", f"the reply calls `{chosen[0]}`, although `tool_choice` names another tool", "tool_choice"
    elif choice.get("disable_parallel_tool_use") and len(own) > 1:
        yield "parallel", f"the reply has {len(own)} calls, although parallel tool use is off", "tool_choice"


def _output(answer: Answer, params: Params) -> Iterator[_Obstacle]:
    tokens, limit = as_count(as_dict(answer.message.get("usage")).get("output_tokens")), params.data.get("max_tokens")
    if isinstance(limit, int) and tokens > max(limit * _FAR_LONGER, limit + _FEWEST_TOKENS_TOO_MANY):
        yield "length", f"the reply has about {tokens:,} tokens, and `max_tokens` is {limit:,}", "max_tokens"
    schema = as_dict(params.output_format.get("schema"))
    if schema and answer.stop_reason == "end_turn" and answer.content:
        try:
            why = input_problem(from_json(text_of(answer.content[-1:])), schema)
        except ValueError:
            why = "it is not JSON"
        if why:
            yield "format", f"the reply does not fit the output format: {why}", "output_config.format"


def _obstacles(answer: Answer, params: Params, history: Prefix) -> list[_Obstacle]:
    return [*_calls(answer, params, history), *_choice(answer, params), *_output(answer, params)]


def _is_same(own: Params | None, sent: Params) -> bool:
    """Whether a turn was written for these very fields, streamed or not."""
    return own is not None and own.data | {"stream": None} == sent.data | {"stream": None}


@rule(
    "reply-impossible",
    Level.HARMFUL,
    Phase.ANSWERED,
    help="if the request was changed on purpose, record the cassette again or change the script; for a reply that is "
    "wrong on purpose, use a fault such as `unknown_tool`",
    evidence="a rule of messages-replay, not of the API",
)
def reply_impossible(exchange: Exchange) -> Iterator[Violation]:
    """The model could not have given the cassette's reply to this request: it calls a tool that is not on offer, or
    with input that the schema refuses, or from code where that is not allowed; it defies `tool_choice` or the output
    format; or it is far longer than `max_tokens`. This is harmful if the turn's own request allowed the reply. In a
    script that gives no request, a `tool_use` of an undeclared tool or with unfit input is harmful, and the rest is
    advice."""
    answer, own = exchange.answer, exchange.turn_params
    if answer is None or answer.fault or not exchange.issued.complete or exchange.is_partial:
        return
    is_recorded = exchange.recorded is not None
    if is_recorded and own is exchange.params:
        return
    found = _obstacles(answer, exchange.params, exchange.prefix)
    in_own = {key for key, _, _ in _obstacles(answer, own, exchange.prefix)} if own and found else set()
    for key, message, path in found:
        # What the API did answer to such a request is possible.
        if is_recorded and key in in_own:
            continue
        # A cassette that lends its replies, or was written for this very request, has had its say.
        is_bad_call = isinstance(key, tuple) and key[1] in ("tool_use", "input") and not _is_same(own, exchange.params)
        is_excused = (own is None or key in in_own) and not is_bad_call
        yield Violation(message, path, level=Level.ADVICE if is_excused else None)


def accepting(paths: str) -> str:
    return f"accept the change, which needs no key: `pytest --messages-accept={paths}`, or `run --accept {paths}`"


no_matching_turn = raised_rule(
    "no-matching-turn",
    Level.REJECTED,
    "No turn of the cassette answers this request. The 400 comes from the fake, and says so.",
    help="add a reply to the script, or record the cassette again",
)
turns_unplayed = raised_rule(
    "turns-unplayed",
    Level.HARMFUL,
    "The run ended before the cassette did. It stays quiet after another failure, and after a fault to which "
    "giving up is a fair answer, or after the client hung up on a stream. A recorded conversation that the test never "
    'opened is only advice under `match = "loose"`, if another was played.',
    help="go on until `stop_reason` is neither `tool_use` nor `pause_turn`; if the loop is right, shorten the "
    "cassette, or `expect` this rule",
)
request_drift = raised_rule(
    "request-drift",
    Level.ADVICE,
    "The prompt, system, tools, model or a tool's output differs from the cassette, so the replayed answer may "
    'be stale. It is harmful when something was lost or changed in kind. With `match = "exact"` it is always '
    'harmful, and with `match = "loose"` never.',
    help=f"{accepting('PATH')}; or list the path under `ignore-drift`",
)
request_cap = raised_rule(
    "request-cap",
    Level.REJECTED,
    "The client went past the cap on requests, which by default is 100 more than the cassette has turns. "
    "Each further question that gets an answer has 100 of its own, up to 10,000 in all.",
    help="give the loop a limit on its rounds; if it really needs more, raise `max-requests`",
    once=True,
)
ptc_script_failed = raised_rule(
    "ptc-script-failed",
    Level.HARMFUL,
    "A script that really ran raised an exception, or was stopped: it reached outside the sandbox, used too much "
    "memory, or never ended. A test's own `run_code` that raises before any tool has answered is only advice.",
    help="give the script the results, tools and container that it was written for, or record the cassette again",
)
ptc_script_not_run = raised_rule(
    "ptc-script-not-run",
    Level.ADVICE,
    "The sandbox could not run a script of the cassette, which needs a file, the network, a server tool or a part of "
    "Python that the sandbox lacks. The cassette's own calls and output were served, if it has any.",
    help="to run this script against today's tools, pass it to `api.run_code`, which has all of Python",
)
request_escaped = raised_rule(
    "request-escaped",
    Level.HARMFUL,
    "A request for Claude was on its way to the network, and no fake, mock or recorder took it. The guard is on in a "
    "run that has a test which uses the fake, or when `offline` is true. The request is refused with a 400 at any "
    "level of this rule.",
    help="give the test `messages_api` or a cassette; mark it `messages_live` if it is meant to reach the API",
)
budget_exceeded = raised_rule(
    "budget-exceeded",
    Level.HARMFUL,
    "The run used more requests, input tokens or dollars than its budget, or read too little from the cache. "
    "Tokens and dollars are estimates for the requests sent today.",
    help="run `messages-replay cost` to see what grew, or raise the budget",
)
tool_error_unreported = raised_rule(
    "tool-error-unreported",
    Level.HARMFUL,
    "A tool double raised, and the model was not told: its result lacks `is_error: true` or a useful message, "
    "or the results of the other calls were lost with it.",
    help="catch the exception for each call, and send its text as that call's result with `is_error: true`",
)
tool_results_swapped = raised_rule(
    "tool-results-swapped",
    Level.HARMFUL,
    "A call's result is the output of another call, by what the doubles or wrapped handlers returned, or by the "
    "cassette. A loop may wrap, serialise, shorten or summarise a result, or decline a call.",
    help="keep each call's id with its result; concurrent calls do not end in the order in which they began",
)
tools_not_concurrent = raised_rule(
    "tools-not-concurrent",
    Level.HARMFUL,
    "A test expects the calls of one response to run concurrently, and they never met inside their handlers.",
    help="run independent calls in threads, or with `asyncio.gather`",
)
tools_not_in_sequence = raised_rule(
    "tools-not-in-sequence",
    Level.HARMFUL,
    "A test expects the calls of one response to run in order, and one started before the one before it had ended.",
    help="run these tools one by one, in the order of the response",
)
expected_finding_missing = raised_rule(
    "expected-finding-missing",
    Level.HARMFUL,
    "A test expects a finding, and the rule did not trip.",
    help="if the loop was mended, stop expecting the finding",
)
cassette_inconsistent = raised_rule(
    "cassette-inconsistent",
    Level.HARMFUL,
    "A cassette holds a response that the API could not have sent: an id comes twice, the stop reason does not "
    "fit the content, a script calls tools with no container, or a scripted input breaks its tool's schema.",
    help="mend the response; to send bad input on purpose, use the `invalid_input` fault",
)
cassette_unused = raised_rule(
    "cassette-unused",
    Level.ADVICE,
    "No collected test uses a cassette. At a level that fails, the pytest run exits with 1. Nothing is deleted.",
    help="delete the file; if its test was renamed, rename the file too",
)
replies_stale = raised_rule(
    "replies-stale",
    Level.ADVICE,
    "A change to a recording's requests was accepted, so its replies were recorded for an earlier request. "
    "Only `check` reports this.",
    help="record it again with `pytest --messages-record=drifted`, or with `messages-replay record`",
)
secret_in_recording = raised_rule(
    "secret-in-recording",
    Level.HARMFUL,
    "A recording holds a key, a token or a cookie. The finding says where, and never shows it.",
    help="revoke the secret, then remove it from the file and from its history",
)


loop_crashed = raised_rule(
    "loop-crashed",
    Level.HARMFUL,
    "In a drill, the command exited with an error although nothing had gone wrong on the API's side.",
    help="mend the error in the command's output; if it comes from a made-up input or answer, give your own "
    "with `--input` or `--answer`",
)
loop_timed_out = raised_rule(
    "loop-timed-out",
    Level.HARMFUL,
    "In a drill, the command was still running at the timeout, and was killed.",
    help="make the command end after its answer or its error; if it is only slow, raise `--timeout`",
)
answer_missing = raised_rule(
    "answer-missing",
    Level.HARMFUL,
    "In a drill with `--expect-answer`, the command did not print the model's whole final answer.",
    help="join every text block of the last response; the first block may be thinking, and a stream may break off",
)
stream_error_ignored = raised_rule(
    "stream-error-ignored",
    Level.HARMFUL,
    "In a drill, an `error` event ended a stream, and the command went on as if the response were complete.",
    help="treat an `error` event as a failed request: send the request again, or exit with an error",
)
fault_ignored = raised_rule(
    "fault-ignored",
    Level.ADVICE,
    "In a drill, a request failed or the answer was cut off, and the command exited 0 with no word of it. With "
    "`--expect-answer`, printing nothing at all after an error is harmful.",
    help="exit with an error, or say that the answer is missing or unfinished",
)
error_not_retried = raised_rule(
    "error-not-retried",
    Level.ADVICE,
    "In a drill, a 429, a 500, a 529 or a dropped connection ended the loop at the first try.",
    help="wait and send the request again, as the SDKs do unless `max_retries` is 0",
)
tool_output_lost = raised_rule(
    "tool-output-lost",
    Level.HARMFUL,
    "A result held something such as `<coroutine object>` or `[object Object]` in place of the tool's output; or a "
    "double or wrapped handler returned a value, and its result is empty or is the call's input. In a drill, results "
    "that are empty, that all fail, or that are the same for every tool and input get advice.",
    help="await the tool, and send what it returned as text or JSON",
)
history_lost = raised_rule(
    "history-lost",
    Level.ADVICE,
    "In a drill, the loop asked its next question without the last question, its answer or its tools' results; "
    "or it dropped a turn's first round at the second.",
    help="keep every message of a turn for the next question, unless the questions are meant to be independent",
)
summary_lost = raised_rule(
    "summary-lost",
    Level.HARMFUL,
    "In a drill, the loop asked for a summary and dropped its history, and the model was left with neither its task "
    "nor a summary. It is advice if the summary was unusable, and the model still has the question or a part of it.",
    help="replace the history only by a summary that has text and stopped on `end_turn`; thinking can use up "
    "`max_tokens`",
)
loop_unbounded = raised_rule(
    "loop-unbounded",
    Level.ADVICE,
    "In a drill, the model called a tool for more than 100 rounds, and the loop never stopped it.",
    help="end the loop after a number of rounds, as `max_iterations` does in the SDK's tool runner",
)
interrupt_ignored = raised_rule(
    "interrupt-ignored",
    Level.ADVICE,
    "In a drill, Ctrl-C came while a tool ran, and the loop sent the model its next request all the same.",
    help="let `KeyboardInterrupt` and `CancelledError` pass through a tool, and read a stop flag before each request",
)


def stand_in_of(text: str, longest: int = _LONGEST_STAND_IN) -> str:
    """The words in a result that stand where a tool's output should, such as `[object Promise]`, or ""."""
    found = STAND_IN.search(text) if len(text) <= longest else None
    return found[0].partition(" at 0x")[0].lstrip("<") if found else ""


def stand_ins(exchanges: Iterable[Exchange], *, is_drill: bool = False) -> Iterator[tuple[str, Violation, Exchange]]:
    """The results that hold a stand-in for a tool's output, each after the stand-in's words."""
    for exchange in exchanges:
        # This search spares nearly every request the pairing of its calls and results.
        results = of_type(exchange.prefix.message.blocks, "tool_result") if exchange.echoed else []
        if any(stand_in_of(text_of(result.get("content"))) for result in results):
            for result in Request(exchange).tool_results:
                words = "" if result.is_error else stand_in_of(result.text)
                if words and (is_drill or words.startswith(_NEVER_MEANT)):
                    message = f"the result of `{result.name}` holds `{words}`, and not the tool's output"
                    yield words, Violation(message, f"messages.{exchange.prefix.length - 1}"), exchange


def final_results(exchange: Exchange) -> list[tuple[Json, Block]]:
    """The calls of the response that a request sends back, as they were issued, each with its result."""
    _, reply = exchange.conversation.last_round
    if exchange.echoed is None or reply is None:
        return []
    results = {result.id: result for result in reply.results if result.data.get("status") != "running"}
    calls = of_type(exchange.echoed.content, "tool_use")
    return [(call, results[call["id"]]) for call in calls if call.get("id") in results]


def answered(call: Json, result: Block, due: str | None, *, is_certain: bool = False) -> Answered:
    sent = content_text(result.data.get("content"))
    return Answered(call_text(call), sent, due, is_certain, is_exempt=reports_failure(result.data))


def misplaced_results(exchange: Exchange, results: Mapping[str, Answered]) -> Iterator[Violation]:
    """One violation for all the results of a request that belong to other calls. `results` are by the calls' ids."""
    found = list(misplaced(results))
    for key, owner in islice(found, 1):
        path = next(result.path for _, result in final_results(exchange) if result.id == key)
        names = [results[each].call.partition(" ")[0] for each in (key, owner)]
        notes = [f"{counted(len(found), 'result')} of this request are misplaced"] if found[1:] else []
        yield Violation(f"`{key}` ({names[0]}) got the result of `{owner}` ({names[1]})", path, notes)
