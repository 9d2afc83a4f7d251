// Run by tests/diffs.rs. It holds the client's diffs to the table that the command is held to. With two files, it
// prints their diff instead.

import assert from "node:assert/strict";
import { between } from "../../clients/deno/diff.ts";

const parsed = (side) => typeof side === "string" ? JSON.parse(side) : side;

if (Deno.args.length > 0) {
  const [before, after] = Deno.args.map((path) => parsed(Deno.readTextFileSync(path)));
  console.log(JSON.stringify(between(before, after)));
} else {
  const { cases } = parsed(Deno.readTextFileSync(new URL("../cases/diffs.json", import.meta.url)));
  assert.ok(cases.length > 0);
  for (const { about, before, after, diff } of cases) {
    assert.deepEqual(between(parsed(before), parsed(after)), { added: [], removed: [], changed: [], ...diff }, about);
  }
}
