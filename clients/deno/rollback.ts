/** Publishes earlier content again. */

import { revisionOf } from "./content.ts";
import { find } from "./contents.ts";
import { type Details, Draft } from "./draft.ts";
import type { StoredEvent } from "./events.ts";
import { storeExpecting } from "./expect.ts";
import type { Published } from "./liveness.ts";
import { nameOf, type Sequence } from "./names.ts";
import { once } from "./repeats.ts";
import type { Site } from "./site.ts";
import { DecocastError, type Version } from "./types.ts";

export interface Rollback extends Details {
  /** Without it, the site goes back to the version under the newest that has other content. */
  to?: Sequence;
  /** How long the workers have to answer: 30 seconds unless given. */
  timeoutMs?: number;
}

export interface RolledBack extends Published {
  /** What it brings back: the sequence of the publish that brought that content, or `rev:…` if none did. */
  to: string;
  /** The revision that it takes away. It is empty if no worker could tell. */
  undoes: string;
}

interface Plan {
  content: string;
  /** The sequence of the publish that brought the content to this site. */
  origin?: string;
  undone?: Version;
  isOther: boolean;
}

export function rollback(site: Site, options: Rollback): Promise<RolledBack> {
  return once(site, options.id, () => store(site, options), recall);
}

async function store(
  site: Site,
  { to: named, id, author, note, clusters, traceparent, expect }: Rollback,
): Promise<RolledBack> {
  const { content, origin, undone, isOther } = await (named === undefined ? stepBack(site) : backTo(site, named));
  const restores = revisionOf(content), undoes = undone?.revision ?? "";
  note ||= `rollback to ${isOther ? named : nameOf(origin, restores.slice(0, 12))}`;
  // Another Decofile's content was made for other code, so the guard looks at it.
  const guard = isOther ? undefined : "off";
  const draft = new Draft(site.bus, site.target, { id, author, note, clusters, traceparent, content, guard }, {
    restores: origin,
    rollback: { restores, undoes, undoesValue: undone?.value ?? "", chosen: named !== undefined },
  });
  const published = await (expect === undefined ? draft.store() : storeExpecting(site, draft, expect));
  return { ...published, to: nameOf(origin, restores), undoes };
}

/** Every cluster must answer, since the one that is away may be the one that leads. */
async function stepBack(site: Site): Promise<Plan> {
  const { versions, unanswered } = await site.versions();
  if (unanswered.length > 0) throw unanswered[0];
  const { restores, undoes } = versions.stepBack();
  const content = await site.content(restores.cluster, restores.revision);
  return { content, origin: versions.origin(restores), undone: undoes, isOther: false };
}

/** A cluster that is away does not hold up the others. */
async function backTo(site: Site, name: Sequence): Promise<Plan> {
  const [{ read, origin, isOther }, { versions }] = await Promise.all([find(site, name), site.versions()]);
  return { content: await read(), origin: isOther ? undefined : origin, undone: versions.newest(), isOther };
}

function recall(first: Published, { rollback, restores }: StoredEvent): RolledBack {
  if (!rollback) {
    const why = `this id was used for sequence ${first.sequence}, which is no rollback`;
    throw new DecocastError("InvalidArgument", `${why}; nothing was published`);
  }
  return {
    ...first,
    revision: rollback.restores,
    to: nameOf(restores, rollback.restores),
    undoes: rollback.undoes ?? "",
  };
}
