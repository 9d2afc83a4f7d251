// Run by tests/stories. Each line of the input is a call of the client, and each line of the output answers one.
// An answer has the exit status that the command would have, so that one model judges both.

import process from "node:process";
import { createInterface } from "node:readline";
import { Decocast, DecocastError } from "../../clients/deno/mod.ts";

const decocast = await Decocast.connect();

async function call({ method, target, options, waitMs }) {
  if (method === "get") return { exit: 0, value: await decocast.get(target, undefined, options) };
  const value = await decocast[method](target, options);
  if (waitMs === null) return { exit: 0, value };
  const { live, unanswered } = await decocast.waitUntilLive(value, { timeoutMs: waitMs });
  return { exit: live ? 0 : unanswered.length > 0 ? 2 : 1, value };
}

function failed(error) {
  return error instanceof DecocastError
    ? { exit: 2, error: `${error.code}: ${error.message}` }
    : { exit: -1, error: error.stack };
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  call(request).catch(failed).then((answer) => console.log(JSON.stringify({ id: request.id, ...answer })));
}
await decocast.close();
