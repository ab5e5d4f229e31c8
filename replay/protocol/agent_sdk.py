"""All that is particular to the Claude Agent SDK: how to tell the work of its program from that of its user.

The package runs Claude Code, which wraps the user's prompt, tools and hooks in much of its own. What is inside a
reminder or a `system` message counts as the program's unless a pattern here says that it is the user's, so that a
newer version's additions pass.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .blocks import blocks_of, text_of, type_of
from .history import Prefix
from .values import Json, as_dict, as_text

ENVIRONMENT = {
    # No settings file, the project's included, can then name another URL, proxy, cloud or key.
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
# The folder that takes the place of `~/.claude`.
CONFIG_VARIABLE = "CLAUDE_CONFIG_DIR"
LOGIN_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN")

# It declares the tools that a call names, and runs none of them.
LOADING_TOOL = "ToolSearch"
# The user does not decide which fields, betas and roles are sent, where the cache markers go, or when to retry. Nor
# that a finished call is run before its response has ended.
OWN_RULES = (
    *("beta-unknown", "field-unknown", "type-unfamiliar", "system-message-unsupported", "text-after-tool-use"),
    *("cache-", "refused-request-repeated", "truncated-tool-use", "discarded-turn-executed"),
)
# It moves calls behind thinking, and keeps thinking across its own summaries. No user builds that history.
OWN_REFUSALS = ("thinking-prefix-changed",)
# The fields for which the user can give a value, and whose default may change with the version.
DEFAULTED_FIELDS = ("model", "max_tokens", "thinking", "output_config.effort")
OWN_FIELDS = ("metadata", "context_management", "thinking.display")
# How long it may take to send a request that is due, and to notice that a sub-agent has ended.
PATIENCE_SECONDS = 5.0
SETTLING_SECONDS = 0.25

BETA = "claude-code-"
BILLING_HEADER = "x-anthropic-billing-header:"
_VERSION = re.compile(r"cc_version=(\d+\.\d+\.\d+)")
_IDENTITY = re.compile(r"You are (?:Claude Code|a Claude agent), [^\n]*Anthropic[^\n]*\Z")
_PRESET = re.compile(r"\nYou are an (?:interactive|agent)")
_AFTER_THE_PROMPT = re.compile(r"\n\n(?:Messages from the agent that launched you|Notes:\n- Agent threads).*", re.S)
_USERS_TOOL = re.compile(r"mcp__.+|StructuredOutput")
_DEFERRED = re.compile(rf"deferred tools[^\n]*{LOADING_TOOL}[^\n]*((?:\n[\w.-]+$)+)", re.M)
_FOLDER = re.compile(r"[Ww]orking directory: (.+)")

_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.S)
_SUB_AGENTS_REPORT = re.compile(r"<task-notification>.*?<result>(.*?)</result>", re.S)
# The user's own among the reminders, by the name that a finding gives it.
_USERS_CONTEXT = {
    "CLAUDE.md": re.compile(
        r"^Contents of [^\n]+\):\n\n(.*?)(?=\n\nContents of |\n</system-reminder>|\Z)", re.S | re.M
    ),
    "additionalContext": re.compile(r" hook additional context: (.*?)(?=\n\n|\n</system-reminder>|\Z)", re.S),
}
# An agent's id stays, since a later reply may name it.
_FRAMES = re.compile(
    r"\A(?:Tool loaded\.|\(no content\))\Z|\A\[Subagent hand-back\][^\n]*\n"
    r"|\AAsync agent launched[^\n]*(\nagentId: \w+).*|(\nagentId: \w+) \([^\n]*\n<usage>.*",
    re.S,
)


def isolated_settings(home: str) -> Json:
    """The program looks for instructions in every folder above the project, and in a file that git ignores."""
    return {"claudeMdExcludes": ["**/CLAUDE.local.md", f"{home}/CLAUDE.md", f"{home}/.claude/**"]}


def _is_preamble(text: str) -> bool:
    return text.startswith(BILLING_HEADER) or _IDENTITY.match(text) is not None


def has_sent(system: list[Json]) -> bool:
    """Whether the program sent the request that has these blocks in `system`."""
    return bool(system) and _is_preamble(as_text(system[0].get("text")))


def version(system: list[Json]) -> str:
    return found[1] if (found := _VERSION.search(text_of(system[:1]))) else ""


def session(fields: Json) -> object:
    """A value that is equal for the requests of one run of the program."""
    return as_dict(fields.get("metadata")).get("user_id")


def is_users_tool(name: object) -> bool:
    return _USERS_TOOL.fullmatch(as_text(name)) is not None


def deferred_tools(history: Prefix) -> list[str]:
    """The tools that the history only names. A call to one is run even if no request has declared it."""
    texts = (text_of(part.message.blocks) for part in history.tail() if part.message.role != "assistant")
    return [name for text in texts for listed in _DEFERRED.findall(text) for name in listed.split()]


def loading_call(names: list[str]) -> Json:
    return {"name": LOADING_TOOL, "input": {"query": f"select:{','.join(names)}", "max_results": len(names)}}


def folder(history: Prefix) -> str:
    """The program's working directory."""
    found = _FOLDER.search("\n".join(text_of(part.message.blocks) for part in history.truncated(2).tail()))
    return found[1] if found else ""


def is_preset(text: str) -> bool:
    """Whether a system prompt is Claude Code's own. Nothing marks where the user's `append` begins."""
    return _PRESET.match(text) is not None


def users_system(text: str) -> str:
    """The user's part of a block of `system`."""
    return "" if _is_preamble(text) else _AFTER_THE_PROMPT.sub("", text)


def users_text(text: str) -> str:
    """A text of a user message without the program's words. Of a sub-agent's end, that leaves its report."""
    unwrapped = _REMINDER.sub(lambda reminder: "\n".join(_SUB_AGENTS_REPORT.findall(reminder[0])), text)
    unwrapped = _FRAMES.sub(r"\1\2", unwrapped)
    return text if unwrapped == text else unwrapped.strip()


def _users_context(blocks: list[Json]) -> Iterator[Json]:
    """Blocks of their own, so that a lost question is not taken for a small edit of a long text."""
    text = text_of(blocks)
    for name, pattern in _USERS_CONTEXT.items():
        yield from ({"type": name, "text": found} for found in pattern.findall(text))


def _users_block(block: Json) -> Json:
    if type_of(block) == "tool_result":
        return block | {"content": list(map(_users_block, blocks_of(block.get("content"))))}
    return block | {"text": users_text(as_text(block.get("text")))} if type_of(block) == "text" else block


def users_message(message: Any) -> Any:
    """The user's part of a message. `None` if all of the message is the program's."""
    role, blocks = as_dict(message).get("role"), blocks_of(as_dict(message).get("content"))
    if role == "assistant":
        return message
    # Sub-agents that end together report in any order.
    blocks = sorted(blocks, key=lambda block: _SUB_AGENTS_REPORT.findall(text_of([block])))
    content = [*(map(_users_block, blocks) if role == "user" else ()), *_users_context(blocks)]
    return {"role": role, "content": content} if content or role == "user" else None
