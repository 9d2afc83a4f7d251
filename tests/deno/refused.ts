// Connects many times with credentials that NATS refuses. About one refusal in a hundred ends in a reset.

import assert from "node:assert/strict";
import { Decocast } from "../../clients/deno/mod.ts";

for (let attempt = 0; attempt < 1000; attempt++) await assert.rejects(Decocast.connect(), { code: "Refused" });
