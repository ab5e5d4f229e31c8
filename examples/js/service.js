// A service around the loop. Its client is built once, and so has one base URL for all its life.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { ask } from "./agent.js";

/** @param {import("@anthropic-ai/sdk").default} client */
export function weatherService(client) {
  return createServer(async (request, response) => {
    try {
      response.end(await ask(client, await text(request)));
    } catch {
      response.writeHead(502).end("Try again later");
    }
  });
}
