// Run by tests/client.rs, one step at a time. Between the steps, that test changes Decofiles and stops workers.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { connect } from "@nats-io/transport-node";
import { Decocast } from "../../clients/deno/mod.ts";

const [step, namespace] = Deno.args;
const nats = await connect({ servers: Deno.env.get("NATS_URL"), user: "admin", pass: "admin", inboxPrefix: "_ADMIN" });
const decocast = new Decocast(nats), site = `${namespace}/acme`, next = `${namespace}/next`;
const titleOf = async (name, target = site) => (await decocast.get(target, name)).Header.title;
const retitled = async (title) => {
  const blocks = await decocast.get(site);
  return { ...blocks, Header: { ...blocks.Header, title } };
};
const live = async (publishing) => {
  const published = await publishing, { live, results } = await decocast.waitUntilLive(published);
  assert.ok(live, JSON.stringify(results));
  return published;
};
const until = async (isTrue) => {
  for (const deadline = Date.now() + 60_000; !await isTrue(); await new Promise((go) => setTimeout(go, 100))) {
    assert.ok(Date.now() < deadline, `never true: ${isTrue}`);
  }
};
const untilLiveInBoth = (target, cause) =>
  until(async () => (await decocast.history(target)).some((it) => it.cause === cause && it.liveIn.length === 2));
const fieldsOf = (diff) => diff.changed.flatMap(({ fields }) => fields.map(({ before, after }) => [before, after]));

