"""What the model may send in a drill: the tools that the user allows, and what a request's fields and words permit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

from ..cassette.faults import broken_input
from ..errors import ReplayError, did_you_mean
from ..protocol import agent_sdk
from ..protocol.blocks import of_type, text_of
from ..protocol.exchange import Exchange
from ..protocol.models import alias_of
from ..protocol.tools import Tools, is_callable_from_code, is_custom, is_run_by_client
from ..protocol.validation import input_problem
from ..protocol.values import Json, as_dict, as_list, as_text, from_json, to_json
from ..responders.example_input import Style, awkward_input, example_input
from .steps import BROKEN_STREAMS, CLIENT_CALLS, FINISHED_CALLS, SPLIT, THOUGHTS, Act, End

_STYLES: dict[Act, Style] = {Act.EMPTY_INPUT: "empty", Act.AWKWARD_INPUT: "awkward", Act.LARGE_INPUT: "large"}

_SERVER_TOOLS: dict[str, Json] = {
    "web_search": {"query": "example"},
    "web_fetch": {"url": "https://example.com/"},
    "code_execution": {"code": "pass"},
}
_NEVER_REDACTS = re.compile("claude-(fable|mythos)")
# For a model that the catalogue does not know.
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-([5-9]|\d\d)\b")

_SUMMARY = re.compile(
    r"\bsummari[sz](?:e|er|ing)\b|\b(?:compact|condense|compress|recap) (?:the|this|our)\b"
    r"|\b(?:write|create|give|provide|produce|generate|make|return|(?:reply|respond) with)\b[\w ,-]{0,40}\bsummary\b",
    re.IGNORECASE,
)
_NO_CALL = re.compile(
    r"\b(?:do not|don.t|never|without|no more) (?:(?:call|us|invok)(?:e|ing)? )?(?:any |more |further )*tool"
    r"|\bcall no tool|\btext only\b",
    re.IGNORECASE,
)
_LENGTH_OF_A_PURPOSE = 30


def client_tools(in_force: Tools) -> dict[str, Json]:
    return {as_text(tool.get("name")): tool for _, tool in in_force.available if is_run_by_client(tool)}


@lru_cache(maxsize=4096)
def _made_up(encoded_schema: bytes, kind: Act, variant: int) -> tuple[Json, str | None]:
    schema = from_json(encoded_schema)
    built = awkward_input(schema, _STYLES[kind]) if kind in _STYLES else example_input(schema, variant)
    built = broken_input(built, schema) if kind is Act.INVALID_INPUT else built
    return built, input_problem(built, schema)


def made_up_input(tool: Json, kind: Act = Act.CALL, variant: int = 0) -> tuple[Json, str | None]:
    """An input, and how it breaks the tool's schema if it does."""
    if not is_custom(tool):
        return {}, "the request holds no schema for it"
    return _made_up(to_json(as_dict(tool.get("input_schema"))), kind, variant)


@dataclass(frozen=True)
class AllowedTools:
    """The only tools that a drill calls, since they really run."""

    tools: Sequence[str] = ()
    # For each tool, inputs that are used in turn.
    inputs: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    answer: str | None = None
    # The client takes a call to one of these as the model's answer.
    answer_tools: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, inputs in self.inputs.items():
            if name not in self.names:
                hint = did_you_mean(name, self.names)
                raise ReplayError(f"there is input for `{name}`, which is not a named tool{hint}")
            if not inputs or not all(isinstance(each, dict) for each in inputs):
                raise ReplayError(f"the input for `{name}` must be a JSON object, or a list of them")

    @property
    def names(self) -> list[str]:
        return [*self.tools, *self.answer_tools]

    def input_for(self, tool: Json, variant: int) -> Json:
        name, schema = tool["name"], as_dict(tool.get("input_schema"))
        if given := self.inputs.get(name):
            chosen = given[variant % len(given)]
            if problem := input_problem(chosen, schema):
                raise ReplayError(f"the input given for `{name}` breaks its schema: {problem}")
            return chosen
        built, problem = made_up_input(tool, variant=variant)
        if problem:
            raise ReplayError(
                f"no input could be built for `{name}` ({problem}); give one with `--input {name}=JSON`, "
                "or `inputs=` in pytest"
            )
        return built

    def check_against(self, declared: Mapping[str, Json]) -> None:
        """Every named tool is among those that a run's requests declare, and has input that fits."""
        for name in self.names:
            if name not in declared:
                listing = f"; the requests declare {', '.join(declared) or 'none'}"
                raise ReplayError(
                    f"no request declares a client tool `{name}`{did_you_mean(name, declared) or listing}"
                )
            for variant in range(len(self.inputs.get(name, [{}]))):
                self.input_for(declared[name], variant)


class NotApplicable(Exception):
    """The API would never answer this request in the way that a scenario needs. The text says why."""


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotApplicable(otherwise)


