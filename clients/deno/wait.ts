/** Waits for a publish's results. */

import type { StoredMsg } from "@nats-io/jetstream";
import { type Bus, tokens } from "./bus.ts";
import { readResult } from "./decode.ts";
import { explained } from "./errors.ts";
import { Heard, type Published } from "./liveness.ts";
import { pagedResults } from "./results.ts";
import { Site } from "./site.ts";
import type { DecocastError, ResultEvent } from "./types.ts";

export interface WaitOptions {
  /** Unless given, two minutes more than the publish's waves bake. */
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Called for each result, progress included. In a rollout, each says its `wave` of `waves`. */
  onResult?: (result: ResultEvent) => void;
}

interface ListenOptions extends WaitOptions {
  /** Without it, a read that fails is tried again, and what has been read by the end of the time is the answer. */
  failsOnError?: boolean;
}

/** A worker that hangs delays the wait by this much. */
const PAGE_WITHIN_MS = 5000;

/** Reads results until each cluster has its final one, or the time is up. */
export async function listen(
  bus: Bus,
  published: Published,
  { timeoutMs = 120_000 + (published.bakingMs ?? 0), signal, onResult, failsOnError }: ListenOptions,
): Promise<Heard> {
  tokens(published.target);
  const heard = new Heard(published), start = performance.now();
  let after = published.resultsAfter, born: Date | undefined;
  const hear = (result: ResultEvent): void => {
    signal?.throwIfAborted();
    if (heard.add(result)) onResult?.(result);
  };
  if (published.duplicate) {
    // The first publish's results may be anywhere in a week of the site's. What no worker gives is read below.
    const site = new Site(bus, published.target, { timeoutMs: PAGE_WITHIN_MS });
    const paged = await pagedResults(site).catch(() => undefined);
    paged?.results.forEach(hear);
    after = paged?.after ?? after;
  }
  const next = async (): Promise<StoredMsg | null> => {
    // Results of an earlier publish stream may carry the same sequence.
    born ??= new Date(published.resultsAfter > 0 ? 0 : (await bus.info("PUBLISH")).created);
    return await bus.nextResult(published.target, after);
  };
  // It reads on to the end of the stream, where a replay or a later publish may have changed the answer.
  while (true) {
    signal?.throwIfAborted();
    const message = await explained(next).catch((error: DecocastError): null => {
      if (failsOnError || error.code === "Refused" || bus.nats.isClosed()) throw error;
      return null;
    });
    if (!message) {
      const waited = performance.now() - start;
      if (heard.isComplete() || waited >= timeoutMs) return heard;
      await pause(waited);
      continue;
    }
    after = message.seq;
    const result = born && message.time < born ? undefined : readResult(message);
    if (result) hear(result);
  }
}

/** Between two looks at something. It grows with the time waited so far. */
export function pause(waitedMs: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, Math.min(5 + waitedMs / 10, 250)));
}
