/**
 * A call that is repeated with its `id` must report what the first call did. Working it out again would not, because
 * the first call has changed the site: the block to remove is gone, or the rollback would now go further back.
 */

import type { Bus } from "./bus.ts";
import { eventAt, readEvent, type StoredEvent } from "./events.ts";
import type { Liveness, Published } from "./liveness.ts";
import { resultsOf } from "./results.ts";
import { BRIEFLY_MS, type InCluster, Site } from "./site.ts";
import { DecocastError, type ErrorCode } from "./types.ts";

/** How long NATS stores an id once. */
const REPEATS_WITHIN_MS = 24 * 60 * 60 * 1000;
/** After these errors, the first call cannot be looked up either. */
const HOPELESS: ErrorCode[] = ["NoWorker", "Refused"];

/**
 * Runs `call`. If NATS then knows the id, or the call fails and the id turns out to have been used, `recall` describes
 * the first call's event. The command has the same rule.
 */
export async function once<T extends Published>(
  site: Site,
  id: string | undefined,
  call: () => Promise<T>,
  recall: (first: Published, event: StoredEvent) => T | Promise<T>,
): Promise<T> {
  let event: StoredEvent | undefined;
  try {
    const published = await call();
    if (!published.duplicate) return published;
    event = await eventAt(site, published.sequence);
  } catch (error) {
    if (!id || !(error instanceof DecocastError) || HOPELESS.includes(error.code)) throw error;
    event = await eventWithId(site, id).catch(() => undefined);
    if (!event) throw error;
  }
  if (!event) throw new DecocastError("NoContent", "this id was used before, by a publish that is no longer kept");
  const asked = event.clusters ?? [], known = await site.bus.clusters([]);
  const clusters = known.filter((cluster) => asked.length === 0 || asked.includes(cluster));
  return await recall(
    { target: site.target, sequence: event.sequence, duplicate: true, clusters, resultsAfter: 0 },
    event,
  );
}

/** Whether a deploy has replaced a publish. A deploy has no result, so only the workers can tell, if they answer. */
export async function isDeployedOver(bus: Bus, { target }: Published, { results }: Liveness): Promise<boolean> {
  const answers = await Promise.all(results.map(async ({ cluster, revision }) => {
    const site = new Site(bus, target, { clusters: [cluster], timeoutMs: BRIEFLY_MS });
    const replies = await site.wanted().catch((): InCluster[] => []);
    const newest = replies[0]?.wanted.version;
    return newest?.cause === "VERSION_CAUSE_DEPLOY" && newest.revision !== revision;
  }));
  return answers.includes(true);
}

/** Events are large, so only those that have no result yet are searched. */
async function eventWithId(site: Site, id: string): Promise<StoredEvent | undefined> {
  const { bus, target } = site, results = await resultsOf(site);
  const sequence = results.findLast((result) => result.id === id)?.sequence;
  let event = sequence === undefined ? undefined : await eventAt(site, sequence);
  const answered = results.reduce((newest, result) => Math.max(newest, Number(result.sequence)), 0);
  for (let next = await bus.nextEvent(target, answered); next; next = await bus.nextEvent(target, next.seq)) {
    const later = readEvent(next);
    if (later.id === id) event = later;
  }
  return event && Date.now() - event.storedAt.getTime() < REPEATS_WITHIN_MS ? event : undefined;
}
