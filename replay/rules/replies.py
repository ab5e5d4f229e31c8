"""What the model could have replied"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import calling_code_id, of_type, text_of, type_of
from ..protocol.exchange import Exchange
from ..protocol.history import Prefix
from ..protocol.params import Params
from ..protocol.tools import Definition, Tools, is_callable_from_code
from ..protocol.traffic import Answer
from ..protocol.validation import input_problem
from ..protocol.values import Json, as_count, as_dict, as_text, from_json
from .finding import Level
from .registry import Phase, Violation, rule

# What makes a reply impossible: a key that is the same for any request, the words, and the place in the request.
_Obstacle = tuple[object, str, str]

# Tokens are estimates, and a limit that is only a little lower is no regression.
_FAR_LONGER = 2
_FEWEST_TOKENS_TOO_MANY = 16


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
    for call in of_type(answer.content, "tool_use", "server_tool_use", "mcp_tool_use"):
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
    schema = as_dict(as_dict(params.output_config.get("format") or params.data.get("output_format")).get("schema"))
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
