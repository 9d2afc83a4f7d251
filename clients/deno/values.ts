/** Comparing the values of parsed content, for diffs. */

import { isNested } from "./content.ts";

/** A list or an object with more children than this is compared as a whole. */
export const MOST_CHILDREN = 50_000;

/** Gives one number to all values that are equal. Each list and object is read once, however deep it lies. */
export class Identities {
  readonly #ofValue = new Map<unknown, number>();
  readonly #ofShape = new Map<string, number>();
  #count = 0;

  of(value: unknown): number {
    // A pod gives its content back through `JSON.stringify`, which writes an overflow as null.
    if (value === Infinity || value === -Infinity) value = null;
    let id = this.#ofValue.get(value);
    if (id === undefined) {
      id = isNested(value) ? this.#ofNested(value) : this.#count++;
      this.#ofValue.set(value, id);
    }
    return id;
  }

  #ofNested(value: object): number {
    const shape = Array.isArray(value)
      ? `[${value.map((item) => this.of(item))}`
      : `{${Object.entries(value).map(([key, member]) => `${this.of(key)}:${this.of(member)}`).sort()}`;
    const id = this.#ofShape.get(shape) ?? this.#count++;
    this.#ofShape.set(shape, id);
    return id;
  }
}

export type Member = [key: string, value: unknown];

/** Undefined for anything but a list of at most `MOST_CHILDREN`. */
export function itemsOf(value: unknown): unknown[] | undefined {
  return Array.isArray(value) && value.length <= MOST_CHILDREN ? value : undefined;
}

/** Undefined for anything but an object of at most `MOST_CHILDREN`. */
export function membersOf(value: unknown): Member[] | undefined {
  const members = isNested(value) && !Array.isArray(value) ? Object.entries(value) : undefined;
  return members && members.length <= MOST_CHILDREN ? members : undefined;
}

export function memberOf(value: unknown, key: string): unknown {
  return isNested(value) && Object.hasOwn(value, key) ? (value as Record<string, unknown>)[key] : undefined;
}

/** The `__resolveType`. A wrapper such as `Lazy.tsx` has that of the section which it wraps. */
export function kindOf(value: unknown): unknown {
  const wrapped = memberOf(memberOf(value, "section"), "__resolveType");
  return wrapped === undefined ? memberOf(value, "__resolveType") : wrapped;
}

/** Each key of either, in the order of `after` and then of `before`. A side that lacks the key is undefined. */
export function paired(before: Member[], after: Member[]): [key: string, old: unknown, now: unknown][] {
  const old = new Map(before), now = new Map(after);
  return [...new Set([...now.keys(), ...old.keys()])].map((key) => [key, old.get(key), now.get(key)]);
}

/** For each mark, the indexes that have it, in order. */
export function placesOf(marks: (number | undefined)[]): Map<number, number[]> {
  const places = new Map<number, number[]>();
  marks.forEach((mark, index) => {
    if (mark === undefined) return;
    if (!places.has(mark)) places.set(mark, []);
    places.get(mark)!.push(index);
  });
  return places;
}
