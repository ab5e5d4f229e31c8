"""System messages, and the tool changes in them"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..protocol.blocks import is_server_result, of_type, type_of
from ..protocol.conversation import MergedMessage
from ..protocol.exchange import Exchange
from ..protocol.tools import TOOL_CHANGE_TYPES, ToolChange, defined_by, is_custom, key_of
from ..protocol.values import Json, as_dict, to_json, without_nulls
from .builtin_tools import MEMBERS
from .examples import MARK, SEARCH, Sending, assistant, body, pick, sent, text, tool
from .finding import Level
from .parameters import unless_disputed
from .registry import LOGS, SYSTEM_MESSAGES_PAGE, Phase, Violation, rule
from .request_facts import with_fallbacks
from .tool_references import reference_not_found

_BE_BRIEF = {"role": "system", "content": "Be brief."}
_CHANGES_EVIDENCE = "B: the page on mid-conversation system messages; wording unknown"
# The page says that there are more such types, and names only this one.
_ONLY_IN_TOOLS = ("computer_",)
_MOST_ADDED_TOOLS = 10_000
_MOST_ADDED_BYTES = 4 * 1024 * 1024

_message_rule = partial(rule, needs="system_role", link=SYSTEM_MESSAGES_PAGE)
_change_rule = partial(rule, needs="tool_changes", evidence=_CHANGES_EVIDENCE, link=SYSTEM_MESSAGES_PAGE)


def _with_reminder(**fields: object) -> Sending:
    reminder = {"role": "system", "content": [text("Be brief.", **fields)], "clear_at": "next_user_message"}
    return sent(body("Hi", reminder, model="claude-opus-5"), "mid-conversation-system-clear-at-2026-08-21")


@_message_rule(
    "system-message-invalid",
    Level.REJECTED,
    help="give the message text, and move settings, tool changes and markers to a message without `clear_at`",
    evidence="B: the page on system messages; A: the SDK's type; C: logs of live calls",
    example=lambda bad: _with_reminder(**pick(bad, MARK, {})),
)
def system_message_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A `system` message has neither content nor settings, has a block of blank text, sets an output format, or sets
    the effort on a model that cannot change it. Or it lasts for one turn (`clear_at`), and holds anything but text
    without a cache marker.
    """
    scope = "(clear_at: 'next_user_message')"
    for prefix in exchange.conversation.fresh_messages:
        message, path = prefix.message, f"messages.{prefix.length - 1}"
        if message.role != "system":
            continue
        settings = without_nulls(as_dict(message.data.get("output_config")))
        if not (message.blocks or settings):
            yield Violation(f"{path}: system content must contain at least one block", path)
        if any(block["text"].isspace() for block in of_type(message.blocks, "text")):
            problem = "system text blocks must contain non-whitespace text"
            yield Violation(f"{path}: {problem}", path, help="leave out text blocks that have no text")
        if "format" in settings:
            remedy = "set the format in the top-level `output_config`"
            yield Violation(f"{path}.output_config.format: Extra inputs are not permitted", path, help=remedy)
        if "effort" in settings and not exchange.params.model.effort_per_message:
            yield Violation(
                "output_config.effort requires a model that supports per-turn effort; this model does not",
                f"{path}.output_config.effort",
                help="set the effort in the top-level `output_config`",
            )
        if message.data.get("clear_at") != "next_user_message":
            continue
        if settings:
            yield Violation(f"{path}: output_config is not permitted on a turn-scoped system message {scope}", path)
        for index, block in enumerate(message.blocks):
            place = f"{path}.content.{index}"
            if type_of(block) != "text":
                yield Violation(f"{path}: a turn-scoped system message supports text blocks only {scope}", place)
            elif block.get("cache_control"):
                yield Violation(
                    f"{place}: cache_control is not permitted on a turn-scoped system message {scope}", place
                )