class Choices:
    """What the model could send in answer to one request. Each method raises `NotApplicable` if it could not."""

    def __init__(self, exchange: Exchange, allowed: AllowedTools, calls_made: Iterable[Json] = ()) -> None:
        self.exchange, self.allowed = exchange, allowed
        self.params, self.tools = exchange.params, exchange.tools
        self.declared = client_tools(self.tools)
        self.output_schema = as_dict(self.params.output_format.get("schema"))
        self.calls_made = list(calls_made)
        self._choice = self.params.tool_choice.get("type")

    @property
    def is_the_loop(self) -> bool:
        """Whether the request has the loop's tools, which a side request for a title has not."""
        if self.allowed.tools:
            return not self.declared.keys().isdisjoint(self.allowed.tools)
        return any(self.tools.declares(f"{name}_") for name in _SERVER_TOOLS)

    @property
    def is_constrained(self) -> bool:
        """Whether the request leaves the model no room for free text."""
        return self.params.forces_tool or bool(self.output_schema)

    def may_choose(self, name: object) -> bool:
        return self._choice != "none" and (self._choice != "tool" or self.params.tool_choice.get("name") == name)

    def _require_choice(self, name: object) -> None:
        forced = f"forces `{self.params.tool_choice.get('name')}`"
        _require(self.may_choose(name), f"`tool_choice` {'is `none`' if self._choice == 'none' else forced}")

    def require_parallel(self) -> None:
        is_serial = self.params.tool_choice.get("disable_parallel_tool_use")
        _require(not is_serial, "the request disables parallel tool use")

    def require_stream(self) -> None:
        _require(self.params.stream, "the request does not stream")

    def require_end(self, end: End) -> None:
        data = self.params.data
        if end in BROKEN_STREAMS:
            self.require_stream()
        elif end is End.PAUSE:
            self.server_call(None)
        elif end is End.CONTAINER_EXPIRED:
            _require(self.tools.declares("code_execution_"), "the request declares no code execution")
        elif end in (End.THREAD_LOST, End.THREAD_UNSUPPORTED):
            _require(self.exchange.thread, "the request uses no thread")
        elif end is End.STOP_SEQUENCE:
            _require(as_list(data.get("stop_sequences")), "the request has no `stop_sequences`")
        elif end is End.SERVER_TIMEOUT:
            _require(data.get("resumption"), "the request has no `resumption`")
        elif end is End.SCHEMA_FAILED:
            is_strict = any(tool.get("strict") for tool in self.params.tools)
            _require(is_strict or self.output_schema, "the request has no strict tool and no output format")
        elif end is End.COMPACTION:
            edits = map(as_dict, as_list(as_dict(data.get("context_management")).get("edits")))
            _require(any(edit.get("pause_after_compaction") for edit in edits), "the request asks for no such pause")

    def _callable_tools(self, *, from_code: bool) -> list[Json]:
        named = [self.declared[name] for name in self.allowed.tools if name in self.declared]
        _require(named, "the request declares no named tool" if self.allowed.tools else "no tool is named")
        if from_code:
            tools = [tool for tool in named if is_callable_from_code(tool)]
            _require(
                tools and self.tools.declares("code_execution_"), "no named tool can be called from code execution"
            )
            self._require_choice("code_execution")
            return tools
        tools = [tool for tool in named if "direct" in (as_list(tool.get("allowed_callers")) or ["direct"])]
        _require(tools, "only a script may call the named tools")
        tools = [tool for tool in tools if self.may_choose(tool["name"])] or tools
        self._require_choice(tools[0]["name"])
        return tools

    def call(self, kind: Act = Act.CALL, number: int | None = None) -> tuple[int, Json]:
        """A call, after the number of its tool among those that could be called."""
        tools = self._callable_tools(from_code=kind is Act.SCRIPT_CALL)
        names = [tool["name"] for tool in tools]
        if kind is Act.UNKNOWN_TOOL:
            return 0, self._unknown_call()
        if kind is Act.REPEATED_CALL:
            earlier = [call for call in self.calls_made if call["name"] in names]
            _require(earlier, "there is no call to repeat")
            return names.index(earlier[-1]["name"]), dict(earlier[-1])
        number = (len(self.calls_made) if number is None else number) % len(tools)
        call = (
            self.call_to(tools[number]) if kind in (Act.CALL, Act.SCRIPT_CALL) else self._odd_call(tools[number], kind)
        )
        return number, call | {"from_code": True} if kind is Act.SCRIPT_CALL else call

    def call_to(self, tool: Json) -> Json:
        name = tool["name"]
        # Made-up inputs differ across tools too, so that a result shows which call it belongs to.
        variant = sum(name not in self.allowed.inputs or call["name"] == name for call in self.calls_made)
        self.calls_made.append({"name": name, "input": self.allowed.input_for(tool, variant)})
        return dict(self.calls_made[-1])

    def _unknown_call(self) -> Json:
        name = "no_such_tool"
        while self.tools.named(name):
            name += "_either"
        self._require_choice(name)
        return {"name": name, "input": {}}

    def _odd_call(self, tool: Json, kind: Act) -> Json:
        _require(tool["name"] not in self.allowed.inputs, "the tool's inputs are given")
        _require(is_custom(tool), "the request holds no schema for the tool")
        built, problem = made_up_input(tool, kind)
        if kind is Act.INVALID_INPUT:
            _require(problem and not tool.get("strict"), "the tool is strict, or takes any input")
        else:
            _require(not problem, "no such input fits the tool's schema")
        return {"name": tool["name"], "input": built}

    def server_call(self, number: int | None) -> tuple[int, Json]:
        """A server call, after the number of its tool. Web search comes first, since it needs no container."""
        declared = [name for name in _SERVER_TOOLS if self.tools.declares(f"{name}_")]
        _require(declared, "the request declares no web search, web fetch or code execution")
        tools = [name for name in declared if self.may_choose(name)] or declared
        name = tools[number := (number or 0) % len(tools)]
        self._require_choice(name)
        # This version runs shell commands, and has no Python tool.
        if name == "code_execution" and self.tools.declares("code_execution_20250825"):
            return number, {"type": "server_tool_use", "name": "bash_code_execution", "input": {"command": "true"}}
        return number, {"type": "server_tool_use", "name": name, "input": _SERVER_TOOLS[name]}

    def require_thinking(self, *, opens_turn: bool) -> None:
        mode, model = self.params.thinking.get("type"), self.params.model
        _require(mode != "disabled" and (mode or self._thinks_by_default), "the request does not turn thinking on")
        _require(not self.params.forces_tool, "`tool_choice` forces a call, and so leaves no room for thinking")
        betas = self.exchange.envelope.betas or ()
        has_beta = any(beta.startswith("interleaved-thinking") for beta in betas) and model.interleaved_budget
        _require(opens_turn or mode != "enabled" or has_beta, "the model thinks only at the start of a turn")

    @property
    def _thinks_by_default(self) -> bool:
        known = self.params.model.thinks_by_default
        return bool(_THINKS_BY_DEFAULT.match(alias_of(self.params.model_id))) if known is None else known

    def thinking(self, *, redacted: bool) -> Json:
        if redacted:
            _require(not _NEVER_REDACTS.match(alias_of(self.params.model_id)), "the model redacts no thinking")
            return {"type": "redacted_thinking"}
        display = self.params.thinking.get("display") or ("omitted" if self._thinks_by_default else "summarized")
        return {"type": "thinking", "thinking": "" if display == "omitted" else "A tool can tell me this."}

    def obstacles(self) -> dict[str, str]:
        """The behaviours that no answer to this request can have, each with the reason."""

        def think(*, redacted: bool) -> None:
            self.require_thinking(opens_turn=True)
            self.thinking(redacted=redacted)

        def cite() -> None:
            _require(self.server_call(None)[1]["name"] == "web_search", "the request declares no web search")

        # Each is possible if any of its attempts succeeds.
        tools = range(len(self.allowed.tools) or 1)
        attempts: dict[str, Sequence[Callable[[], object]]] = {
            **{kind: [partial(self.call, kind, number) for number in tools] for kind in CLIENT_CALLS},
            **{kind: [partial(think, redacted=kind is Act.REDACTED)] for kind in THOUGHTS},
            **{kind: [partial(self.server_call, None)] for kind in (*FINISHED_CALLS, Act.OPEN_CALL)},
            **{end: [partial(self.require_end, end)] for end in End},
            Act.CITED_TEXT: [cite],
            SPLIT: [self.require_stream],
        }
        reasons = {name: list(map(_reason_against, each)) for name, each in attempts.items()}
        return {str(name): each[0] for name, each in reasons.items() if all(each)}


