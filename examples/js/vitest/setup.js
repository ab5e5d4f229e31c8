import { startServer } from "messages-replay";

// One server for every test file, unless one is running already.
export default async function setup() {
  if (!process.env.MESSAGES_REPLAY_URL) return (await startServer()).stop;
}
