/** Lists the fields in which two blocks differ. */

import { Buffer } from "node:buffer";
import { align } from "./lists.ts";
import { type Identities, itemsOf, membersOf, paired } from "./values.ts";

/** A side that lacks the field is left out. */
export interface ChangedField {
  /**
   * Such as `sections[2].title`, and empty for the block itself. A removed item has its old index, and any other item
   * its new one.
   */
  path: string;
  before?: unknown;
  after?: unknown;
  /** The old index of an item that was moved. Edits inside that item are fields of their own. */
  movedFrom?: number;
}

export interface Edits {
  fields: ChangedField[];
  /** Set when more fields differ than are listed. */
  hasMore?: true;
}

/** The most fields that are listed for one block. */
const MOST_FIELDS = 1000;
/** The bytes that all the fields of a diff may take beside their values. Each takes its path, and this much more. */
const ROOM = 8 * 2 ** 20;
const COST_OF_FIELD = 128;

/** One diff has one lister, so that a long key is not copied into the path of every field under it. */
export class Lister {
  #room = ROOM;
  #edits: Edits = { fields: [] };

  constructor(readonly ids: Identities) {}

  edits(before: unknown, after: unknown): Edits {
    this.#edits = { fields: [] };
    this.#compare("", before, after, false);
    return this.#edits;
  }

  #compare(path: string, before: unknown, after: unknown, isInMove: boolean): void {
    if (this.#edits.hasMore || this.ids.of(before) === this.ids.of(after)) return;
    const [oldMembers, newMembers] = [before, after].map(membersOf), [old, now] = [before, after].map(itemsOf);
    if (oldMembers && newMembers) {
      for (const [key, was, is] of paired(oldMembers, newMembers)) {
        this.#compare(memberPath(path, key), was, is, isInMove);
      }
    } else if (old && now) {
      for (const { from, to, isMoved = false } of align(old, now, this.ids)) {
        const item = `${path}[${to ?? from}]`;
        const was = from === undefined ? undefined : old[from], is = to === undefined ? undefined : now[to];
        // The outermost move has the values, which nested moves would otherwise repeat at each level.
        if (isMoved) this.#list({ path: item, ...!isInMove && { before: was, after: is }, movedFrom: from });
        this.#compare(item, was, is, isInMove || isMoved);
      }
    } else {
      this.#list({ path, ...before !== undefined && { before }, ...after !== undefined && { after } });
    }
  }

  #list(field: ChangedField): void {
    if (this.#edits.hasMore) return;
    const cost = Buffer.byteLength(field.path) + COST_OF_FIELD;
    if (this.#edits.fields.length === MOST_FIELDS || cost > this.#room) {
      this.#edits.hasMore = true;
    } else {
      this.#room -= cost;
      this.#edits.fields.push(field);
    }
  }
}

function memberPath(parent: string, key: string): string {
  if (!/^[\w$-]+$/.test(key)) return `${parent}[${JSON.stringify(key)}]`;
  return parent ? `${parent}.${key}` : key;
}
