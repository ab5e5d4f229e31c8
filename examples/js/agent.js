// The code under test: a tool loop that knows nothing of the fake.

const FORECASTS = { Oslo: "Rain, 6 °C", Rome: "Sun, 21 °C" };
const TOOLS = [
  {
    name: "get_weather",
    description: "Today's forecast for a city.",
    input_schema: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
];

function resultOf(call) {
  const forecast = FORECASTS[call.input.city];
  const outcome = forecast ? { content: forecast } : { content: "No forecast for that city", is_error: true };
  return { type: "tool_result", tool_use_id: call.id, ...outcome };
}

/** @param {import("@anthropic-ai/sdk").default} client @param {string} question */
export async function ask(client, question) {
  const messages = [{ role: "user", content: question }];
  for (let round = 0; round < 10; round++) {
    const request = { model: "claude-sonnet-5", max_tokens: 1024, tools: TOOLS, messages };
    const { content, stop_reason } = await client.messages.stream(request).finalMessage();
    if (stop_reason !== "tool_use") return content.map((block) => block.text ?? "").join("");
    const calls = content.filter((block) => block.type === "tool_use");
    messages.push({ role: "assistant", content }, { role: "user", content: calls.map(resultOf) });
  }
  throw new Error("The model gave no answer in ten rounds");
}
