// Run by tests/patching.rs. Arguments: a target whose content does not fit in a message, and how many patches to make.

import assert from "node:assert/strict";
import { Decocast } from "../../clients/deno/mod.ts";

const [target, count] = Deno.args, decocast = await Decocast.connect(), content = await decocast.get(target);
const patch = (n) => decocast.patch(target, { id: `client-${n}`, set: { [`client-${n}`]: {} } });

assert.deepEqual(await decocast.review(target, { content }), { findings: [] });
await assert.rejects(decocast.publish(target, { content, expect: "0000" }), { code: "Conflict" });
const published = await Promise.all(Array.from({ length: Number(count) }, (_, n) => patch(n)));
await Promise.all(published.map((it) => decocast.waitUntilLive(it)));
assert.equal((await patch(0)).sequence, published[0].sequence);
await decocast.close();