const steps = {
  async first() {
    await untilLiveInBoth(site, "found");
    await assert.rejects(decocast.diff(site), { code: "NoContent" });
    await assert.rejects(decocast.rollback(site), { code: "NoContent" });

    // The Decofile is never given this commit. The same content comes twice, in other bytes.
    const content = await retitled("bad"), [found] = await decocast.history(site);
    const bad = await live(
      decocast.publish(site, { content, forCommit: "bad0bad", author: "ana", expect: found.revision }),
    );
    assert.deepEqual(fieldsOf(await decocast.diff(site)), [["found", "bad"]]);
    const spaced = await live(decocast.publish(site, { content: JSON.stringify(content, null, 1) }));
    await assert.rejects(decocast.publish(site, { content, expect: found.revision }), { code: "Conflict" });
    await assert.rejects(decocast.rollback(site, { expect: found.revision }), { code: "Conflict" });

    const undo = { id: "undo", author: "bo", expect: spaced.revision.slice(0, 8) };
    const back = await live(decocast.rollback(site, undo));
    assert.deepEqual([back.to, back.undoes, await titleOf()], [found.sequence, spaced.revision, "found"]);
    const again = await live(decocast.rollback(site, undo));
    assert.deepEqual([again.duplicate, again.sequence, again.to], [true, back.sequence, back.to]);

    const onTopOfBad = { content: { ...content, Footer: {} } };
    assert.deepEqual((await decocast.review(site, onTopOfBad)).findings.map(({ kind }) => kind), [
      "RestoresRolledBack",
    ]);
    const refused = await decocast.publish(site, onTopOfBad);
    assert.equal((await decocast.waitUntilLive(refused)).live, false);
    assert.deepEqual(fieldsOf(await decocast.diff(site)), [["bad", "found"]]);
    assert.deepEqual((await decocast.diff(site, undefined, refused.sequence)).added, ["Footer"]);

    const history = await decocast.history(site), newer = history[1].time;
    assert.deepEqual(history.map(({ cause }) => cause), [undefined, "rollback", "publish", "publish", "found"]);
    assert.deepEqual(history.map(({ liveIn }) => liveIn.length), [0, 2, 0, 0, 0]);
    const [byAna, ...others] = await decocast.history(site, { author: "ana" });
    assert.deepEqual([byAna.sequence, byAna.commit, others], [bad.sequence, "bad0bad", []]);
    assert.deepEqual(await decocast.history(site, { since: newer }), history.slice(0, 2));
    const names = [bad.sequence, `rev:${bad.revision.slice(0, 8)}`, found.sequence, `at:${new Date().toISOString()}`];
    assert.deepEqual(await Promise.all(names.map((name) => titleOf(name))), ["bad", "bad", "found", "found"]);
    await assert.rejects(decocast.get(site, "at:2020-01-01T00:00:00Z"), { code: "NoContent" });
  },

  async afterADeploy() {
    // The deploy has not been judged yet, and the patch must not undo it. Its block needs several messages.
    const Noise = { text: randomBytes(2 ** 20).toString("hex") };
    const change = { id: "patch", set: { Noise }, unset: ["pages-9"] };
    const patched = await live(decocast.patch(site, change));
    assert.deepEqual([await titleOf(), (await decocast.get(site)).Noise], ["deployed", Noise]);
    const again = await live(decocast.patch(site, change));
    assert.deepEqual([again.duplicate, again.sequence, again.revision], [true, patched.sequence, patched.revision]);
    const another = await decocast.patch(site, { id: "patch", set: { Other: {} } });
    assert.deepEqual([another.duplicate, (await decocast.waitUntilLive(another)).live], [true, false]);
    await assert.rejects(decocast.rollback(site, { id: "patch" }), { code: "InvalidArgument" });
    assert.deepEqual((await decocast.diff(site, "stored", "wanted")).added, ["Noise"]);

    // A repeat would now go further back, to what was found.
    const back = await live(decocast.rollback(site, { id: "to the deploy" }));
    assert.equal((await live(decocast.rollback(site, { id: "to the deploy" }))).to, back.to);
    assert.deepEqual([await titleOf(), await titleOf(back.to)], ["deployed", "deployed"]);

    // One cluster trails, and a rollback undoes what the other has.
    const ahead = await live(decocast.publish(site, { content: await retitled("ahead"), clusters: ["gke"] }));
    await assert.rejects(decocast.get(site), { code: "ClustersDisagree" });
    await live(decocast.rollback(site, { expect: ahead.revision }));
    assert.equal(await titleOf(), "deployed");
  },

  async beforeTheOperator() {
    await live(decocast.patch(site, { id: "footer", set: { Footer: {} }, commit: "3333333", timeoutMs: 20_000 }));
  },

  async afterAnotherDeploy() {
    await untilLiveInBoth(site, "deploy");
    const again = await decocast.patch(site, { id: "footer", set: { Footer: {} } });
    assert.deepEqual([again.duplicate, (await decocast.waitUntilLive(again)).live], [true, false]);
  },

  async afterARedeploy() {
    await untilLiveInBoth(next, "found");
    const old = (await decocast.history(site)).findLast(({ cause }) => cause === "publish");
    await assert.rejects(decocast.rollback(next, { to: old.sequence }), { code: "NoContent" });
    const back = await live(decocast.rollback(next, { to: `acme@${old.sequence}` }));
    assert.deepEqual([await titleOf(undefined, next), await titleOf(back.to, next)], ["bad", "bad"]);

    // Another Decofile's version goes through the guard, which misses the site app in this one.
    const nothing = decocast.patch(`${namespace}/bare`, { set: { A: {} } });
    await assert.rejects(nothing, { code: "Conflict", message: /whole content/ });
    const bare = await live(decocast.publish(`${namespace}/bare`, { content: { Header: {} } }));
    const { results } = await decocast.waitUntilLive(await decocast.rollback(next, { to: `bare@${bare.sequence}` }));
    assert.deepEqual(results.map(({ reason }) => reason), ["ContentRefused", "ContentRefused"]);
  },

  async withoutWorkers() {
    await assert.rejects(decocast.rollback(next), { code: "Unavailable" });
    const { sequence, revision } = (await decocast.history(next)).at(-1);
    const back = await decocast.rollback(next, { to: sequence });
    assert.deepEqual([back.revision, back.undoes], [revision, ""]);
  },
};

await steps[step]();
await decocast.close();
