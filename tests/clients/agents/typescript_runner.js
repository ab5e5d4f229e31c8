// The TypeScript SDK's tool runner. Flags: --stream.

import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { CALLERS, MODEL, QUESTION, SCHEMA, TOOLS } from "./site_tools.js";

const message = await new Anthropic().beta.messages.toolRunner({
  model: MODEL,
  max_tokens: 1024,
  tools: [
    ...TOOLS.map((tool) => betaTool({ ...tool, inputSchema: SCHEMA, allowed_callers: CALLERS })),
    { type: "web_search_20250305", name: "web_search" },
    { type: "code_execution_20260120", name: "code_execution" },
  ],
  messages: [{ role: "user", content: QUESTION }],
  stream: process.argv.includes("--stream"),
});
console.log(message.content.map((block) => block.text ?? "").join(""));
