/** Whether a publish is live, going by the results that have been read. */

import type { Outcome, ResultEvent } from "./types.ts";

/** A stored publish. It is plain data, so another process can wait for it. */
export interface Published {
  target: string;
  sequence: string;
  /** This id had been published before, and nothing new was sent. */
  duplicate: boolean;
  /** The SHA-256 of the content that was given. The stored copy has none. */
  revision?: string;
  /** The trace that every cluster continues. A duplicate has none. */
  traceId?: string;
  /** The clusters that will answer. */
  clusters: string[];
  /** How long its waves bake in all, if it was given waves. */
  bakingMs?: number;
  /** Its results come after this place in the result stream. */
  resultsAfter: number;
}

export interface Liveness {
  /**
   * Every cluster that has the site delivered the publish, a replay of it, or a later publish that took over from it.
   * A deploy or a rollback that took over does not count, nor does a version that has been withdrawn. For an id that
   * was used before, it is false if that publish had other content, or a later one has replaced it.
   */
  live: boolean;
  /** The publish's own latest result from each cluster. */
  results: ResultEvent[];
  /** Clusters where it, or the publish that took over, had no final result when the time ran out. It still stands. */
  unanswered: string[];
}

const FINAL: Outcome[] = ["OUTCOME_DELIVERED", "OUTCOME_SUPERSEDED", "OUTCOME_DEAD_LETTERED", "OUTCOME_SKIPPED"];

/** Content that was stopped for these reasons is not made live by whatever takes over from it. */
const STOPPED: string[] = ["InvalidEvent", "ContentRefused", "CanaryFailed", "CanaryUndecided"];

/** With one of these reasons in any cluster, the others may withdraw the publish, which brings no result. */
const FAILING: string[] = ["CanaryFailed", "CanaryUndecided", "StoppedElsewhere"];

/** A publish is absent from a cluster that does not have the site. */
type Fate = "live" | "lost" | "open" | "absent";

export class Heard {
  readonly #published: Published;
  /** The latest result of the publish and of each later one, by cluster and sequence. */
  readonly #latest: Map<string, Map<string, ResultEvent>> = new Map();
  /** The clusters that have stopped the publish's content. */
  readonly #stoppedIn: Set<string> = new Set();
  #replaced = false;
  #mayBeWithdrawn = false;

  constructor(published: Published) {
    this.#published = published;
  }

  /** Says whether the result is news about this publish. */
  add(result: ResultEvent): boolean {
    const { sequence, clusters } = this.#published, isOwn = result.sequence === sequence;
    if (BigInt(result.sequence) < BigInt(sequence)) return false;
    const isAwaited = clusters.includes(result.cluster);
    this.#mayBeWithdrawn ||= hasWaves(result) || FAILING.includes(result.reason);
    if (isAwaited && !isOwn) this.#replaced ||= result.outcome === "OUTCOME_DELIVERED" || result.pods.length > 0;
    if (isOwn && STOPPED.includes(result.reason)) this.#stoppedIn.add(result.cluster);
    const inCluster = this.#latest.get(result.cluster) ?? new Map<string, ResultEvent>();
    const known = inCluster.get(result.sequence);
    const isNews = !known || result.replay > known.replay ||
      (result.replay === known.replay && !FINAL.includes(known.outcome));
    if (isNews) this.#latest.set(result.cluster, inCluster.set(result.sequence, result));
    return isNews && isOwn && isAwaited;
  }

  isComplete(): boolean {
    return this.#unanswered().length === 0;
  }

  liveness(): Liveness {
    const { clusters } = this.#published, results = this.#own().filter(({ cluster }) => clusters.includes(cluster));
    const fates = clusters.map((cluster) => this.#fate(cluster)).filter((fate) => fate !== "absent");
    const live = !this.#isStaleRepeat(results) && fates.length > 0 && fates.every((fate) => fate === "live");
    return { live, results, unanswered: this.#unanswered() };
  }

  /** The results that make the publish live, if a cluster may have withdrawn their versions since. */
  inDoubt(): ResultEvent[] {
    const ends = this.#published.clusters.map((cluster) => this.#follow(cluster));
    return ends.flatMap(({ delivery }) => this.#mayBeWithdrawn && delivery ? delivery : []);
  }

  /** The clusters that have delivered the publish itself, unless it may be withdrawn or another commit has followed. */
  settledIn(): string[] {
    const { sequence, clusters } = this.#published, own = this.#own();
    const isThrough = (cluster: string): boolean => ["live", "absent"].includes(this.#fate(cluster));
    const hasLastWave = own.some(({ wave, waves }) => wave === waves);
    const isRollingOut = own.some(hasWaves) && !(hasLastWave && [...clusters, ...this.#latest.keys()].every(isThrough));
    if (isRollingOut || own.some(({ reason }) => FAILING.includes(reason)) || this.#isStaleRepeat(own)) return [];
    const endsIt = (later: ResultEvent): boolean =>
      later.sequence !== sequence && isDelivered(later) && Boolean(later.commit || later.forCommit || later.rollback);
    return own.filter(isDelivered).map(({ cluster }) => cluster)
      .filter((cluster) => clusters.includes(cluster) && ![...this.#latest.get(cluster)?.values() ?? []].some(endsIt));
  }

  /** The publish's latest result from each cluster, also from those that are not waited for. */
  #own(): ResultEvent[] {
    return [...this.#latest.values()].flatMap((inCluster) => inCluster.get(this.#published.sequence) ?? []);
  }

  #isStaleRepeat(results: ResultEvent[]): boolean {
    const { duplicate, revision } = this.#published;
    const isOther = (result: ResultEvent): boolean =>
      revision !== undefined && result.revision !== revision && result.outcome !== "OUTCOME_SKIPPED";
    return duplicate && (this.#replaced || results.some(isOther));
  }

  #unanswered(): string[] {
    return this.#published.clusters.filter((cluster) => this.#fate(cluster) === "open");
  }

  #fate(cluster: string): Fate {
    return this.#follow(cluster).fate;
  }

  /** Follows the publishes that took over from each other, up to the one that was delivered. */
  #follow(cluster: string): { fate: Fate; delivery?: ResultEvent } {
    const own = this.#published.sequence, revision = this.#latest.get(cluster)?.get(own)?.revision;
    for (let sequence = own;;) {
      const result = this.#latest.get(cluster)?.get(sequence);
      // Unlike a later publish, a rollback to other content does not carry the publish's changes on.
      if (sequence !== own && result?.rollback && result.rollback.restores !== revision) return { fate: "lost" };
      if (!result || !FINAL.includes(result.outcome)) return { fate: "open" };
      if (result.outcome === "OUTCOME_DELIVERED") return { fate: "live", delivery: result };
      if (result.outcome === "OUTCOME_SKIPPED") return { fate: "absent" };
      const next = result.outcome === "OUTCOME_SUPERSEDED" ? result.supersededBy : undefined;
      if (next === undefined || BigInt(next) <= BigInt(sequence) || this.#stoppedIn.has(cluster)) {
        return { fate: "lost" };
      }
      sequence = next;
    }
  }
}

function hasWaves({ waves = 0 }: ResultEvent): boolean {
  return waves > 1;
}

function isDelivered({ outcome }: ResultEvent): boolean {
  return outcome === "OUTCOME_DELIVERED";
}
