// The calls that the release's publishing guide lists in a table. client.rs runs this with the release's client, on a
// site that has had publishes with the titles "one" and "two".

import assert from "node:assert/strict";
import { Decocast, type Published } from "@deco/decocast";

type Blocks = Record<string, Record<string, unknown>>;

const [target, first]: string[] = Deno.args;
const decocast: Decocast = await Decocast.connect();
const get = async (sequence?: string): Promise<Blocks> => await decocast.get(target, sequence) as Blocks;
const isLive = async (published: Published): Promise<boolean> => (await decocast.waitUntilLive(published)).live;

const [one, two]: Blocks[] = [await get(first), await get()];
assert.deepEqual([one.Header.title, two.Header.title], ["one", "two"]);

const history = await decocast.history(target);
assert.deepEqual(history.map(({ author, liveIn }) => [author, liveIn]), [["ana", ["eks"]], ["ana", []]]);

const changed = [{ block: "Header", fields: [{ path: "title", before: "one", after: "two" }] }];
assert.deepEqual((await decocast.diff(target)).changed, changed);
assert.deepEqual((await decocast.diff(target, first, "wanted")).changed, changed);

const { site: _site, ...appless } = two;
const { findings } = await decocast.review(target, { content: appless });
assert.ok(findings.some(({ kind }) => kind === "SiteAppRemoved"));

const [{ verdict, pods }] = await decocast.check(target);
assert.deepEqual([verdict, pods.map(({ sync }) => sync)], ["VERDICT_HOT_SWAP", ["SYNC_CURRENT"]]);

assert.ok(await isLive(await decocast.patch(target, { set: { Footer: { text: "new" } }, unset: ["Banner"] })));
const { Banner: _banner, ...kept } = two;
assert.deepEqual(await get(), { ...kept, Footer: { text: "new" } });

assert.ok(await isLive(await decocast.rollback(target)));
assert.deepEqual(await get(), two);
assert.ok(await isLive(await decocast.rollback(target, { to: first })));

await assert.rejects(decocast.get(`${target}-none`), { code: "NoSuchSite" });
await decocast.close();
