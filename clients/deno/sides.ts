/** Finds the two contents that a diff compares. */

import { type Blocks, type Content, toText } from "./content.ts";
import { find, newest, wantedContent } from "./contents.ts";
import { areEqual } from "./diff.ts";
import { disagreement } from "./errors.ts";
import type { Sequence } from "./names.ts";
import type { Site } from "./site.ts";
import { DecocastError } from "./types.ts";

/** A version or publish, the content that the site's pods are kept on, its stored copy, or content of your own. */
export type Side = Sequence | "wanted" | "stored" | { content: Content };

/** Without `to`, it is the newest version. Without `from`, it is what came before `to`. */
export async function sides(site: Site, from: Side | undefined, to: Side | undefined): Promise<[Blocks, Blocks]> {
  if (from !== undefined) {
    return await Promise.all([blocksOf(site, from), to === undefined ? newestBlocks(site) : blocksOf(site, to)]);
  }
  // Content that was never published comes after every version.
  if (typeof to === "object" || to === "stored") return await Promise.all([newestBlocks(site), blocksOf(site, to)]);
  const after = await (to === undefined || to === "wanted" ? newest(site) : find(site, to)), before = after.baseline();
  if (!before) throw new DecocastError("NoContent", `${site.target} has no earlier version to compare with`);
  return await Promise.all([before.read().then(JSON.parse), after.read().then(JSON.parse)]);
}

export async function blocksOf(site: Site, side: Side): Promise<Blocks> {
  if (typeof side === "object") return JSON.parse(toText(side.content, site.bus.maxContent).text);
  if (side === "wanted") return JSON.parse(await wantedContent(site, await site.wanted()));
  if (side === "stored") return await storedBlocks(site);
  return JSON.parse(await (await find(site, side)).read());
}

async function newestBlocks(site: Site): Promise<Blocks> {
  return JSON.parse(await (await newest(site)).read());
}

/** Each cluster has a stored copy of its own. */
async function storedBlocks(site: Site): Promise<Blocks> {
  const clusters = (await site.wanted()).map(({ cluster }) => cluster);
  const copies: Blocks[] = await Promise.all(clusters.map((cluster) => site.storedCopy(cluster).then(JSON.parse)));
  const odd = copies.findIndex((copy) => !areEqual(copies[0], copy));
  if (odd >= 0) throw disagreement([`${clusters[0]} and ${clusters[odd]} have different stored copies`]);
  return copies[0];
}
