/** A site's publishes, as far as their results tell. */

import { readResult } from "./decode.ts";
import type { Site } from "./site.ts";
import type { ResultEvent } from "./types.ts";

export interface PastPublish {
  sequence: string;
  id: string;
  commit: string;
  author: string;
  note: string;
  publishedAt?: string;
  /** For a rollback, the publish that first brought this content. */
  restores?: string;
  /** The clusters that have delivered it, itself or by a replay. */
  deliveredIn: string[];
  /** The latest from each cluster, with its findings and how many blocks changed. */
  results: ResultEvent[];
}

export interface HistoryEntry extends PastPublish {
  /** The clusters that keep their pods on this publish now. One that does not answer is left out. */
  liveIn: string[];
}

/** The newest comes first. */
export async function pastPublishes({ bus, target, clusters }: Site): Promise<PastPublish[]> {
  const born = new Date((await bus.info("PUBLISH")).created), found = new Map<string, PastPublish>();
  for (let message = await bus.nextResult(target, 0); message; message = await bus.nextResult(target, message.seq)) {
    // Results of an earlier publish stream may carry the same sequences.
    const result = message.time < born ? undefined : readResult(message);
    if (result && (clusters.length === 0 || clusters.includes(result.cluster))) {
      found.set(result.sequence, withResult(found.get(result.sequence), result));
    }
  }
  return [...found.values()].sort((one, other) => Number(other.sequence) - Number(one.sequence));
}

export async function history(site: Site): Promise<HistoryEntry[]> {
  const [publishes, replies] = await Promise.all([pastPublishes(site), site.wantedWhereKnown()]);
  return publishes.map((publish: PastPublish): HistoryEntry => {
    const liveIn = replies
      .filter(({ wanted }) => wanted.source === "WANTED_SOURCE_PUBLISH" && wanted.sequence === publish.sequence)
      .map(({ cluster }) => cluster);
    return { ...publish, liveIn: liveIn.filter((cluster) => publish.deliveredIn.includes(cluster)) };
  });
}

function withResult(known: PastPublish | undefined, result: ResultEvent): PastPublish {
  const { sequence, id, commit, author = "", note = "", publishedAt, restores, cluster } = result;
  const deliveredIn = new Set(known?.deliveredIn);
  if (result.outcome === "OUTCOME_DELIVERED") deliveredIn.add(cluster);
  // A replay that could not read the content says nothing about it.
  const revision = result.revision || (known?.results.find((other) => other.cluster === cluster)?.revision ?? "");
  return {
    ...known ?? { sequence, id, commit, author, note, publishedAt, ...restores && { restores } },
    deliveredIn: [...deliveredIn],
    results: [...known?.results.filter((other) => other.cluster !== cluster) ?? [], { ...result, revision }],
  };
}
