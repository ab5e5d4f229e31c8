"""The tools that the user allows a drill to call, and their inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ..cassette.faults import broken_input
from ..errors import ReplayError, did_you_mean
from ..protocol.params import Params
from ..protocol.tools import is_custom, is_run_by_client
from ..protocol.validation import input_problem
from ..protocol.values import Json, as_dict, as_text, from_json, to_json
from ..responders.example_input import Style, awkward_input, example_input
from .steps import Kind

_STYLES: dict[Kind, Style] = {Kind.EMPTY_INPUT: "empty", Kind.AWKWARD_INPUT: "awkward", Kind.LARGE_INPUT: "large"}


def client_tools(params: Params) -> dict[str, Json]:
    tools = (tool for tool in params.tools if is_run_by_client(tool))
    return {as_text(tool.get("name")): tool for tool in tools}


@lru_cache(maxsize=4096)
def _made_up(encoded_schema: bytes, kind: Kind, variant: int) -> tuple[Json, str | None]:
    schema = from_json(encoded_schema)
    built = awkward_input(schema, _STYLES[kind]) if kind in _STYLES else example_input(schema, variant)
    built = broken_input(built, schema) if kind is Kind.INVALID_INPUT else built
    return built, input_problem(built, schema)


def made_up_input(tool: Json, kind: Kind = Kind.CALL, variant: int = 0) -> tuple[Json, str | None]:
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
