"""What the Claude Agent SDK's own tools cost in a run that never calls them."""

from __future__ import annotations

from ..protocol.agent_sdk import is_users_tool
from ..protocol.blocks import of_type
from ..protocol.exchange import Exchange
from ..protocol.tokens import tool_weight
from ..protocol.values import as_text
from .requests import RequestCost


def _is_from_agent_sdk(exchange: Exchange) -> bool:
    """A transcript keeps the program's betas, and not all of its system prompt."""
    has_beta = any(beta.startswith("claude-code-") for beta in exchange.envelope.betas or ())
    return has_beta or exchange.params.is_from_agent_sdk


def idle_built_in_tools(exchanges: list[Exchange], costs: list[RequestCost], input_tokens: int) -> str | None:
    """A note for a run whose input is mostly built-in tools that it never called. There is a cost for each exchange."""
    called = {as_text(call.get("name")) for exchange in exchanges for call in of_type(exchange.content, "tool_use")}
    idle: dict[str, None] = {}
    tokens = 0.0
    for exchange, cost in zip(exchanges, costs, strict=True):
        for tool in exchange.params.tools if _is_from_agent_sdk(exchange) else ():
            name = as_text(tool.get("name"))
            # A deferred tool is not in the prompt.
            if not (name in called or is_users_tool(name) or tool.get("defer_loading")):
                idle[name] = None
                tokens += cost.parts["tools"] * tool_weight(tool) / exchange.params.tools_end[1]
    if tokens * 2 <= input_tokens:
        return None
    return (
        f"Built-in tools that were never called make up an estimated {tokens / input_tokens:.0%} of the input: "
        f"{', '.join(idle)}. Name the ones that the agent needs in the Agent SDK's option `tools`."
    )
