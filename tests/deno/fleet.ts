// Run by tests/client_fleet.rs, one step at a time. Between the steps, that test stops workers and breaks pages.

import assert from "node:assert/strict";
import { connectToNats, Decocast } from "../../clients/deno/mod.ts";

const [step, namespace] = Deno.args;
const nats = await connectToNats(), decocast = new Decocast(nats), site = `${namespace}/acme`;
const retitled = async (title, reach) => {
  const blocks = await decocast.get(site, undefined, reach);
  return { ...blocks, Header: { ...blocks.Header, title } };
};
const isLive = async (published) => (await decocast.waitUntilLive(published)).live;
const until = async (isTrue) => {
  for (const deadline = Date.now() + 60_000; !await isTrue(); await new Promise((go) => setTimeout(go, 100))) {
    assert.ok(Date.now() < deadline, `never true: ${isTrue}`);
  }
};
const untilNewest = (isIt) => until(async () => isIt((await decocast.history(site))[0]));

const steps = {
  async waves() {
    const content = await retitled("two"), [found] = await decocast.history(site);
    const unknown = { code: "InvalidArgument", message: /there is no cluster ekss/ }, waves = [["ekss"]];
    await assert.rejects(decocast.publish(site, { content, waves }), unknown);
    await assert.rejects(decocast.review(site, { content, waves }), unknown);
    await assert.rejects(decocast.patch(site, { set: { A: {} }, waves }), unknown);

    const withVariables = new Decocast(nats, { variables: { DECOCAST_WAVES: "eks", DECOCAST_BAKE: "1h" } });
    const baking = await withVariables.publish(site, { content, guardHost: "shop.example", expect: found.revision });
    assert.deepEqual([baking.sequence, baking.bakingMs], ["1", 3_600_000]);
    const heard = new Set(), stop = new AbortController();
    const onResult = ({ cluster, wave, waves, reason }) => {
      heard.add(`${cluster} ${wave}/${waves} ${reason}`);
      if (heard.has("eks 1/2 NotificationSucceeded") && heard.has("gke 2/2 AwaitingWave")) stop.abort();
    };
    await assert.rejects(decocast.waitUntilLive(baking, { onResult, signal: stop.signal }), { name: "AbortError" });
    assert.deepEqual(await decocast.settledIn(baking), []);
    assert.deepEqual((await decocast.diff(site, "wanted", { content })).changed, []);

    const patched = await decocast.patch(site, { set: { A: {} }, waves: [["eks"]], bake: 250 });
    const { live, results } = await decocast.waitUntilLive(patched);
    assert.deepEqual([live, results.map(({ wave }) => wave).sort()], [true, [1, 2]]);
    assert.deepEqual(await decocast.get(site, undefined, { clusters: ["gke"] }), { ...content, A: {} });
    assert.deepEqual((await decocast.settledIn(patched)).sort(), ["eks", "gke"]);

    const back = await decocast.waitUntilLive(await withVariables.rollback(site, { to: found.sequence }));
    assert.deepEqual([back.live, back.results.map(({ waves }) => waves)], [true, [0, 0]]);
    assert.deepEqual(await decocast.settledIn(patched), []);

    // A program that may not read the variables publishes without waves.
    Deno.env.set("DECOCAST_WAVES", "ekss");
    await assert.rejects(decocast.review(site, { content }), unknown);
    Deno.permissions.revokeSync({ name: "env" });
    assert.ok(await isLive(await decocast.publish(site, { content: await decocast.get(site) })));
  },

  untilRiskyIsInEks: () => untilNewest(({ id, deliveredIn }) => id === "risky" && deliveredIn.includes("eks")),
  untilRiskyIsLive: () => untilNewest(({ deliveredIn }) => deliveredIn.length === 2),

  async withdrawn() {
    const { sequence, withdrawn } = (await decocast.history(site)).find(({ id }) => id === "risky");
    assert.match(withdrawn, /in eks, the bake failed/);
    const published = { target: site, sequence, duplicate: false, clusters: ["eks", "gke"], resultsAfter: 0 };
    const { live, results } = await decocast.waitUntilLive(published);
    assert.deepEqual([live, results.map(({ outcome }) => outcome)], [false, Array(2).fill("OUTCOME_DELIVERED")]);
    assert.deepEqual(await decocast.settledIn(published), []);
  },

  async skipped() {
    const publish = { content: await retitled("two"), id: "two" }, published = await decocast.publish(site, publish);
    const { live, results } = await decocast.waitUntilLive(published);
    const skipped = results.filter(({ outcome }) => outcome === "OUTCOME_SKIPPED").map(({ reason }) => reason);
    assert.deepEqual([live, skipped], [true, ["NotInCluster", "NotInCluster"]]);
    assert.deepEqual(await decocast.settledIn(published), ["eks"]);
    assert.deepEqual(await decocast.review(site, publish), { findings: [] });

    const nowhere = await decocast.publish(site, { content: publish.content, clusters: ["gke"] });
    const ended = await decocast.waitUntilLive(nowhere);
    assert.deepEqual([ended.live, ended.unanswered], [false, []]);

    // The wait for a repeat takes as many requests, however many results the site has.
    const again = await decocast.publish(site, publish);
    const requests = async () => {
      const before = nats.stats().outMsgs;
      assert.ok(await isLive(again));
      return nats.stats().outMsgs - before;
    };
    const few = await requests();
    for (let n = 0; n < 3; n++) await isLive(await decocast.publish(site, { stored: true, clusters: ["gke"] }));
    assert.equal(await requests(), few);
  },

  untilHeld: () => untilNewest(({ results }) => results.some(({ reason }) => reason === "Held")),

  async away() {
    const reach = { timeoutMs: 3_600_000 }, replies = await decocast.check(site, reach);
    assert.deepEqual(replies.filter(({ unanswered }) => unanswered).map(({ cluster }) => cluster), ["gke"]);
    const { verdict, hold, wanted } = replies.find(({ cluster }) => cluster === "eks");
    assert.deepEqual([verdict, hold.scope, wanted.heldSequences.length], ["VERDICT_HOT_SWAP", namespace, 1]);
    assert.ok(Date.parse(hold.until) > Date.parse(hold.since));

    const { Header: _header, ...content } = await retitled("three", { clusters: ["eks"] });
    const { findings, unanswered } = await decocast.review(site, { content, ...reach });
    assert.deepEqual([findings[0].kind, unanswered], ["DanglingReference", ["gke"]]);
    await assert.rejects(decocast.publish(site, { content, expect: "0".repeat(12), ...reach }), { code: "Conflict" });
    // The cluster that is away may be the one that has the site.
    await assert.rejects(decocast.review(`${namespace}/other`, { content, ...reach }), { code: "Unavailable" });
  },
};

await steps[step]();
await decocast.close();
