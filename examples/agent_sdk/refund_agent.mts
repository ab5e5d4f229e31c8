// The same agent in TypeScript. Run it with the path of the program that the package brings, and a customer's request.

import { createSdkMcpServer, query, tool, type HookCallback } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const REFUND = "mcp__shop__refund";
const LIMIT = 100;
const [program, request = "Order 7 arrived broken."] = process.argv.slice(2);

const refund = tool("refund", "Pay an amount in euros back to the customer.", { amount: z.number() }, async ({ amount }) => {
  console.log(`paid ${amount}`);
  return { content: [{ type: "text", text: `Refunded ${amount} euros.` }] };
});

const denyLargeRefunds: HookCallback = async (event) => {
  if (event.hook_event_name !== "PreToolUse" || (event.tool_input as { amount: number }).amount <= LIMIT) return {};
  const permissionDecisionReason = `A refund may be ${LIMIT} euros at most.`;
  return { hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision: "deny", permissionDecisionReason } };
};

const messages = query({
  prompt: request,
  options: {
    pathToClaudeCodeExecutable: program,
    systemPrompt: "You handle refunds for a shop. Have the auditor check each order first.",
    mcpServers: { shop: createSdkMcpServer({ name: "shop", tools: [refund] }) },
    allowedTools: [REFUND, "Agent"],
    hooks: { PreToolUse: [{ matcher: REFUND, hooks: [denyLargeRefunds] }] },
    agents: { auditor: { description: "Checks an order.", prompt: "You audit orders for fraud.", tools: [REFUND] } },
  },
});

for await (const message of messages) {
  if (message.type === "result" && message.subtype === "success") console.log(message.result);
}
