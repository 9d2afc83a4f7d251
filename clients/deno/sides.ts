/** Finds the two contents that a diff compares. */

import { type Blocks, type Content, toText } from "./content.ts";
import { contentOf, type Sequence, wantedContent } from "./contents.ts";
import { pastPublishes } from "./history.ts";
import { agreed, type Site } from "./site.ts";
import { DecocastError } from "./types.ts";

/** A publish, the content that the site's pods are kept on, or content of your own. */
export type Side = Sequence | "wanted" | { content: Content };

/** Without `to`, it is the latest publish that had content. Without `from`, it is the one before that. */
export async function sides(site: Site, from: Side | undefined, to: Side | undefined): Promise<[Blocks, Blocks]> {
  if (from === undefined || to === undefined) {
    const valid = (await pastPublishes(site)).filter(({ results }) => results.some((result) => result.revision));
    to ??= valid[0]?.sequence;
    // Content that was never published comes after every publish.
    const place = Number(to) || Infinity;
    from ??= valid.find(({ sequence }) => Number(sequence) < place)?.sequence;
  }
  if (from === undefined || to === undefined) {
    throw new DecocastError("NoContent", `${site.target} has no two publishes to compare`);
  }
  return await Promise.all([blocksOf(site, from), blocksOf(site, to)]);
}

export async function blocksOf(site: Site, side: Side): Promise<Blocks> {
  if (typeof side === "object") return JSON.parse(toText(side.content, site.bus.maxContent).text);
  if (side === "wanted") return JSON.parse(await wantedContent(site, agreed(await site.wanted())));
  return JSON.parse(await contentOf(site, side));
}
