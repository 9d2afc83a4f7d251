// limits.rs runs this with the release's client, on a site whose wanted content no event carries.

import assert from "node:assert/strict";
import { Decocast, DecocastError } from "@deco/decocast";

const [target]: string[] = Deno.args;
const decocast: Decocast = await Decocast.connect();

await assert.rejects(decocast.get(target), { code: "Unavailable" });
await assert.rejects(decocast.diff(target), DecocastError);
await assert.rejects(decocast.patch(target, { unset: ["Banner"] }), DecocastError);
await decocast.close();