def _reason_against(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except NotApplicable as reason:
        return str(reason)
    return ""


def user_texts(exchange: Exchange) -> list[str]:
    """The texts that the user's side has added since the model last spoke, without a harness's reminders."""
    texts: list[str] = []
    for part in exchange.prefix.backwards():
        if part.message.role == "assistant":
            break
        if part.message.role == "user":
            texts[:0] = [as_text(block.get("text")) for block in of_type(part.message.blocks, "text")]
    return list(filter(None, map(agent_sdk.users_text, texts)))


def system_text(exchange: Exchange) -> str:
    return text_of(exchange.params.system)


def _instructions(exchange: Exchange, opening: Exchange) -> str:
    """What a request says that the loop's `opening` request did not, since the user's own task may be to summarise."""
    said = {system_text(opening), *user_texts(opening)}
    # With tools, the system prompt is an agent's, and says nothing of this one request.
    texts = user_texts(exchange) if exchange.params.tools else [system_text(exchange), *user_texts(exchange)]
    return "\n".join(text for text in texts if text not in said)


def asks_for_summary(exchange: Exchange, opening: Exchange) -> bool:
    return bool(_SUMMARY.search(_instructions(exchange, opening)))


def forbids_calls(exchange: Exchange, opening: Exchange) -> bool:
    return bool(_NO_CALL.search(_instructions(exchange, opening)))


def purpose_of(exchange: Exchange) -> tuple[str, str]:
    """What tells one sort of side request from another: how its system prompt and its last text begin."""
    last = "".join(user_texts(exchange)[-1:])
    system = system_text(exchange)[:_LENGTH_OF_A_PURPOSE]
    # With a system prompt of its own, the text is the material and differs each time.
    return system, "" if system and not exchange.params.tools else last[:_LENGTH_OF_A_PURPOSE]
