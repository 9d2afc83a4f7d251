// Run by tests/client.rs, which provides the worker and the sites, and checks the pods afterwards.

import assert from "node:assert/strict";
import { connect } from "@nats-io/transport-node";
import { Decocast } from "../../clients/deno/mod.ts";

const [namespace, traceparent] = Deno.args;
const as = (user) =>
  connect({ servers: Deno.env.get("NATS_URL"), user, pass: user, inboxPrefix: `_${user.toUpperCase()}` });
const nats = await as("admin");
const decocast = new Decocast(nats, { maxContent: 4 * 2 ** 20 });
const good = `${namespace}/good`, bad = `${namespace}/bad`;
const live = async (publish) => await decocast.waitUntilLive(await decocast.publish(good, publish));

const first = await decocast.publish(good, {
  content: { n: 1, site: {} },
  id: "pub-é",
  commit: "9f2c1ab",
  traceparent,
});
const { results: [result], ...rest } = await decocast.waitUntilLive(first);
assert.deepEqual(rest, { live: true, unanswered: [] });
assert.deepEqual([result.id, result.commit, result.traceId, result.sequence], [
  "pub-é",
  "9f2c1ab",
  traceparent.split("-")[1],
  "1",
]);
assert.deepEqual({ ...result.pods[0], name: "" }, {
  name: "",
  state: "POD_STATE_DELIVERED",
  cause: "",
  httpStatus: 200,
  attempts: 1,
});
assert.ok(Date.parse(result.finishedAt) >= Date.parse(result.publishedAt));

// Both of these begin to wait after the result was stored.
assert.deepEqual((await decocast.waitUntilLive(structuredClone(first))).results, [result]);
const again = await decocast.publish(good, { content: { n: 99, site: {} }, id: "pub-é" });
assert.deepEqual([again.duplicate, await decocast.waitUntilLive(again)], [true, {
  live: false,
  results: [result],
  unanswered: [],
}]);
const repeated = { content: { n: 1, site: {} }, id: "pub-é" };
assert.ok((await live(repeated)).live);

for (const [n, pad] of [[2, '"'.repeat(300_000)], [3, "x".repeat(3 * 2 ** 20)]]) {
  assert.ok((await live({ content: { n, pad }, traceparent: "nonsense\r\n" })).live);
}
assert.ok((await live({ content: new TextEncoder().encode('\ufeff{"n":4,"a":1}') })).live);
assert.ok((await live({ content: '{"n":5, "price":1.10,"lone":"\ud800"}', clusters: ["eks"] })).live);

assert.ok(!(await live(repeated)).live, "later publishes have replaced it");

const failed = await decocast.waitUntilLive(await decocast.publish(bad, { content: { n: 1 } }));
assert.deepEqual([failed.live, failed.results[0].reason], [false, "MissingReloadToken"]);

const stored = await decocast.publish(bad, { stored: true }), stop = new AbortController();
await assert.rejects(decocast.waitUntilLive(stored, { signal: stop.signal, onResult: () => stop.abort() }), {
  name: "AbortError",
});
const waiting = await decocast.waitUntilLive(stored, { timeoutMs: 50 });
assert.deepEqual([waiting.live, waiting.unanswered, waiting.results[0].reason], [false, ["eks"], "ContentUnavailable"]);

const [fit] = await decocast.check(good), [unfit] = await decocast.check(bad);
assert.deepEqual([fit.verdict, fit.revisions[0].hasToken, unfit.verdict, unfit.pods[0].httpStatus], [
  "VERDICT_HOT_SWAP",
  true,
  "VERDICT_FULL_DEPLOY",
  401,
]);

assert.deepEqual([fit.pods[0].sync, unfit.pods[0].sync], ["SYNC_CURRENT", "SYNC_STALE"]);

// Its pod refuses this. The test then mends the pod, and replays the letter.
const late = await decocast.publish(`${namespace}/late`, { content: { n: 1 } });
let replayed = await decocast.waitUntilLive(late);
for (let tries = 0; !replayed.live && tries < 600; tries++) {
  await new Promise((resolve) => setTimeout(resolve, 100));
  replayed = await decocast.waitUntilLive(late);
}
assert.deepEqual([replayed.live, replayed.results.map((result) => result.replay)], [true, [1]]);

const deep = `{"a":${"[".repeat(256)}${"]".repeat(256)}}`;
for (
  const content of [
    {},
    { __resolveType: "a.tsx" },
    "",
    "[1]",
    '"x"',
    '{"a":1,}',
    deep,
    { a: "x".repeat(5 * 2 ** 20) },
    new Uint8Array([255]),
  ]
) {
  await assert.rejects(decocast.publish(good, { content }), { code: "InvalidContent" });
}
for (
  const [target, publish] of [["a.>", { stored: true }], [good, {}], [good, { stored: true, id: "a\nb" }], [good, {
    stored: true,
    clusters: ["mars"],
  }]]
) {
  await assert.rejects(decocast.publish(target, publish), { code: "InvalidArgument" });
}
const [worker, root] = [await as("worker"), await as("root")];
await assert.rejects(new Decocast(worker).publish(good, { stored: true }), { code: "Refused" });
await assert.rejects(new Decocast(root, { prefix: "unused" }).publish(good, { stored: true }), { code: "NoWorker" });
await Promise.all([nats, worker, root].map((connection) => connection.close()));
await assert.rejects(decocast.publish(good, { stored: true }), { code: "Unavailable" });
