import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { startServer, withFake } from "messages-replay";
import { ask } from "../agent.js";

const clientOf = (fake) => new Anthropic({ baseURL: fake.url, apiKey: "dummy" });

describe("the weather agent", { concurrency: true }, () => {
  // A server for this file, unless one is running already.
  let server;
  before(async () => (server = process.env.MESSAGES_REPLAY_URL ? undefined : await startServer()));
  after(() => server?.stop());

  it("plays a cassette from the folder `cassettes`", () =>
    withFake({ cassette: "two-cities" }, async (fake) => {
      assert.equal(await ask(clientOf(fake), "Oslo or Rome?"), "Rome is warmer.");
    }));

  it("takes further turns in the middle of a test", () =>
    withFake({ turns: [{ response: "First" }] }, async (fake) => {
      assert.equal(await ask(clientOf(fake), "One"), "First");
      await fake.append({ response: "Second" });
      assert.equal(await ask(clientOf(fake), "Two"), "Second");
    }));

  it("is caught taking a pause for the answer, although nothing throws", async () => {
    const pause = { content: [{ type: "server_tool_use", name: "web_search", input: {} }], stop_reason: "pause_turn" };
    const turns = [{ response: pause }, { response: "Rain" }];
    const run = withFake({ turns, ignore: "reply-impossible" }, (fake) => ask(clientOf(fake), "Oslo?"));
    await assert.rejects(run, /pause-turn-abandoned/);
  });

  for (let number = 0; number < 20; number++) {
    it(`gets answer ${number}, and no other test's`, () =>
      withFake({ turns: [{ response: `Answer ${number}` }] }, async (fake) => {
        assert.equal(await ask(clientOf(fake), "The same question"), `Answer ${number}`);
      }));
  }
});
