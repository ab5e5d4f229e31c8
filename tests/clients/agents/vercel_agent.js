// Vercel's AI SDK. Flags: --stream, --container.

import { anthropic, forwardAnthropicContainerIdFromLastStep } from "@ai-sdk/anthropic";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";
import { CALLERS, MODEL, QUESTION, SCHEMA, TOOLS } from "./site_tools.js";

const providerOptions = { anthropic: { allowedCallers: CALLERS } };
const ownTools = TOOLS.map(({ name, description, run }) => [
  name,
  tool({ description, inputSchema: jsonSchema(SCHEMA), execute: run, providerOptions }),
]);
const result = await (process.argv.includes("--stream") ? streamText : generateText)({
  model: anthropic(MODEL),
  maxOutputTokens: 1024,
  prompt: QUESTION,
  tools: {
    ...Object.fromEntries(ownTools),
    web_search: anthropic.tools.webSearch_20250305(),
    code_execution: anthropic.tools.codeExecution_20260120(),
  },
  stopWhen: stepCountIs(10),
  prepareStep: process.argv.includes("--container") ? forwardAnthropicContainerIdFromLastStep : undefined,
});
console.log(await result.text);
