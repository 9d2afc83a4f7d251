/** What differs between two decofiles, down to the field. It is the JSON of `decocast diff`. */

import { isDeepStrictEqual } from "node:util";
import { type Blocks, isNested } from "./content.ts";

export interface Diff {
  added: string[];
  removed: string[];
  /** `hasMore` is set when a block has more than 1,000 fields that differ. */
  changed: { block: string; fields: ChangedField[]; hasMore?: true }[];
}

/** A side that lacks the field is left out. */
export interface ChangedField {
  /** Such as `sections[2].title`. It is empty for the block itself. */
  path: string;
  before?: unknown;
  after?: unknown;
}

const MOST_FIELDS = 1000;

export function between(before: Blocks, after: Blocks): Diff {
  const diff: Diff = { added: [], removed: [], changed: [] };
  for (const [block, old, now] of paired(before, after)) {
    const fields: ChangedField[] = [];
    if (old === undefined) diff.added.push(block);
    else if (now === undefined) diff.removed.push(block);
    else compare("", old, now, fields);
    if (fields.length > MOST_FIELDS) diff.changed.push({ block, fields: fields.slice(0, MOST_FIELDS), hasMore: true });
    else if (fields.length > 0) diff.changed.push({ block, fields });
  }
  return diff;
}

/** Each key of either, in the order of `after` and then of `before`. */
function paired(before: object, after: object): [key: string, old: unknown, now: unknown][] {
  const old = new Map(Object.entries(before)), now = new Map(Object.entries(after));
  return [...new Set([...now.keys(), ...old.keys()])].map((key) => [key, old.get(key), now.get(key)]);
}

function compare(path: string, before: unknown, after: unknown, fields: ChangedField[]): void {
  if (before === after || fields.length > MOST_FIELDS) return;
  if (Array.isArray(before) && Array.isArray(after)) return compareItems(path, before, after, fields);
  if (isNested(before) && isNested(after) && !Array.isArray(before) && !Array.isArray(after)) {
    return paired(before, after).forEach(([key, old, now]) => compare(memberPath(path, key), old, now, fields));
  }
  fields.push({ path, ...before !== undefined && { before }, ...after !== undefined && { after } });
}

/** The items that the two share at their ends are matched up, so that an insertion is one change. */
function compareItems(path: string, before: unknown[], after: unknown[], fields: ChangedField[]): void {
  const shortest = before.length === after.length ? 0 : Math.min(before.length, after.length);
  let moved = 0;
  while (moved < shortest && isDeepStrictEqual(before.at(-1 - moved), after.at(-1 - moved))) moved++;
  const [old, now] = [before, after].map((items) => items.slice(0, items.length - moved));
  for (let index = 0; index < Math.max(old.length, now.length); index++) {
    compare(`${path}[${index}]`, old[index], now[index], fields);
  }
}

function memberPath(parent: string, key: string): string {
  if (!/^[\w$-]+$/.test(key)) return `${parent}[${JSON.stringify(key)}]`;
  return parent ? `${parent}.${key}` : key;
}
