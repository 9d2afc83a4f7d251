// Publishes a file, and waits until it is live. Arguments: a target and the file's path.

import assert from "node:assert/strict";
import { Decocast } from "../../clients/deno/mod.ts";

const [target, path] = Deno.args;
const decocast = await Decocast.connect();
const published = await decocast.publish(target, { content: await Deno.readTextFile(path) });
assert((await decocast.waitUntilLive(published)).live);
await decocast.close();
