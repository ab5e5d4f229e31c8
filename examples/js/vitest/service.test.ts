import { once } from "node:events";
import type { AddressInfo } from "node:net";
import Anthropic from "@anthropic-ai/sdk";
import { withFake } from "messages-replay";
import { afterAll, beforeAll, expect, test } from "vitest";
import { weatherService } from "../service.js";

// The service gets the server's bare URL. Only one fake answers there, so these tests run one after the other.
const service = weatherService(new Anthropic({ baseURL: process.env.MESSAGES_REPLAY_URL, apiKey: "dummy" }));
const post = (body: string) =>
  fetch(`http://127.0.0.1:${(service.address() as AddressInfo).port}`, { method: "POST", body });

beforeAll(async () => void (await once(service.listen(0, "127.0.0.1"), "listening")));
afterAll(() => void service.close());

test("the service passes the answer on", () =>
  withFake({ default: true, turns: [{ response: "Take an umbrella" }] }, async () => {
    expect(await (await post("Oslo?")).text()).toBe("Take an umbrella");
  }));

test("the service survives an API that stays down", () =>
  withFake({ default: true, turns: [{ faults: [{ type: "server_error", times: 3 }] }] }, async () => {
    expect((await post("Oslo?")).status).toBe(502);
  }));
