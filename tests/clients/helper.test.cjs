const assert = require("node:assert/strict");
const { after, before, describe, it } = require("node:test");
const { FindingsError, createFake, startServer, withFake } = require("messages-replay");

const connection = { token: "secret" };

async function send(url, content) {
  const response = await fetch(`${url}/v1/messages`, {
    method: "POST",
    headers: { "x-api-key": "dummy", "anthropic-version": "2023-06-01" },
    body: JSON.stringify({ model: "claude-sonnet-5", max_tokens: 9, messages: [{ role: "user", content }] }),
  });
  return (await response.json()).content?.[0].text;
}

describe("the helper", () => {
  let server;
  before(async () => (server = await startServer({ args: ["--token", "secret"] })));
  after(() => server.stop());

  it("gives what the body gives", async () => {
    const turns = [{ when: { text: /^b.c$/gis }, response: "Matched" }];
    assert.equal(await withFake({ turns }, (fake) => send(fake.url, "B\nC"), connection), "Matched");
  });

  it("fails for a finding that the client swallowed", async () => {
    const error = await withFake({}, (fake) => send(fake.url, "Hi"), connection).catch((error) => error);
    assert.ok(error instanceof FindingsError);
    assert.match(error.message, /\[no-matching-turn\].*\n {2}--> script, request 1/);
    assert.equal(error.verdict.findings[0].rule, "no-matching-turn");
  });

  it("keeps the test's own error, behind any finding", async () => {
    const own = new Error("mine");
    async function sendAndFail(fake) {
      await send(fake.url, "Hi");
      throw own;
    }
    const turns = [{ response: "Played" }, { response: "Never played" }];
    await assert.rejects(withFake({ turns }, sendAndFail, connection), (error) => error === own);
    await assert.rejects(withFake({}, sendAndFail, connection), { name: "FindingsError", cause: own });
  });

  it("ends a fake once", async () => {
    const fake = await createFake({}, connection);
    await send(fake.url, "Hi");
    assert.equal((await fake.findings()).length, 1);
    assert.equal((await fake.verdict()).passed, false);
    await assert.rejects(fake.end(), FindingsError);
    await assert.rejects(fake.requests(), /there is no fake/);
  });

  it("passes on what the server refuses", async () => {
    await assert.rejects(createFake(), /`--token`/);
    await assert.rejects(createFake({ turns: [{ respons: "Hi" }] }, connection), /did you mean `response`/);
  });

  it("says when no server is named", () => assert.rejects(createFake({}, { url: "" }), /call startServer/));
});

describe("a server", () => {
  it("that cannot start says why", async () => {
    await assert.rejects(startServer({ command: "no-such-program" }), /cannot run `no-such-program`/);
    await assert.rejects(startServer({ args: ["--ignore", "zzz"] }), /there is no rule `zzz`/);
  });

  it("with one cassette has no control routes", async () => {
    const server = await startServer({ args: ["parallel-site-check", "--ignore", "turns-unplayed"] });
    await assert.rejects(createFake(), /has no control routes/).finally(server.stop);
    await assert.rejects(createFake({}, { url: server.url }), /no server answers at/);
  });

  it("fails as it stops for a fake that was never ended", async () => {
    const server = await startServer();
    await createFake({ turns: [{ response: "Never" }] });
    await assert.rejects(server.stop(), /turns-unplayed/);
    assert.equal(process.env.MESSAGES_REPLAY_URL, undefined);
  });
});
