/** Changes some blocks. The whole content is built here, so no partial event is ever stored. */

import { isDeepStrictEqual } from "node:util";
import { type Blocks, revisionOf } from "./content.ts";
import { wantedContent } from "./contents.ts";
import { Draft, type GuardedDetails } from "./draft.ts";
import { contentOfEvent, type StoredEvent } from "./events.ts";
import { type Build, checkExpected, storeOnto } from "./expect.ts";
import type { Published } from "./liveness.ts";
import { once } from "./repeats.ts";
import { type InCluster, leading, type Site } from "./site.ts";
import { DecocastError, type Hold, type Wanted } from "./types.ts";
import { wavesOf } from "./waves.ts";

export interface Patch extends GuardedDetails {
  /** Blocks to add or replace, by id. */
  set?: Blocks;
  /** The ids of blocks to remove. */
  unset?: string[];
  /** How long earlier publishes and deploys may take to be judged: two minutes unless given. */
  timeoutMs?: number;
}

/** Stores the changed content unless another publish has come between, and else builds it again. */
export async function patch(site: Site, { set = {}, unset = [], ...details }: Patch): Promise<Published> {
  check(set, unset);
  // A mistake in the waves is reported before the wait for earlier publishes.
  const waves = wavesOf(details, site.bus.setting);
  if (waves) await site.bus.clusters(waves.clusters.flat());

  const build: Build = async (replies) => {
    const waitsFor = obstacle(replies, details.commit || details.forCommit);
    if (waitsFor) return { waitsFor };
    if (details.expect !== undefined) await checkExpected(site, replies, details.expect);
    const text = await baseOf(site, replies), base: Blocks = JSON.parse(text);
    const absent = unset.find((id) => !Object.hasOwn(base, id));
    if (absent !== undefined) throw invalid(`there is no block ${JSON.stringify(absent)} to remove`);
    const content = patched(base, set, unset);
    return new Draft(site.bus, site.target, { ...details, content }, { builtOn: revisionOf(text) });
  };

  // The same patch leaves the first call's content as it is. Another one gives another revision, which is never live.
  const recall = async (first: Published, event: StoredEvent): Promise<Published> => {
    const text = await contentOfEvent(site, event), blocks: Blocks = JSON.parse(text);
    const again = JSON.stringify(patched(blocks, set, unset));
    return { ...first, revision: revisionOf(isDeepStrictEqual(JSON.parse(again), blocks) ? text : again) };
  };

  return await once(site, details.id, () => storeOnto(site, () => site.wanted(), build), recall);
}

async function baseOf(site: Site, replies: InCluster[]): Promise<string> {
  try {
    return await wantedContent(site, replies);
  } catch (cause) {
    const isEmpty = cause instanceof DecocastError && cause.code === "NoContent";
    if (!isEmpty || replies.some(({ wanted }) => wanted.version)) throw cause;
    const why = "the site has no version and no stored copy, so there is nothing to patch: publish the whole content";
    throw new DecocastError("Conflict", why, { cause });
  }
}

function patched(base: Blocks, set: Blocks, unset: string[]): Blocks {
  return Object.fromEntries([...Object.entries(base).filter(([id]) => !unset.includes(id)), ...Object.entries(set)]);
}

function check(set: Blocks, unset: string[]): void {
  const ids = Object.keys(set);
  if (ids.length + unset.length === 0) throw invalid("give blocks to set or to unset");
  const twice = ids.find((id) => unset.includes(id)), empty = ids.find((id) => set[id] === undefined);
  if (twice !== undefined) throw invalid(`the block ${JSON.stringify(twice)} is both set and unset`);
  if (empty !== undefined) throw invalid(`the block ${JSON.stringify(empty)} is undefined: to remove it, use unset`);
}

/** What has yet to be judged may become wanted, and a patch of what is wanted now would undo it. */
export function obstacle(replies: InCluster[], ownCommit = ""): string | undefined {
  const hold = replies.find((reply) => reply.hold)?.hold;
  if (hold) throw held(hold);
  // A cluster that answered a moment before another may not have known of the last publish.
  const hasMissed = (one: Wanted, last: "newestSequence" | "lastByOps"): boolean =>
    replies.some(({ wanted }) => Number(wanted[last] ?? 0) > Number(one[last] ?? 0));
  const behind = leading(replies).find(({ wanted }) =>
    wanted.unfinishedSequence !== "0" || wanted.lastByOpsIsUnfinished ||
    hasMissed(wanted, "newestSequence") || hasMissed(wanted, "lastByOps")
  );
  if (behind) return `an earlier publish has yet to be judged in ${behind.cluster}`;
  // A Decofile that has moved to this change's own commit is waiting for this very event.
  const deploying = leading(replies).find(({ wanted }) =>
    wanted.deployIsPending && !isSameCommit(ownCommit, wanted.pendingCommit)
  );
  return deploying && `the Decofile has changed in ${deploying.cluster}, and its workers have yet to judge that`;
}

/** As the workers compare them: a SHA of 7 digits or more matches by its start, and in any case. */
function isSameCommit(one: string, other: string): boolean {
  if (![one, other].every((commit) => /^[0-9a-f]{7,}$/i.test(commit))) return one !== "" && one === other;
  const length = Math.min(one.length, other.length);
  return one.slice(0, length).toLowerCase() === other.slice(0, length).toLowerCase();
}

function held({ author, note }: Hold): DecocastError {
  const message = `the site is held${author && ` by ${author}`}${note && `: ${note}`}`;
  return new DecocastError("Held", `${message}; nothing was published`);
}

function invalid(why: string): DecocastError {
  return new DecocastError("InvalidArgument", `${why}; nothing was published`);
}
