/** Publishes earlier content again. */

import { contentOf, type Sequence } from "./contents.ts";
import { type Details, Draft } from "./draft.ts";
import { type PastPublish, pastPublishes } from "./history.ts";
import type { Published } from "./liveness.ts";
import { agreed, disagreement, type InCluster, type Site } from "./site.ts";
import { DecocastError } from "./types.ts";

export interface Rollback extends Details {
  /** Without it, the site goes back to what was delivered before its content first was. */
  to?: Sequence;
  /** How long the workers have to answer: 30 seconds unless given. */
  timeoutMs?: number;
}

export interface RolledBack extends Published {
  /** The publish whose content it brings back. */
  to: string;
}

export async function rollback(site: Site, { to: named, ...details }: Rollback): Promise<RolledBack> {
  const publishes = await pastPublishes(site);
  // A publish that is named needs no worker, so one cluster that is away does not hold up the others.
  const to = named === undefined ? previous(await site.wanted(), publishes) : String(named);
  const restores = publishes.find(({ sequence }) => sequence === to)?.restores ?? to;
  const content = await contentOf(site, to), note = details.note || `rollback to ${restores}`;
  const draft = new Draft(site.bus, site.target, { ...details, content, note, commit: "", guard: "off" }, restores);
  return { ...await draft.store(), to };
}

function previous(replies: InCluster[], publishes: PastPublish[]): string {
  agreed(replies);
  const earlier = replies.map((reply) => deliveredBefore(reply, publishes));
  if (earlier.some((other) => other?.revision !== earlier[0]?.revision)) {
    throw disagreement(replies.map(({ cluster }, index) => {
      const sequence = earlier[index]?.sequence;
      return sequence ? `${cluster} would go back to sequence ${sequence}` : `${cluster} has nothing to go back to`;
    }));
  }
  if (!earlier[0]) throw new DecocastError("NoContent", "no earlier publish was delivered with other content");
  return earlier[0].sequence;
}

function deliveredBefore(
  { cluster, wanted }: InCluster,
  publishes: PastPublish[],
): { sequence: string; revision: string } | undefined {
  const origin = wanted.source === "WANTED_SOURCE_PUBLISH" ? Number(wanted.restores ?? wanted.sequence) : Infinity;
  return publishes
    .filter(({ sequence, deliveredIn }) => Number(sequence) < origin && deliveredIn.includes(cluster))
    .flatMap(({ results }) => results)
    .find((result) => result.cluster === cluster && result.revision !== wanted.revision);
}
