/**
 * Aligns two lists, so that an insertion, a removal and a move are one change each. It makes the same choices as the
 * command's `src/content/diff/lists.rs`.
 */

import { type Identities, kindOf, membersOf, placesOf } from "./values.ts";

/** The nth copy of an item is matched with the old copies this close to the nth. Each bound keeps the work linear. */
const NEAREST_COPIES = 4;
/** Only this many of a list's edited items are recognised by their likeness, each among this many to either side. */
const MOST_RECOGNISED = 1000;
const REACH = 50;
/** An item is recognised by this many of the values in its top levels. */
const MOST_TRAITS = 64;
const DEEPEST_TRAIT = 4;
/** In thousandths. */
const LEAST_LIKENESS = 500;

/** What became of one item: its old index, unless it was added, and its new one, unless it was removed. */
export interface Step {
  from?: number;
  to?: number;
  isMoved?: true;
}

type Pair = [from: number, to: number];

/** The changes, in the order of the lists. */
export function align(old: unknown[], now: unknown[], ids: Identities): Step[] {
  const shortest = Math.min(old.length, now.length);
  let head = 0, tail = 0;
  while (head < shortest && ids.of(old[head]) === ids.of(now[head])) head++;
  while (head + tail < shortest && ids.of(old.at(-1 - tail)) === ids.of(now.at(-1 - tail))) tail++;
  const origins = new Origins(old.slice(head, old.length - tail), now.slice(head, now.length - tail), ids);
  // With one item on each side, there is nothing to choose between.
  if (origins.old.length > 1 || origins.now.length > 1) {
    origins.pairEqual();
    origins.pairAlike();
  }
  const shifted = (index?: number): number | undefined => index === undefined ? undefined : head + index;
  return origins.steps().map((step) => ({ ...step, from: shifted(step.from), to: shifted(step.to) }));
}

/** Which old item each new item comes from. */
class Origins {
  readonly #ofNew = new Map<number, number>();
  readonly #taken = new Set<number>();

  constructor(readonly old: unknown[], readonly now: unknown[], readonly ids: Identities) {}

  #pair([from, to]: Pair): void {
    if (this.#taken.has(from) || this.#ofNew.has(to)) return;
    this.#taken.add(from);
    this.#ofNew.set(to, from);
  }

