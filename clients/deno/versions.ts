/**
 * Chooses among a site's versions: the one that is named, a diff's baseline, and what a rollback restores. It does no
 * I/O, and `tests/cases/versions.json` holds it to the same answers as the `decocast` command.
 */

import { disagreement } from "./errors.ts";
import { type Selector, showSelector } from "./names.ts";
import { DecocastError, type Version } from "./types.ts";

/** A version, and the cluster that lists it. */
export type Listed = Version & { cluster: string };

export interface RollbackPlan {
  restores: Listed;
  undoes: Listed;
}

/** Whether two versions have contents that are equal by value. */
export function areEqual(one: Version, other: Version): boolean {
  return one.revision === other.revision || (one.value !== "" && one.value === other.value);
}

export class Versions {
  /** By cluster, in the order of their names. Each list has the newest version first. */
  readonly #lists: Map<string, Listed[]>;

  constructor(lists: [cluster: string, versions: Version[]][]) {
    const sorted = lists.toSorted(([one], [other]) => one < other ? -1 : 1);
    this.#lists = new Map(sorted.map(([cluster, list]) => [cluster, list.map((it) => ({ ...it, cluster }))]));
  }

  lists(): Listed[][] {
    return [...this.#lists.values()];
  }

  /** The newest version of the cluster that leads. */
  newest(): Listed | undefined {
    return this.#latest(this.#tops());
  }

  /** Throws if the selector fits several contents. */
  find(selector: Selector): Listed | undefined {
    if ("rev" in selector) {
      const revisions = new Set(this.lists().flat().filter((it) => fits(it, selector)).map((it) => it.revision));
      if (revisions.size > 1) {
        const why = `${showSelector(selector)} fits ${revisions.size} revisions: give more digits`;
        throw new DecocastError("InvalidArgument", why);
      }
    }
    const fitting = this.#fitting(selector);
    // A recreated stream hands its sequences out again, and a cluster may not have come to the later use yet.
    const isOutdated = (one: Version): boolean =>
      fitting.some(({ epoch }) => byOrder({ epoch }, { epoch: one.epoch }) > 0);
    const found = "sequence" in selector ? fitting.filter((version) => !isOutdated(version)) : fitting;
    if (found.every((version) => areEqual(version, found[0]))) return found[0];
    throw disagreement(found.map(({ cluster, revision }) => `${cluster} has ${revision.slice(0, 12)} for that name`));
  }

  /** The version before the one that is named, or before the newest. */
  baseline(selector?: Selector): Listed | undefined {
    const version = selector ? this.find(selector) : this.newest();
    const same = (selector ? this.#fitting(selector) : this.#tops()).filter((it) => version && areEqual(it, version));
    return this.#latest(same.map((it) => this.#listOf(it)[this.#listOf(it).indexOf(it) + 1]));
  }

  /** What was wanted before a publish that made no version. */
  baselineOfPublish(sequence: string, publishedAt: Date): Listed | undefined {
    const isEarlier = (version: Version): boolean =>
      (version.sequence !== undefined && BigInt(version.sequence) < BigInt(sequence)) ||
      fits(version, { at: publishedAt });
    return this.#latest(this.lists().map((list) => list.find(isEarlier)));
  }

  /** A rollback of the newest version: the first version under it on the stack that has other content. */
  stepBack(): RollbackPlan {
    const undoes = this.newest();
    if (!undoes) throw new DecocastError("NoContent", "the site has no version yet");
    const tops = this.#tops().filter((top) => areEqual(top, undoes));
    const restores = this.#latest(tops.map((top) => this.#stack(top).find((it) => !areEqual(it, top))));
    if (!restores) throw new DecocastError("NoContent", "no earlier version with other content is kept");
    return { restores, undoes };
  }

  /** The sequence of the publish that brought this version's content, if one did. */
  origin(version: Listed): string | undefined {
    const list = this.#listOf(version);
    const isOrigin = (it: Version): boolean =>
      it.revision === version.revision && it.cause !== "VERSION_CAUSE_ROLLBACK";
    return list.slice(list.indexOf(version)).find(isOrigin)?.sequence;
  }

  #listOf({ cluster }: Listed): Listed[] {
    return this.#lists.get(cluster) ?? [];
  }

  #tops(): Listed[] {
    return this.lists().flatMap((list) => list.slice(0, 1));
  }

  #fitting(selector: Selector): Listed[] {
    return this.lists().flatMap((list) => list.find((version) => fits(version, selector)) ?? []);
  }

  /** From `top` down. Each version is below newer ones only, so one pass over the list finds them all. */
  #stack(top: Listed): Listed[] {
    const stack = [top];
    for (const version of this.#listOf(top)) {
      if (version.number === stack[stack.length - 1].below) stack.push(version);
    }
    return stack;
  }

  /** `offers` has at most one version from each cluster, in the order of their names. */
  #latest(offers: (Listed | undefined)[]): Listed | undefined {
    return offers.reduce((best, next) => next && (!best || this.#leads(next, best)) ? next : best, undefined);
  }

  /** A cluster that trails gets its versions later, so times decide only when nothing else does. */
  #leads(one: Listed, other: Listed): boolean {
    if (areEqual(one, other)) return false;
    if (one.sequence !== undefined && other.sequence !== undefined) return byOrder(one, other) > 0;
    const hasHad = (lister: Listed, version: Listed): boolean =>
      this.#listOf(lister).some((it) => areEqual(it, version));
    if (hasHad(one, other) !== hasHad(other, one)) return hasHad(one, other);
    return Date.parse(one.time) > Date.parse(other.time);
  }
}

interface Ordered {
  epoch?: string;
  sequence?: string;
}

/** Compares two publishes, and is negative if `one` was stored first. */
export function byOrder(one: Ordered, other: Ordered): number {
  const difference = (field: keyof Ordered): bigint => BigInt(one[field] ?? 0) - BigInt(other[field] ?? 0);
  return Number(difference("epoch") || difference("sequence"));
}

function fits(version: Version, selector: Selector): boolean {
  if ("sequence" in selector) return version.sequence === selector.sequence;
  if ("rev" in selector) return version.revision.startsWith(selector.rev);
  return Date.parse(version.time) <= selector.at.getTime();
}
