// The control routes of `messages-replay serve`. This is CommonJS, so that both `import` and Jest's `require` load it.
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
// Not `fetch`, which tests mock, and which a simulated browser replaces with one that sends an `Origin`.
const http = require("node:http");
const { createInterface } = require("node:readline");
const { text } = require("node:stream/consumers");

/** @typedef {import("./messages-replay.cjs").Connection} Connection */
/** @typedef {import("./messages-replay.cjs").Verdict} Verdict */

class FindingsError extends Error {
  name = "FindingsError";

  /** @param {Verdict} verdict @param {ErrorOptions} [options] */
  constructor(verdict, options) {
    super(verdict.text, options);
    // Test runners print an error's enumerable properties, which would say everything twice.
    Object.defineProperty(this, "verdict", { value: verdict });
  }
}

/** @param {Connection} server @param {string} method @param {string} path @param {object} [body] */
async function control({ url, token }, method, path, body) {
  if (!url) throw new Error("messages-replay: no server is named; call startServer(), or set MESSAGES_REPLAY_URL");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const json = JSON.stringify(body, withPatterns);
  const request = http.request(new URL(`/_replay/fakes${path}`, url), { method, headers }).end(json);
  const [response] = await once(request, "response").catch((cause) => {
    throw new Error(`messages-replay: no server answers at ${url}: ${cause.message || cause.code}`, { cause });
  });
  const answer = await text(response);
  if (response.headers["content-type"] !== "application/json" || response.headers["request-id"]) {
    throw new Error(`messages-replay: ${url} has no control routes; start \`messages-replay serve\` with no cassette`);
  }
  if (response.statusCode >= 400) throw new Error(`messages-replay: ${JSON.parse(answer).error.message}`);
  return JSON.parse(answer);
}

/** A RegExp would become `{}`. @param {string} _key @param {unknown} value */
function withPatterns(_key, value) {
  if (Object.prototype.toString.call(value) !== "[object RegExp]") return value;
  const { flags, source } = /** @type {RegExp} */ (value);
  const inline = flags.replace(/[^ims]/g, "");
  return { pattern: inline ? `(?${inline})${source}` : source };
}

/** @type {typeof import("./messages-replay.cjs").createFake} */
async function createFake(options = {}, connection = {}) {
  const { url = process.env.MESSAGES_REPLAY_URL, token = process.env.MESSAGES_REPLAY_TOKEN } = connection;
  const server = { url, token };
  const made = await control(server, "POST", "", options);
  const path = `/${made.id}`;
  /** @type {Promise<Verdict> | undefined} */
  let ending;
  const verdict = ({ cutShort = false } = {}) => (ending ??= control(server, "DELETE", `${path}?cut_short=${cutShort}`));
  return {
    ...made,
    append: async (...turns) => void (await control(server, "POST", `${path}/turns`, { turns })),
    requests: async () => (await control(server, "GET", path)).requests,
    findings: async () => (await control(server, "GET", path)).findings,
    verdict,
    async end(options) {
      const result = await verdict(options);
      if (!result.passed) throw new FindingsError(result);
      return result;
    },
  };
}

/** @type {typeof import("./messages-replay.cjs").withFake} */
async function withFake(options, body, connection) {
  const fake = await createFake(options, connection);
  let result;
  try {
    result = await body(fake);
  } catch (error) {
    // A finding is usually why the test failed, so it comes first.
    const verdict = await fake.verdict({ cutShort: true }).catch(() => undefined);
    if (!verdict || verdict.passed || error instanceof FindingsError) throw error;
    throw new FindingsError(verdict, { cause: error });
  }
  await fake.end();
  return result;
}

/** @type {typeof import("./messages-replay.cjs").startServer} */
async function startServer({ command = ["messages-replay"], args = [], cwd } = {}) {
  const [program, ...rest] = [command].flat();
  const child = spawn(program, [...rest, "serve", ...args], { cwd, stdio: ["ignore", "pipe", "pipe"] });
  const kill = () => child.kill();
  await once(child, "spawn").catch((cause) => {
    const help = "install it with pip or name it in `command`, and see that `cwd` exists";
    throw new Error(`messages-replay: cannot run \`${program}\`; ${help}`, { cause });
  });
  process.once("exit", kill);
  const ended = Promise.all([once(child, "close"), text(child.stderr)]).then(([[status], said]) => {
    process.off("exit", kill);
    return { status, said: said.trim() };
  });
  const { value: url } = await createInterface({ input: child.stdout })[Symbol.asyncIterator]().next();
  if (!url) throw new Error(`messages-replay: the server did not start\n${(await ended).said}`);
  // Workers and other children that start from now on inherit it.
  process.env.MESSAGES_REPLAY_URL = url;
  return {
    url,
    async stop() {
      if (process.env.MESSAGES_REPLAY_URL === url) delete process.env.MESSAGES_REPLAY_URL;
      kill();
      const { status, said } = await ended;
      if (status) throw new Error(said);
    },
  };
}

module.exports = { FindingsError, createFake, startServer, withFake };
