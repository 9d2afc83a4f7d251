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
  /** Its results come after this place in the result stream. */
  resultsAfter: number;
}

export interface Liveness {
  /**
   * Every cluster delivered this very content, as the publish itself or as a replay of it. For an id that was used
   * before, it is false if that publish had other content, or a later one has replaced it.
   */
  live: boolean;
  /** The latest from each cluster. */
  results: ResultEvent[];
  /** Clusters without a final result when the time ran out. The publish still stands. */
  unanswered: string[];
}

const FINAL: Outcome[] = ["OUTCOME_DELIVERED", "OUTCOME_SUPERSEDED", "OUTCOME_DEAD_LETTERED"];

export class Heard {
  readonly #published: Published;
  readonly #latest: Map<string, ResultEvent> = new Map();
  #replaced = false;

  constructor(published: Published) {
    this.#published = published;
  }

  /** Says whether the result is news about this publish. */
  add(result: ResultEvent): boolean {
    const { sequence, clusters } = this.#published, known = this.#latest.get(result.cluster);
    if (!clusters.includes(result.cluster)) return false;
    if (BigInt(result.sequence) > BigInt(sequence)) {
      this.#replaced ||= result.outcome === "OUTCOME_DELIVERED" || result.pods.length > 0;
    }
    const isNews = result.sequence === sequence &&
      (!known || result.replay > known.replay || (result.replay === known.replay && !FINAL.includes(known.outcome)));
    if (isNews) this.#latest.set(result.cluster, result);
    return isNews;
  }

  isComplete(): boolean {
    return this.#unanswered().length === 0;
  }

  liveness(): Liveness {
    const { duplicate, revision } = this.#published, results = [...this.#latest.values()];
    const delivered = (result: ResultEvent): boolean =>
      result.outcome === "OUTCOME_DELIVERED" && !(duplicate && revision !== undefined && result.revision !== revision);
    const live = this.isComplete() && results.every(delivered) && !(duplicate && this.#replaced);
    return { live, results, unanswered: this.#unanswered() };
  }

  #unanswered(): string[] {
    return this.#published.clusters.filter((cluster) =>
      !FINAL.includes(this.#latest.get(cluster)?.outcome ?? "OUTCOME_UNSPECIFIED")
    );
  }
}
