"""What the user allows a drill to call, and what one request lets the model do with it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..cassette.consistency import input_problem
from ..errors import ReplayError, did_you_mean
from ..protocol.blocks import type_of
from ..protocol.models import alias_of
from ..protocol.params import Params, is_callable_from_code, is_custom
from ..protocol.values import Json, as_dict, as_list, as_text
from ..responders.example_input import example_input

# Anthropic defines these tools, and the client runs them.
_CLIENT_TOOL_TYPES = ("bash_", "text_editor_", "computer_", "memory_")
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-([5-9]|\d\d)\b")


class NotApplicable(Exception):
    """The API would never answer this request in the way that a scenario needs. The text says why."""


def client_tools(params: Params) -> dict[str, Json]:
    tools = (tool for tool in params.tools if is_custom(tool) or type_of(tool).startswith(_CLIENT_TOOL_TYPES))
    return {as_text(tool.get("name")): tool for tool in tools}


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
        built = example_input(schema, variant)
        if problem := input_problem(built, schema) if is_custom(tool) else "the request holds no schema for it":
            raise ReplayError(
                f"no input could be built for `{name}` ({problem}); give one with `--input {name}=JSON`, "
                "or `inputs=` in pytest"
            )
        return built

    def check_against(self, requests: Iterable[Params]) -> None:
        """Every named tool is declared by one of a run's requests, and has input that fits."""
        declared = declared_tools(requests)
        for name in self.names:
            if name not in declared:
                listing = f"; the requests declare {', '.join(declared) or 'none'}"
                raise ReplayError(
                    f"no request declares a client tool `{name}`{did_you_mean(name, declared) or listing}"
                )
            for variant in range(len(self.inputs.get(name, [{}]))):
                self.input_for(declared[name], variant)


def declared_tools(requests: Iterable[Params]) -> dict[str, Json]:
    return {name: tool for params in dict.fromkeys(requests) for name, tool in client_tools(params).items()}


class Choices:
    """The blocks that the model could send in answer to one request. Each raises `NotApplicable` if it could not."""

    def __init__(self, params: Params, allowed: AllowedTools, calls_made: Counter[str]) -> None:
        self.params, self.allowed = params, allowed
        self.declared = client_tools(params)
        self._calls_made = calls_made
        self._choice = params.tool_choice.get("type")

    @property
    def is_the_loop(self) -> bool:
        """As opposed to a side request, such as one for a title."""
        return not self.declared.keys().isdisjoint(self.allowed.tools)

    def may_choose(self, name: object) -> bool:
        return self._choice != "none" and (self._choice != "tool" or self.params.tool_choice.get("name") == name)

    def require_choice(self, name: object) -> None:
        if not self.may_choose(name):
            forced = f"forces `{self.params.tool_choice.get('name')}`"
            raise NotApplicable(f"`tool_choice` {'is `none`' if self._choice == 'none' else forced}")

    def require_parallel(self) -> None:
        if self.params.tool_choice.get("disable_parallel_tool_use"):
            raise NotApplicable("the request disables parallel tool use")

    def named_tools(self) -> list[Json]:
        if tools := [self.declared[name] for name in self.allowed.tools if name in self.declared]:
            return tools
        raise NotApplicable("the request declares no named tool" if self.allowed.tools else "no tool is named")

    def call_to(self, tool: Json) -> Json:
        self._calls_made[tool["name"]] += 1
        return {"name": tool["name"], "input": self.allowed.input_for(tool, self._calls_made[tool["name"]] - 1)}

    def _least_called(self, tools: list[Json]) -> Json:
        return min(tools, key=lambda tool: self._calls_made[tool["name"]])

    def call(self) -> Json:
        direct = [
            tool for tool in self.named_tools() if "direct" in (as_list(tool.get("allowed_callers")) or ["direct"])
        ]
        if not direct:
            raise NotApplicable("only a script may call the named tools")
        tool = self._least_called([tool for tool in direct if self.may_choose(tool["name"])] or direct)
        self.require_choice(tool["name"])
        return self.call_to(tool)

    def programmatic_call(self) -> Json:
        tools = [tool for tool in self.named_tools() if is_callable_from_code(tool)]
        if not tools or not self.params.declares("code_execution_"):
            raise NotApplicable("no named tool can be called from code execution")
        self.require_choice("code_execution")
        return self.call_to(self._least_called(tools)) | {"from_code": True}

    def server_call(self) -> Json:
        """Web search where there is a choice, since it needs no container."""
        # This version runs shell commands, and has no Python tool.
        runs_bash = self.params.declares("code_execution_20250825")
        choices: dict[str, tuple[str, Json]] = {
            "web_search": ("web_search", {"query": "example"}),
            "web_fetch": ("web_fetch", {"url": "https://example.com/"}),
            "code_execution": (
                ("bash_code_execution", {"command": "true"}) if runs_bash else ("code_execution", {"code": "pass"})
            ),
        }
        for tool, (name, arguments) in choices.items():
            if self.params.declares(f"{tool}_"):
                self.require_choice(tool)
                return {"type": "server_tool_use", "name": name, "input": arguments}
        raise NotApplicable("the request declares no web search, web fetch or code execution")

    def thinking(self) -> Json:
        mode = self.params.thinking.get("type")
        by_default = bool(_THINKS_BY_DEFAULT.match(alias_of(self.params.model_id)))
        if mode == "disabled" or not (mode or by_default):
            raise NotApplicable("the request does not turn thinking on")
        if self.params.forces_tool:
            raise NotApplicable("`tool_choice` forces a call, and so leaves no room for thinking")
        display = self.params.thinking.get("display") or ("omitted" if by_default else "summarized")
        return {"type": "thinking", "thinking": "" if display == "omitted" else "A tool can tell me this."}

    def remark(self, text: str) -> list[str]:
        """Text before a call, which the model leaves out when its output is constrained."""
        return [] if self.params.forces_tool or self.output_schema else [text]

    @property
    def output_schema(self) -> Json:
        data = self.params.data
        return as_dict(
            as_dict(as_dict(data.get("output_config")).get("format") or data.get("output_format")).get("schema")
        )
