/**
 * What differs between two decofiles, down to the field. It is the JSON of `decocast diff`, and both are held to
 * `tests/cases/diffs.json`.
 */

import { isDeepStrictEqual } from "node:util";
import type { Blocks } from "./content.ts";
import { type Edits, Lister } from "./fields.ts";
import { Traits } from "./lists.ts";
import { DecocastError } from "./types.ts";
import { Identities, type Member, memberOf, membersOf, MOST_CHILDREN, paired, placesOf } from "./values.ts";

export type { ChangedField } from "./fields.ts";

/** Each of the optional lists is left out when it is empty. */
export interface Diff {
  /** A renamed block is in both `added` and `removed` too. */
  added: string[];
  removed: string[];
  changed: ({ block: string } & Edits)[];
  renamed?: ({ from: string; to: string } & Edits)[];
  /** The paths of the site that another page now answers. The pages are given by their ids. */
  rerouted?: { path: string; before: string; after: string }[];
  /** For each added or removed block that says what it is, and for each page that the diff names. */
  labels?: { block: string; name?: string; path?: string; type?: string }[];
}

export function between(before: Blocks, after: Blocks): Diff {
  const [old, now] = [before, after].map(blocksOf), ids = new Identities(), lister = new Lister(ids);
  const added: Member[] = [], removed: Member[] = [], changed: Diff["changed"] = [];
  for (const [block, was, is] of paired(old, now)) {
    if (was === undefined) added.push([block, is]);
    else if (is === undefined) removed.push([block, was]);
    // The first test spares the blocks that are plainly equal the memory of the second.
    else if (!isDeepStrictEqual(was, is) && ids.of(was) !== ids.of(is)) {
      changed.push({ block, ...lister.edits(was, is) });
    }
  }
  const diff: Diff = { added: added.map(([id]) => id), removed: removed.map(([id]) => id), changed };
  const renamed = renames(removed, added, ids).map(([[from, was], [to, is]]) => ({
    from,
    to,
    ...lister.edits(was, is),
  }));
  if (renamed.length > 0) diff.renamed = renamed;
  const routes = rerouted(old, now, new Map(renamed.map(({ from, to }) => [from, to])));
  if (routes.length > 0) diff.rerouted = routes;
  const known = labels(diff, [...now, ...removed]);
  if (known.length > 0) diff.labels = known;
  return diff;
}

/** By value, so the order of blocks does not count. */
export function areEqual(one: Blocks, other: Blocks): boolean {
  const ids = new Identities();
  return isDeepStrictEqual(one, other) || ids.of(one) === ids.of(other);
}

function blocksOf(content: Blocks): Member[] {
  const blocks = membersOf(content);
  if (blocks) return blocks;
  throw new DecocastError(
    "InvalidContent",
    `the contents cannot be compared: one has more than ${MOST_CHILDREN} blocks`,
  );
}

/** A removed block was renamed if an added one is equal to it, or is like it and has its path or its name. */
function renames(removed: Member[], added: Member[], ids: Identities): [old: Member, now: Member][] {
  const origins = new Map<Member, Member>(), taken = new Set<Member>();
  for (const key of [undefined, "path", "name"]) {
    const markOf = ([, block]: Member): number | undefined => {
      const value = key ? memberOf(block, key) : block;
      return value === undefined ? undefined : ids.of(value);
    };
    const free = placesOf(removed.map((old) => taken.has(old) ? undefined : markOf(old)));
    for (const now of added.filter((it) => !origins.has(it))) {
      // Each removed block is tried once, so that many pages of one path take no quadratic time.
      const mark = markOf(now), index = mark === undefined ? undefined : free.get(mark)?.shift();
      if (index === undefined) continue;
      const old = removed[index];
      if (key && new Traits(old[1], ids).likeness(new Traits(now[1], ids)) === 0) continue;
      origins.set(now, old);
      taken.add(old);
    }
  }
  return added.filter((now) => origins.has(now)).map((now) => [origins.get(now)!, now]);
}

/** Of two pages with one path, the runtime serves the last. So even the order of blocks can reroute a path. */
function rerouted(old: Member[], now: Member[], newIds: Map<string, string>): Required<Diff>["rerouted"] {
  const [answered, answers] = [old, now].map((blocks) => new Map(blocks.map(([id, block]) => [pathOf(block), id])));
  return now.flatMap(([after, block]) => {
    const path = pathOf(block), before = answered.get(path);
    if (path === undefined || before === undefined || answers.get(path) !== after) return [];
    return (newIds.get(before) ?? before) === after ? [] : [{ path, before, after }];
  });
}

function stringOf(block: unknown, key: string): string | undefined {
  const value = memberOf(block, key);
  return typeof value === "string" ? value : undefined;
}

/**
 * Undefined unless the block is a page: a loader or a section can have a `path` too. Real sites have paths with spaces
 * at their ends.
 */
function pathOf(block: unknown): string | undefined {
  const isPage = memberOf(block, "sections") !== undefined ||
    stringOf(block, "__resolveType")?.endsWith("pages/Page.tsx");
  if (!isPage) return undefined;
  return stringOf(block, "path")?.replace(/^ +|(?<! ) +$/g, "");
}

/** `blocks` are the new content's, and then the removed ones. */
function labels(diff: Diff, blocks: Member[]): Required<Diff>["labels"] {
  const whole = new Set([...diff.added, ...diff.removed]);
  const routed = diff.rerouted?.flatMap(({ before, after }) => [before, after]) ?? [];
  const named = new Set([...diff.changed.map(({ block }) => block), ...routed]);
  return blocks.filter(([id]) => whole.has(id) || named.has(id)).flatMap(([block, value]) => {
    const all = { name: stringOf(value, "name"), path: pathOf(value), type: stringOf(value, "__resolveType") };
    const known = Object.entries(all).filter(([, text]) => text !== undefined);
    const isWanted = all.path !== undefined || (whole.has(block) && known.length > 0);
    return isWanted ? [{ block, ...Object.fromEntries(known) }] : [];
  });
}
