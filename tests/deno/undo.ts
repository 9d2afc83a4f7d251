// Run by tests/undo.rs, which provides the worker and the sites. The site "held" is frozen on a publish.

import assert from "node:assert/strict";
import { connect } from "@nats-io/transport-node";
import { Decocast } from "../../clients/deno/mod.ts";

const [namespace, file] = Deno.args;
const nats = await connect({ servers: Deno.env.get("NATS_URL"), user: "admin", pass: "admin", inboxPrefix: "_ADMIN" });
const decocast = new Decocast(nats), site = `${namespace}/acme`, held = `${namespace}/held`;
const one = JSON.parse(Deno.readTextFileSync(file));
const { Header: _header, ...headless } = one;
const ended = async (publishing) => (await decocast.waitUntilLive(await publishing)).results[0];
const titleOf = async (sequence) => (await decocast.get(site, sequence)).Header.title;

await assert.rejects(decocast.rollback(site), { code: "NoContent" });
await assert.rejects(decocast.get(`${namespace}/none`), { code: "NoSuchSite" });
const stored = await ended(decocast.publish(site, { stored: true }));
const first = await ended(decocast.publish(site, { content: one, author: "ana", note: "é", guard: "canary" }));
assert.deepEqual([first.author, first.note, first.findings, first.changedBlocks], ["ana", "é", [], 1]);
assert.match(first.message, /canary .* passed/);
assert.deepEqual([await titleOf(stored.sequence), await titleOf()], ["stored", "one"]);

const long = { text: "x".repeat(2 ** 21) };
assert.deepEqual(await decocast.review(site, { content: { ...one, long } }), { findings: [] });
const { findings } = await decocast.review(site, { content: { ...headless, long } });
assert.deepEqual([findings.length, findings[0].kind], [10, "DanglingReference"]);
assert.deepEqual((await decocast.diff(site, "wanted", { content: headless })).removed, ["Header"]);

// None of these builds on the refused publish before them, and none loses another's block.
const refused = await decocast.publish(site, { content: headless, guard: "GUARD_REFUSE" });
const ids = ["A", "B b", "__proto__", "long"];
await Promise.all(ids.map((id) => decocast.patch(site, { set: { [id]: id === "long" ? long : { id } } })));
const sections = [{ __resolveType: "A", "a key": null }, ...one["pages-1"].sections];
const set = { "pages-1": { ...one["pages-1"], sections, path: "/sales" } };
const patched = await ended(decocast.patch(site, { set, unset: ["pages-9"], guard: "refuse" }));
assert.equal((await ended(refused)).reason, "ContentRefused");
const diff = await decocast.diff(site, first.sequence, patched.sequence);
assert.deepEqual([diff.added.toSorted(), diff.removed], [ids, ["pages-9"]]);
assert.deepEqual(diff.changed[0].fields.map((field) => field.path), ["path", "sections[0]"]);
assert.deepEqual(await decocast.diff(site), { ...diff, added: [] });

const history = (await decocast.history(site)).filter(({ cause }) => cause !== "found");
assert.deepEqual(history.map((entry) => entry.liveIn.length), [1, 0, 0, 0, 0, 0, 0, 0]);
assert.deepEqual([history[0].sequence, history.at(-2).author], [patched.sequence, "ana"]);
assert.equal(history.at(-3).results[0].findings.length, 10);

const back = await decocast.rollback(site, { to: first.sequence });
assert.deepEqual([(await ended(back)).restores, await decocast.get(site)], [first.sequence, one]);
const further = await decocast.rollback(site);
assert.deepEqual([further.to, (await decocast.waitUntilLive(further)).live], [stored.sequence, true]);

assert.deepEqual({ ...(await decocast.review(held, { content: one })).hold, since: "" }, {
  author: "ana",
  note: "sale",
  since: "",
  scope: held,
});
await assert.rejects(decocast.patch(held, { unset: ["pages-9"] }), { code: "Held", message: /by ana: sale/ });
const waiting = await decocast.rollback(held, { to: 1 }), stop = new AbortController();
const onResult = (result) => stop.abort(new Error(result.reason));
await assert.rejects(decocast.waitUntilLive(waiting, { signal: stop.signal, onResult }), { message: "Held" });

await assert.rejects(decocast.get(site, 1), { code: "NoContent", message: /not a publish to this site/ });
await assert.rejects(decocast.get(site, 999), { code: "NoContent", message: /no longer kept/ });
for (const change of [{}, { unset: ["none"] }, { set: { A: {} }, unset: ["A"] }, { set: { A: undefined } }]) {
  await assert.rejects(decocast.patch(site, change), { code: "InvalidArgument" });
}
for (const details of [{ guard: "strict" }, { guardPaths: ["//elsewhere"] }, { guardHost: "a:99999" }]) {
  await assert.rejects(decocast.publish(site, { content: one, ...details }), { code: "InvalidArgument" });
}
console.log(JSON.stringify({ from: first.sequence, to: patched.sequence, diff }));
await decocast.close();
