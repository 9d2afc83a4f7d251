/** Reads a site's stored results. */

import { readResult } from "./decode.ts";
import { BRIEFLY_MS, Site } from "./site.ts";
import type { ResultEvent } from "./types.ts";

/**
 * From every cluster, the oldest first. Any cluster's workers give them all, in pages. Without a worker they are read
 * one by one.
 */
export async function resultsOf({ bus, target, clusters, timeoutMs }: Site): Promise<ResultEvent[]> {
  const site = new Site(bus, target, { timeoutMs: Math.min(timeoutMs, BRIEFLY_MS) }), results: ResultEvent[] = [];
  let after = 0;
  for (const cluster of await bus.clusters(clusters)) {
    for (let page; (page = await site.resultPage(cluster, String(after))); after = Number(page.nextOffset)) {
      page.results.forEach((result) => results.push(result));
      if (!page.hasMore || Number(page.nextOffset) <= after) return results;
    }
  }
  const born = new Date((await bus.info("PUBLISH")).created);
  for (let message; (message = await bus.nextResult(target, after)); after = message.seq) {
    // Results of an earlier publish stream may carry the same sequences.
    const result = message.time < born ? undefined : readResult(message);
    if (result) results.push(result);
  }
  return results;
}
