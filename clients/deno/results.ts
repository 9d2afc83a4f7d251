/** Reads a site's stored results. */

import type { Bus } from "./bus.ts";
import { readResult } from "./decode.ts";
import type { ResultEvent } from "./types.ts";

/** From every cluster, the oldest first. */
export async function resultsOf(bus: Bus, target: string): Promise<ResultEvent[]> {
  const born = new Date((await bus.info("PUBLISH")).created), results: ResultEvent[] = [];
  for (let message = await bus.nextResult(target, 0); message; message = await bus.nextResult(target, message.seq)) {
    // Results of an earlier publish stream may carry the same sequences.
    const result = message.time < born ? undefined : readResult(message);
    if (result) results.push(result);
  }
  return results;
}