  /** The copies that keep their order are paired first, so that a list with repeated items shows no needless move. */
  pairEqual(): void {
    const places = placesOf(this.old.map((item) => this.ids.of(item))), marks = this.now.map((it) => this.ids.of(it));
    const seen = new Map<number, number>();
    const candidates = marks.flatMap((mark, to): Pair[] => {
      const nth = seen.get(mark) ?? 0;
      seen.set(mark, nth + 1);
      const nearest = places.get(mark)?.slice(Math.max(0, nth - NEAREST_COPIES), nth + NEAREST_COPIES + 1) ?? [];
      return nearest.reverse().map((from) => [from, to]);
    });
    longestInOrder(candidates).forEach((pair) => this.#pair(pair));
    marks.forEach((mark, to) => {
      const copies = places.get(mark) ?? [];
      while (!this.#ofNew.has(to) && copies.length > 0) this.#pair([copies.shift()!, to]);
    });
  }

  /** The pairs that are most alike are made first. */
  pairAlike(): void {
    const gone = [...this.old.keys()].filter((from) => !this.#taken.has(from)).slice(0, MOST_RECOGNISED);
    const come = [...this.now.keys()].filter((to) => !this.#ofNew.has(to)).slice(0, MOST_RECOGNISED);
    if (gone.length === 0 || come.length === 0) return;
    const others = gone.map((from) => ({ from, other: new Traits(this.old[from], this.ids) }));
    const candidates = come.flatMap((to, nth) => {
      const traits = new Traits(this.now[to], this.ids);
      return others.slice(Math.max(0, nth - REACH), nth + REACH + 1)
        .map(({ from, other }) => ({ from, to, likeness: traits.likeness(other), distance: Math.abs(from - to) }))
        .filter(({ likeness }) => likeness > 0);
    });
    candidates.sort((a, b) => b.likeness - a.likeness || a.distance - b.distance || a.to - b.to || a.from - b.from);
    candidates.forEach(({ from, to }) => this.#pair([from, to]));
  }

  /**
   * As many items as possible stay in place, and the other pairs are moves. Between two items that stay, a new item is
   * an edit of a removed one of its own kind.
   */
  steps(): Step[] {
    const { old, now, ids } = this, steps: Step[] = [];
    const pairs = [...this.#ofNew].map(([to, from]): Pair => [from, to]).sort((a, b) => a[1] - b[1]);
    let nextOld = 0, nextNew = 0;
    for (const [endOld, endNew] of [...longestInOrder(pairs), [old.length, now.length]]) {
      const gone = range(nextOld, endOld).filter((from) => !this.#taken.has(from)), arrivals: Step[] = [];
      let passed = 0;
      for (const to of range(nextNew, endNew)) {
        if (this.#ofNew.has(to)) {
          arrivals.push({ from: this.#ofNew.get(to), to, isMoved: true });
          continue;
        }
        const own = ids.of(kindOf(now[to])), near = gone.slice(passed, passed + REACH);
        const place = near.findIndex((from) => ids.of(kindOf(old[from])) === own);
        if (place >= 0) near.slice(0, place).forEach((from) => steps.push({ from }));
        arrivals.push(place >= 0 ? { from: near[place], to } : { to });
        passed += place + 1;
      }
      gone.slice(passed).forEach((from) => steps.push({ from }));
      arrivals.forEach((step) => steps.push(step));
      if (ids.of(old[endOld]) !== ids.of(now[endNew])) steps.push({ from: endOld, to: endNew });
      [nextOld, nextNew] = [endOld + 1, endNew + 1];
    }
    return steps;
  }
}

function range(start: number, end: number): number[] {
  return Array.from({ length: end - start }, (_, offset) => start + offset);
}

/** The longest run of `pairs` whose old indexes rise. */
function longestInOrder(pairs: Pair[]): Pair[] {
  // `ends[n]` is the pair with the lowest old index that ends a run of n + 1.
  const ends: number[] = [], earlier: (number | undefined)[] = [], run: Pair[] = [];
  pairs.forEach(([from], index) => {
    let low = 0, high = ends.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (pairs[ends[middle]][0] < from) low = middle + 1;
      else high = middle;
    }
    earlier.push(ends[low - 1]);
    ends[low] = index;
  });
  for (let index = ends.at(-1); index !== undefined; index = earlier[index]) run.push(pairs[index]);
  return run.reverse();
}

/** What a value is recognised by after an edit. */
export class Traits {
  readonly #kind: number;
  /** Each stands for a value and the keys that lead to it. */
  readonly #values = new Set<string>();

  constructor(whole: unknown, ids: Identities) {
    this.#kind = ids.of(kindOf(whole));
    const queue = [{ value: whole, path: "", depth: 0 }];
    for (const { value, path, depth } of queue) {
      const room = depth < DEEPEST_TRAIT ? MOST_TRAITS - queue.length : 0;
      const inside = room === 0 ? [] : (
        membersOf(value)?.slice(0, room).map(([key, value]) => ({ value, path: `${path}.${ids.of(key)}` })) ??
          (Array.isArray(value) ? value : []).slice(0, room).map((value) => ({ value, path }))
      );
      if (inside.length === 0) this.#values.add(`${path}=${ids.of(value)}`);
      queue.push(...inside.map((it) => ({ ...it, depth: depth + 1 })));
    }
  }

  /** In thousandths. It is 0 unless the two are of one kind, and share half of their traits. */
  likeness(other: Traits): number {
    const shared = [...this.#values].filter((value) => other.#values.has(value)).length;
    const likeness = Math.floor(shared * 2000 / (this.#values.size + other.#values.size));
    return this.#kind === other.#kind && likeness >= LEAST_LIKENESS ? likeness : 0;
  }
}