@_message_rule(
    "system-message-unsupported",
    Level.REJECTED,
    help="put the instruction in the top-level `system`, or in a user message",
    evidence=LOGS,
    example=lambda bad: body("Hi", _BE_BRIEF, model=pick(bad, "claude-opus-4-7", "claude-opus-4-8")),
)
def system_message_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """A message has the role `system`, and the model or one of its `fallbacks` does not take that. It is advice on
    Sonnet 5 and Mythos Preview, where sources disagree.
    """
    for place, params in with_fallbacks(exchange):
        # With new `fallbacks`, messages that passed before may not pass now.
        messages = exchange.prefix.tail() if place and exchange.fresh_params else exchange.conversation.fresh_messages
        for prefix in () if params.model.system_role else messages:
            if prefix.message.role == "system" and prefix.length > 1:
                notes = [f"`{place}model` is `{params.model_id}`"] if place else []
                violation = Violation("role 'system' is not supported on this model", f"messages.{prefix.length - 1}")
                yield from unless_disputed(violation._replace(notes=notes), "system_role", params.model, exchange)
                break


def _gives_instructions(turn: MergedMessage | None) -> bool:
    """Whether this is a system turn with content. One that only carries settings may stand anywhere."""
    return turn is not None and turn.role == "system" and bool(turn.blocks)


def _ends_in_summary(turn: MergedMessage) -> bool:
    """Whether the turn ends in a `compaction` block, which stands for messages that may end in any role."""
    return bool(turn.blocks) and turn.blocks[-1].type == "compaction"


@_message_rule(
    "system-message-placement",
    Level.REJECTED,
    help="put a `system` message right after a user turn; the opening prompt goes in the top-level `system`",
    evidence="B: the page on mid-conversation system messages; wording C",
    example=lambda bad: body("Hi", _BE_BRIEF, *pick(bad, [], [assistant("Hello")]), "Go on", model="claude-opus-5"),
)
def system_message_placement(exchange: Exchange) -> Iterator[Violation]:
    """A `system` message must follow a user turn, or an assistant turn that ends in a server result or a summary.
    It must be last or come before an assistant turn.
    """
    for before, turn in exchange.conversation.fresh_rounds:
        if before is not None and _gives_instructions(before) and turn.role != "assistant":
            problem = "role 'system' must precede an 'assistant' message or end the array"
            yield Violation(f"{before.wire_path}: {problem}", before.path)
        if not _gives_instructions(turn):
            continue
        if before is None and not exchange.is_partial:
            yield Violation("messages.0: use the top-level 'system' parameter for the initial system prompt", turn.path)
        elif before is None or before.role == "user" or _ends_in_summary(before):
            continue
        elif not (before.blocks and is_server_result(before.blocks[-1].data)):
            problem = "role 'system' must follow a 'user' message or an 'assistant' message ending in a server result"
            yield Violation(f"{turn.wire_path}: {problem}", turn.path)


def _changing(kind: str, target: Json, model: str = "claude-opus-5") -> Sending:
    change = {"role": "system", "content": [{"type": kind, "tool": target}]}
    return sent(body("Hi", change, model=model, tools=[tool("a"), SEARCH]), "inline-tools-2026-09-15")


def _defining(definition: Json) -> Sending:
    return _changing("tool_addition", {"type": "tool_definition", "definition": definition})


def _why_refused(change: Json, before: MergedMessage | None) -> str:
    """The reason for which the API refuses a block that changes tools after this turn, or ""."""
    defined = defined_by(change)
    if before is not None and before.role == "assistant" and not _ends_in_summary(before):
        return "tools cannot be changed directly after a paused assistant turn; resume the turn first"
    if type_of(defined).startswith(_ONLY_IN_TOOLS):
        return f"a `{type_of(defined)}` tool cannot be defined in a message; declare it in `tools`"
    if change.get("cache_control") and defined.get("cache_control"):
        return "cache_control may be set on the block or in its definition, but not on both"
    return ""


