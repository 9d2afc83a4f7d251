// Prints how many messages the client sends to NATS for a diff, the history and a rollback. Argument: a target.

import { connectToNats, Decocast } from "../../clients/deno/mod.ts";

const [target] = Deno.args, nats = await connectToNats(), decocast = new Decocast(nats), counted = {};
for (const call of ["diff", "history", "rollback"]) {
  const before = nats.stats().outMsgs, answer = await decocast[call](target);
  counted[call] = nats.stats().outMsgs - before;
  if (call === "history") counted.entries = answer.length;
}
console.log(JSON.stringify(counted));
await decocast.close();
