// Publishes content number 1 with the process's variables, and prints what became of it. Arguments: a target and an id.

import { Decocast } from "../../clients/deno/mod.ts";

const [target, id] = Deno.args;
const decocast = await Decocast.connect();
const content = '{"n":1,"site":{"title":"Shop"}}';
const published = await decocast.publish(target, { content, id });
console.log(JSON.stringify({ ...published, ...await decocast.waitUntilLive(published) }));
await decocast.close();