@_change_rule(
    "tool-change-unsupported",
    Level.REJECTED,
    help="change tools after a user turn, on a model that can; a tool that `tools` declares can be added by reference",
    example=lambda bad: _defining(pick(bad, {"type": "computer_toolset_20260801"}, tool("b"))),
)
def tool_change_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """Tools are added or removed on a model that cannot change them, or right after a paused turn. Or a message
    defines the computer tool, or has a cache marker both on a `tool_addition` and in its definition.
    """
    # The request has to be valid for every model that it may fall back to.
    is_supported = all(params.model.tool_changes for _, params in with_fallbacks(exchange))
    for before, turn in exchange.conversation.fresh_rounds:
        for block in turn.of_type(*TOOL_CHANGE_TYPES):
            if not is_supported:
                yield Violation("tool_addition/tool_removal is not supported on this model", block.path)
            elif problem := _why_refused(block.data, before):
                yield Violation(f"{block.wire_path}: {problem}", block.path)


def _with_tools_before(exchange: Exchange) -> Iterator[tuple[ToolChange, dict[str, Json]]]:
    """The history's tool changes, each with the tools that are available or withdrawn before it, by `key_of`."""
    known = {key_of(declared): declared for declared in exchange.params.tools}
    for change in () if exchange.is_partial else exchange.tools.changes:
        yield change, known
        if defined := defined_by(change.block):
            known[key_of(defined)] = defined


@_change_rule(
    "tool-change-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    error_code="tool_reference_unresolved",
    help="keep every tool that a message names in `tools`, even one that it removes, or define it earlier",
    example=lambda bad: _changing("tool_removal", {"type": "tool_reference", "name": pick(bad, "b", "a")}),
)
def tool_change_invalid(exchange: Exchange) -> Iterator[Violation]:
    """A `tool_addition` or `tool_removal` names a tool or an MCP toolset that neither `tools` nor an earlier message
    defines.
    """
    for change, known in _with_tools_before(exchange):
        # The API wrote those of a compaction block, and takes the block with any `tools`.
        if change.definition or ".tool_changes." in change.path or (key := key_of(change.target)) in known:
            continue
        if "server_name" in change.target:
            yield Violation(f"{change.path}: no `mcp_toolset` is defined for {key}", change.path)
        elif not any(key in MEMBERS.get(type_of(entry), ()) for entry in known.values()):
            yield from reference_not_found(change.target.get("name"), change.path, known)


def _kind_of(entry: Json) -> str:
    """A tool's type without the date of its version."""
    return "custom" if is_custom(entry) else type_of(entry).rstrip("0123456789_")


@_change_rule(
    "tool-name-conflict",
    Level.REJECTED,
    Phase.PARAMS,
    error_code="tool_name_conflict",
    help="give the new tool a name of its own; only a tool of the same type, in any version, can be defined again",
    example=lambda bad: _defining(tool(pick(bad, "web_search", "a"))),
)
def tool_name_conflict(exchange: Exchange) -> Iterator[Violation]:
    """A message defines a tool under the name of a tool of another type. It is only advice once that tool was
    removed, since the SDK says that the conflict is with an available tool.
    """
    removed: set[str] = set()
    for change, known in _with_tools_before(exchange):
        defined = defined_by(change.block)
        key = key_of(defined or change.target)
        if defined and key in known and _kind_of(known[key]) != _kind_of(defined):
            message = f"{change.path}: the name '{key}' belongs to a `{_kind_of(known[key])}` tool"
            yield Violation(message, change.path, level=Level.ADVICE if key in removed else None)
        (removed.add if type_of(change.block) == "tool_removal" else removed.discard)(key)


@_change_rule(
    "too-many-added-tools",
    Level.REJECTED,
    Phase.PARAMS,
    error_code="available_tools_limit_exceeded",
    help="remove tools that are no longer needed, or declare them in `tools`",
    example=lambda bad: _defining(tool("b", description="tide" * pick(bad, _MOST_ADDED_BYTES // 4, 1))),
)
def too_many_added_tools(exchange: Exchange) -> Iterator[Violation]:
    """The tools that messages define, and that are still available, number more than 10,000 or take more than 4 MB."""
    added = [each for each in exchange.tools.available if each.path.startswith("messages.")]
    size = sum(len(to_json(each.tool)) for each in added)
    for amount, limit, unit in ((len(added), _MOST_ADDED_TOOLS, "tools"), (size, _MOST_ADDED_BYTES, "bytes")):
        if amount > limit:
            yield Violation(
                f"messages: the tools defined in messages exceed a limit: {amount} > {limit} {unit}", added[-1].path
            )
