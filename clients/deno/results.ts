/** Reads a site's stored results. */

import { readResult } from "./decode.ts";
import { BRIEFLY_MS, Site } from "./site.ts";
import type { ResultEvent } from "./types.ts";

export interface Paged {
  results: ResultEvent[];
  /** The place in the result stream up to which they were read. */
  after: number;
  /** False if no worker gave the last page. */
  isWhole: boolean;
}

/** From every cluster, the oldest first. Any cluster's workers give them all, in pages. */
export async function pagedResults({ bus, target, clusters, timeoutMs }: Site): Promise<Paged> {
  const site = new Site(bus, target, { timeoutMs: Math.min(timeoutMs, BRIEFLY_MS) }), results: ResultEvent[] = [];
  let after = 0;
  for (const cluster of await bus.clusters(clusters)) {
    for (let page; (page = await site.resultPage(cluster, String(after))); after = Number(page.nextOffset)) {
      page.results.forEach((result) => results.push(result));
      const next = Number(page.nextOffset);
      if (!page.hasMore || next <= after) return { results, after: Math.max(after, next), isWhole: true };
    }
  }
  return { results, after, isWhole: false };
}

/** The same, and without a worker they are read one by one. */
export async function resultsOf(site: Site): Promise<ResultEvent[]> {
  const { bus, target } = site, { results, after: paged, isWhole } = await pagedResults(site);
  if (isWhole) return results;
  const born = new Date((await bus.info("PUBLISH")).created);
  for (let message, after = paged; (message = await bus.nextResult(target, after)); after = message.seq) {
    // Results of an earlier publish stream may carry the same sequences.
    const result = message.time < born ? undefined : readResult(message);
    if (result) results.push(result);
  }
  return results;
}
