/** How a publish stands. Its results tell most of that, and the workers the rest: a withdrawal or a deploy has none. */

import type { Bus } from "./bus.ts";
import type { Heard, Liveness, Published } from "./liveness.ts";
import { isDeployedOver } from "./repeats.ts";
import { BRIEFLY_MS, Site } from "./site.ts";
import { listen, type WaitOptions } from "./wait.ts";

export async function waitUntilLive(bus: Bus, published: Published, options: WaitOptions): Promise<Liveness> {
  const heard = await listen(bus, published, options), liveness = heard.liveness();
  if (!liveness.live) return liveness;
  const isGone = await isWithdrawn(bus, published, heard) ||
    (published.duplicate && await isDeployedOver(bus, published, liveness));
  return { ...liveness, live: !isGone };
}

export async function settledIn(bus: Bus, published: Published): Promise<string[]> {
  // A result that could not be read may be the one that stops the publish.
  const heard = await listen(bus, published, { timeoutMs: 0, failsOnError: true }), clusters = heard.settledIn();
  return clusters.length > 0 && await isWithdrawn(bus, published, heard) ? [] : clusters;
}

/** A cluster that does not answer is taken at its result. */
async function isWithdrawn(bus: Bus, { target }: Published, heard: Heard): Promise<boolean> {
  const answers = await Promise.all(
    heard.inDoubt().map(async ({ cluster, epoch, sequence }) => {
      const site = new Site(bus, target, { clusters: [cluster], timeoutMs: BRIEFLY_MS });
      const versions = await site.versions().then(({ versions }) => versions.lists().flat(), () => []);
      return Boolean(versions.find((version) => version.epoch === epoch && version.sequence === sequence)?.withdrawn);
    }),
  );
  return answers.includes(true);
}
