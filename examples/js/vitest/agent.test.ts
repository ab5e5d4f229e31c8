import Anthropic from "@anthropic-ai/sdk";
import { type Fake, type Turn, withFake } from "messages-replay";
import { expect, test } from "vitest";
import { ask } from "../agent.js";

const clientOf = (fake: Fake) => new Anthropic({ baseURL: fake.url, apiKey: "dummy" });
const weatherIn = (city: string) => ({ name: "get_weather", input: { city } });

test.concurrent("one failed lookup spares the other", () =>
  withFake({ turns: [{ response: [weatherIn("Oslo"), weatherIn("Atlantis")] }, { response: "Rain" }] }, async (fake) => {
    expect(await ask(clientOf(fake), "Oslo or Atlantis?")).toBe("Rain");
    const [, second] = await fake.requests();
    expect(second.tool_results.map((result) => result.is_error)).toEqual([false, true]);
  }),
);

test.concurrent("an overloaded API is tried again", () =>
  withFake({ turns: [{ faults: ["overloaded"], response: "Hello" }] }, async (fake) => {
    expect(await ask(clientOf(fake), "Hi")).toBe("Hello");
    expect((await fake.requests()).map((request) => request.status)).toEqual([529, 200]);
  }),
);

test.concurrent("two questions at once each get their own script", () => {
  const turns: Turn[] = [
    { when: { text: /oslo/i }, response: [weatherIn("Oslo")] },
    { response: "Rain" },
    { when: { text: "Rome" }, response: "Sun" },
  ];
  return withFake({ turns }, async (fake) => {
    const answers = ["And in Rome?", "How is OSLO?"].map((question) => ask(clientOf(fake), question));
    expect(await Promise.all(answers)).toEqual(["Sun", "Rain"]);
  });
});

test.concurrent.for(Array.from({ length: 20 }, (_, number) => `Answer ${number}`))("%s reaches its own test", (answer) =>
  withFake({ turns: [{ response: [weatherIn("Rome")] }, { response: answer }] }, async (fake) => {
    expect(await ask(clientOf(fake), "The same question")).toBe(answer);
  }),
);
