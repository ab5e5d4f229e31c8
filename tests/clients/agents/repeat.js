// Runs an agent once for each line of stdin, and answers with a line of JSON. Its packages load only once.

import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { format } from "node:util";

const agent = pathToFileURL(process.argv[2]);
let runs = 0;
let printed = "";
console.log = console.warn = console.error = (...values) => (printed += `${format(...values)}\n`);

for await (const _ of createInterface({ input: process.stdin })) {
  printed = "";
  // A module runs once for each URL.
  const ending = await import(`${agent}?run=${runs++}`).then(
    () => ({ printed }),
    (error) => ({ name: error.name, error: error.message }),
  );
  process.stdout.write(`${JSON.stringify(ending)}\n`);
}
