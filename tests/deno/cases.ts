// Run by tests/client.rs. It holds the client's choices to the table that the command is held to. It needs no server.

import assert from "node:assert/strict";
import { isHost } from "../../clients/deno/draft.ts";
import { merge } from "../../clients/deno/history.ts";
import { Heard } from "../../clients/deno/liveness.ts";
import { parseName } from "../../clients/deno/names.ts";
import { obstacle } from "../../clients/deno/patch.ts";
import { Versions } from "../../clients/deno/versions.ts";
import { wavesOf } from "../../clients/deno/waves.ts";

const table = JSON.parse(Deno.readTextFileSync(new URL("../cases/versions.json", import.meta.url)));
const CODES = {
  invalid: "InvalidArgument",
  ambiguous: "InvalidArgument",
  disagree: "ClustersDisagree",
  notFound: "NoContent",
  nothingEarlier: "NoContent",
};
const place = (version) => version ? { cluster: version.cluster, number: version.number } : null;
const found = (version) => {
  if (version) return version;
  throw Object.assign(new Error("no such version"), { code: "NoContent" });
};

// Each kind of case takes its inputs, and gives what the other fields of the case must be.
const KINDS = {
  names: ({ text }) => {
    const name = parseName(text);
    return { text, ...name, ...name.at && { at: name.at.toISOString().replace(".000", "") } };
  },
  find: ({ name }, versions) => ({ name, version: place(found(versions.find(parseName(name)))) }),
  baselines: ({ name }, versions) => {
    const selector = name && parseName(name), version = found(selector ? versions.find(selector) : versions.newest());
    return { ...name && { name }, version: place(version), baseline: place(versions.baseline(selector)) };
  },
  baselinesOfPublishes: ({ sequence, publishedAt }, versions) => {
    return { sequence, publishedAt, baseline: place(versions.baselineOfPublish(sequence, new Date(publishedAt))) };
  },
  rollbacks: ({ to }, versions) => {
    const { restores, undoes } = to
      ? { restores: found(versions.find(parseName(to))), undoes: versions.newest() }
      : versions.stepBack();
    const sequence = versions.origin(restores) ?? null;
    return { ...to && { to }, restores: place(restores), undoes: place(undoes), sequence };
  },
};

assert.deepEqual(Object.keys(table).toSorted(), ["about", "sites", ...Object.keys(KINDS)].toSorted());
for (const [kind, run] of Object.entries(KINDS)) {
  assert.ok(table[kind].length > 0);
  for (const row of table[kind]) {
    const { about: _about, site, error, ...expected } = row, label = `${kind}: ${JSON.stringify(row)}`;
    // The order in which clusters answer must not matter.
    const versions = site && new Versions(Object.entries(table.sites[site]).reverse());
    if (error) assert.throws(() => run(expected, versions), { code: CODES[error] }, label);
    else assert.deepEqual(run(expected, versions), expected, label);
  }
}
assert.throws(() => parseName("at:2026-02-30T00:00:00Z"), { code: "InvalidArgument" });

for (const host of ["shop.example", "shop.example.:8443", "_a", "10.0.0.1:0", "1a", "xn--a"]) {
  assert.ok(isHost(host), host);
}
for (const host of ["a:", ":80", ".", "a:65536", "a:1:2", "1", "a.1", "1.2.3", "01.2.3.4", "1.2.3.4.", "é", "a/b"]) {
  assert.ok(!isHost(host), host);
}

const wavesWith = (variables, rollout = {}) => wavesOf(rollout, (name) => variables[name]);
for (const WAVES of ["eks;gke,mgc", " eks  gke , mgc;"]) {
  assert.deepEqual(wavesWith({ WAVES }), { clusters: [["eks"], ["gke", "mgc"]], bakeMs: 60_000 });
}
assert.equal(wavesWith({ WAVES: "eks" }, { waves: [] }), undefined);
for (
  const [bake, ms] of [[undefined, 300_000], [0, 0], ["0", 0], [1500, 1500], ["1h 30min", 5_400_000], ["1.5s", 1500]]
) {
  assert.equal(wavesWith({ WAVES: "eks", BAKE: "5m" }, { bake }).bakeMs, ms);
}
const eleven = [..."abcdefghijk"].map((name) => [name]);
for (const waves of [["eks"], "eks", [[]], [["eks"], ["eks"]], [["a.b"]], [[undefined]], eleven]) {
  assert.throws(() => wavesWith({}, { waves }), { code: "InvalidArgument", message: /^waves: / });
}
assert.throws(() => wavesWith({}, { bake: "5m" }), { code: "InvalidArgument", message: /needs waves/ });
for (const bake of ["5", "", "soon", "5m!", "5M", "13h", -1, NaN, true]) {
  assert.throws(() => wavesWith({}, { waves: [["eks"]], bake }), { code: "InvalidArgument", message: /^bake: / });
}
for (const WAVES of [";", "eks,"]) assert.throws(() => wavesWith({ WAVES }), { message: /^DECOCAST_WAVES: / });

