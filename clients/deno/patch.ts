/** Changes some blocks. The whole content is built here, so no partial event is ever stored. */

import type { Blocks } from "./content.ts";
import { wantedContent } from "./contents.ts";
import { Draft, type GuardedDetails } from "./draft.ts";
import type { Published } from "./liveness.ts";
import { agreed, type InCluster, type Site } from "./site.ts";
import { DecocastError, type Hold, type WantedSource } from "./types.ts";
import { pause } from "./wait.ts";

export interface Patch extends GuardedDetails {
  /** Blocks to add or replace, by id. */
  set?: Blocks;
  /** The ids of blocks to remove. */
  unset?: string[];
  /** How long earlier publishes may take to finish: two minutes unless given. */
  timeoutMs?: number;
}

/** Anything else means that a deploy has come since the last publish. */
const PATCHABLE: WantedSource[] = ["WANTED_SOURCE_PUBLISH", "WANTED_SOURCE_BASELINE"];

/** Stores the changed content unless another publish has come between, and else builds it again. */
export async function patch(site: Site, { set = {}, unset = [], ...details }: Patch): Promise<Published> {
  check(set, unset);
  const start = performance.now();
  while (true) {
    const base = await settled(site, start);
    const blocks = new Map(Object.entries(JSON.parse(await wantedContent(site, base))));
    const absent = unset.find((id) => !blocks.has(id));
    if (absent !== undefined) throw invalid(`there is no block ${JSON.stringify(absent)} to remove`);
    unset.forEach((id) => blocks.delete(id));
    const content = Object.fromEntries([...blocks, ...Object.entries(set)]);
    try {
      return await new Draft(site.bus, site.target, { ...details, content }).store(base.wanted.newestSequence);
    } catch (error) {
      const wasOvertaken = error instanceof DecocastError && error.code === "Conflict";
      if (!wasOvertaken || performance.now() - start >= site.timeoutMs) throw error;
    }
  }
}

function check(set: Blocks, unset: string[]): void {
  const ids = Object.keys(set);
  if (ids.length + unset.length === 0) throw invalid("give blocks to set or to unset");
  const twice = ids.find((id) => unset.includes(id)), empty = ids.find((id) => set[id] === undefined);
  if (twice !== undefined) throw invalid(`the block ${JSON.stringify(twice)} is both set and unset`);
  if (empty !== undefined) throw invalid(`the block ${JSON.stringify(empty)} is undefined: to remove it, use unset`);
}

/**
 * Waits until every publish so far has its final result in each cluster. What is wanted then is never content that
 * the guard has stopped.
 */
async function settled(site: Site, start: number): Promise<InCluster> {
  while (true) {
    const replies = await site.wanted(), hold = replies.find((reply) => reply.hold)?.hold;
    if (hold) throw held(hold);
    const newest = Math.max(...replies.map(({ wanted }) => Number(wanted.newestSequence)));
    const behind = replies.find(({ wanted }) =>
      wanted.unfinishedSequence !== "0" || Number(wanted.newestSequence) < newest
    );
    if (!behind) return patchable(replies);
    const waited = performance.now() - start;
    if (waited >= site.timeoutMs) {
      throw new DecocastError("Conflict", `an earlier publish has no final result in ${behind.cluster} yet`);
    }
    await pause(waited);
  }
}

function patchable(replies: InCluster[]): InCluster {
  const deployed = replies.find(({ wanted }) => !PATCHABLE.includes(wanted.source));
  if (!deployed) return agreed(replies);
  const why = `${deployed.cluster} has had no publish since the site's last deploy`;
  throw new DecocastError("Conflict", `${why}, so there is nothing to patch: publish the whole content`);
}

function held({ author, note }: Hold): DecocastError {
  const message = `the site is held${author && ` by ${author}`}${note && `: ${note}`}`;
  return new DecocastError("Held", `${message}; nothing was published`);
}

function invalid(why: string): DecocastError {
  return new DecocastError("InvalidArgument", `${why}; nothing was published`);
}
