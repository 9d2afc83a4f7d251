/** Stores an event only if the site has not changed since it was looked at. */

import type { Draft } from "./draft.ts";
import { Overtaken } from "./errors.ts";
import type { Published } from "./liveness.ts";
import { parsePrefix } from "./names.ts";
import { type EventObject, withObject } from "./object.ts";
import { type InCluster, leading, type Site } from "./site.ts";
import { DecocastError } from "./types.ts";
import { areEqual } from "./versions.ts";
import { pause } from "./wait.ts";

/** Bounds the wait after a lost race. */
const LONGEST_BACKOFF_MS = 4000;

export interface Expecting {
  /**
   * A revision, or its start. If the site's newest content, wanted or waiting, is another, nothing is published and
   * the call fails with `Conflict`.
   */
  expect?: string;
}

/** Makes an event from the clusters' replies, or says why it is too early for that. */
export type Build = (replies: InCluster[]) => Promise<Draft | { waitsFor: string }>;

type Ask = () => Promise<InCluster[]>;

/** Stores what `build` makes. If it must wait, or another publish comes between, the clusters are asked again. */
export function storeOnto(site: Site, ask: Ask, build: Build): Promise<Published> {
  return withObject(site.bus, site.target, (object) => tryUntilStored(site, ask, build, object));
}

async function tryUntilStored(site: Site, ask: Ask, build: Build, object: EventObject): Promise<Published> {
  const start = performance.now();
  let backoffMs = 0;
  while (true) {
    const begun = performance.now(), replies = await ask();
    const built = await build(replies);
    // If one cluster answered before a publish that another has seen, NATS refuses the event.
    const lastSeen = Math.min(...replies.map(({ wanted }) => Number(wanted.newestSequence)));
    try {
      if ("storeWith" in built) return await built.storeWith(object, String(lastSeen));
    } catch (error) {
      if (!(error instanceof Overtaken)) throw error;
    }
    const obstacle = "storeWith" in built ? "other publishes kept coming between" : built.waitsFor;
    const waited = performance.now() - start;
    if (waited >= site.timeoutMs) throw new DecocastError("Conflict", `${obstacle}; nothing was published`);
    if ("waitsFor" in built) {
      await pause(waited);
      continue;
    }
    // Rivals that all began again at once would all upload the site again, for one of them to win.
    backoffMs = Math.min(2 * Math.max(backoffMs, performance.now() - begun), LONGEST_BACKOFF_MS);
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.random() * backoffMs, site.timeoutMs - waited)));
  }
}

/** Stores the draft, if the site's newest content is the expected one. A cluster that is away has no say. */
export function storeExpecting(site: Site, draft: Draft, expect: string): Promise<Published> {
  const build: Build = (replies) => checkExpected(site, replies, expect).then(() => draft);
  return storeOnto(site, () => site.wantedWhereKnown(), build);
}

/** What waits in any cluster is newer than what is wanted. A cluster that trails does not spoil an expectation. */
export async function checkExpected(site: Site, replies: InCluster[], expect: string): Promise<void> {
  const prefix = parsePrefix(String(expect).replace(/^rev:/, ""));
  if (!prefix) throw new DecocastError("InvalidArgument", "expect is a revision, or its first 4 digits or more");
  const fits = (revision: string): boolean => revision.startsWith(prefix);
  const waiting = replies.flatMap(({ wanted }) => wanted.waitingRevision || []);
  const newest = waiting.length > 0 ? waiting : await leadingRevisions(site, replies);
  if (waiting.length > 0 ? waiting.every(fits) : newest.some(fits)) return;
  const found = newest.find((revision) => !fits(revision))?.slice(0, 12) ?? "none";
  const why = `the site's newest content is ${found}${waiting.length > 0 ? ", which waits" : ""}`;
  throw new DecocastError("Conflict", `${why}, and ${prefix.slice(0, 12)} was expected; nothing was published`);
}

/** What the leading cluster wants, under each revision that a cluster has for that value. */
async function leadingRevisions(site: Site, replies: InCluster[]): Promise<string[]> {
  const tops = leading(replies).flatMap(({ wanted }) => wanted.version ?? []);
  const newest = tops.every((top) => areEqual(top, tops[0])) ? tops[0] : (await site.listAgain()).versions.newest();
  return tops.filter((top) => newest && areEqual(top, newest)).map(({ revision }) => revision);
}