// Whether a patch waits, by what gke says beside a cluster that has judged everything.
const judged = { newestSequence: "4", unfinishedSequence: "0", lastByOps: "3" };
for (
  const [gke, waits] of [
    [{}, false],
    [{ unfinishedSequence: "4" }, true],
    [{ unfinishedSequence: "4", awaitsWave: true }, false],
    [{ newestSequence: "2" }, true],
    [{ lastByOpsIsUnfinished: true }, true],
    [{ lastByOps: "0" }, true],
  ]
) {
  const replies = [{ cluster: "eks", wanted: judged }, { cluster: "gke", wanted: { ...judged, ...gke } }];
  assert.equal(obstacle(replies) !== undefined, waits, JSON.stringify(gke));
}

// The fate of publish 1, by the results that follow it.
const result = (sequence, outcome, more = {}) => {
  return { cluster: "eks", sequence: String(sequence), outcome: `OUTCOME_${outcome}`, replay: 0, pods: [], ...more };
};
const superseded = (sequence, by, more) => result(sequence, "SUPERSEDED", { supersededBy: by && String(by), ...more });
const refused = (sequence) => result(sequence, "DEAD_LETTERED", { reason: "ContentRefused" });
for (
  const [about, results, fate] of [
    ["it is delivered", [result(1, "DELIVERED"), refused(2)], "live"],
    ["later ones take over", [superseded(1, 2), superseded(2, 3), result(3, "DELIVERED")], "live"],
    ["the later one is reported first", [result(2, "DELIVERED"), superseded(1, 2)], "live"],
    ["the later one still retries", [superseded(1, 2), result(2, "RETRYING")], "open"],
    ["the later one fails", [superseded(1, 2), result(2, "DEAD_LETTERED"), result(3, "DELIVERED")], "lost"],
    ["a deploy takes over", [superseded(1), result(2, "DELIVERED")], "lost"],
    ["a rollback takes over", [superseded(1, 2), result(2, "DELIVERED", { rollback: { restores: "0b1a" } })], "lost"],
    ["it is refused", [refused(1), result(2, "DELIVERED")], "lost"],
    [
      "it is refused, and replayed too late",
      [refused(1), result(2, "DELIVERED"), superseded(1, 2, { replay: 1 })],
      "lost",
    ],
    ["it is skipped everywhere", [result(1, "SKIPPED")], "lost"],
    ["it is skipped, and the Decofile appears", [result(1, "SKIPPED"), result(1, "DELIVERED", { replay: 1 })], "live"],
    ["it is refused, and forced", [refused(1), result(1, "DELIVERED", { replay: 1 })], "live"],
  ]
) {
  const heard = new Heard({ sequence: "1", duplicate: false, clusters: ["eks"] });
  results.forEach((it) => heard.add(it));
  const { live, unanswered } = heard.liveness();
  assert.equal(live ? "live" : unanswered.length > 0 ? "open" : "lost", fate, about);
}

// Whether eks, which has delivered publish 1, can be given its commit.
const inGke = (outcome, more) => result(1, outcome, { cluster: "gke", ...more });
const [firstWave, lastWave] = [1, 2].map((wave) => ({ wave, waves: 2 }));
for (
  const [about, own, others, isSettled] of [
    ["gke is away", {}, [], true],
    ["the canary fails in gke", {}, [inGke("DEAD_LETTERED", { reason: "CanaryFailed" })], false],
    ["a later commit is delivered", {}, [result(2, "DELIVERED", { forCommit: "c3" })], false],
    ["it is rolled back", {}, [result(2, "DELIVERED", { rollback: { restores: "0b1a" } })], false],
    ["a patch without a commit follows", {}, [result(2, "DELIVERED")], true],
    ["the last wave has said nothing", firstWave, [], false],
    ["the last wave waits", firstWave, [inGke("DEFERRED", lastWave)], false],
    ["the last wave has delivered", firstWave, [inGke("DELIVERED", lastWave)], true],
  ]
) {
  for (const clusters of [["eks"], ["eks", "gke"]]) {
    const heard = new Heard({ sequence: "1", duplicate: false, clusters });
    [result(1, "DELIVERED", own), ...others].forEach((it) => heard.add(it));
    assert.equal(heard.settledIn().includes("eks"), isSettled, about);
  }
}

// Each version is one entry of the history, however many clusters have it.
const historyOf = (site) =>
  merge(new Versions(Object.entries(table.sites[site])).lists(), [])
    .map(({ sequence, cause, liveIn }) => `${sequence.slice(0, 8)} ${cause} ${liveIn}`.trim());
assert.deepEqual(historyOf("a deploy between"), ["44 publish eks", "rev:c3c3 deploy", "41 publish", "rev:0b1a found"]);
assert.deepEqual(historyOf("eks trails"), ["43 publish gke", "41 publish eks", "rev:0b1a found"]);
