"""An agent on the Claude Agent SDK, with a tool, a hook and a sub-agent. Run it with a customer's request."""

import asyncio
import sys
from pathlib import Path

import claude_agent_sdk
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    HookMatcher,
    ResultMessage,
    create_sdk_mcp_server,
    tool,
)

REFUND = "mcp__shop__refund"
LIMIT = 100
# Without a path, the package may fall back to another `claude` on PATH.
PROGRAM = Path(claude_agent_sdk.__file__).with_name("_bundled") / (
    "claude.exe" if sys.platform == "win32" else "claude"
)

refunded = []


@tool("refund", "Pay an amount in euros back to the customer.", {"amount": int})
async def refund(arguments):
    refunded.append(arguments["amount"])
    return {"content": [{"type": "text", "text": f"Refunded {arguments['amount']} euros."}]}


async def deny_large_refunds(event, tool_use_id, context):
    amount = event["tool_input"].get("amount")
    if isinstance(amount, int) and amount <= LIMIT:
        return {}
    denial = {"permissionDecision": "deny", "permissionDecisionReason": f"A refund may be {LIMIT} euros at most."}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def options(**changes):
    auditor = AgentDefinition(description="Checks an order.", prompt="You audit orders for fraud.", tools=[REFUND])
    defaults = {
        "cli_path": PROGRAM,
        "system_prompt": "You handle refunds for a shop. Have the auditor check each order first.",
        "mcp_servers": {"shop": create_sdk_mcp_server("shop", tools=[refund])},
        "allowed_tools": [REFUND, "Agent"],
        "hooks": {"PreToolUse": [HookMatcher(matcher=REFUND, hooks=[deny_large_refunds])]},
        "agents": {"auditor": auditor},
    }
    return ClaudeAgentOptions(**defaults | changes)


async def _last_result(request, options):
    results = [each async for each in claude_agent_sdk.query(prompt=request, options=options)]
    return [each for each in results if isinstance(each, ResultMessage)][-1].result


def handle(request, **changes):
    """The agent's answer to a customer's request."""
    return asyncio.run(_last_result(request, options(**changes)))


if __name__ == "__main__":
    print(handle(" ".join(sys.argv[1:]) or "Order 7 arrived broken. Please refund it."))
