/** Finds the content that a name stands for. */

import { contentOfEvent, eventAt } from "./events.ts";
import { parseName, type Sequence, showSelector } from "./names.ts";
import { agreed, type InCluster, type Listing, type Site } from "./site.ts";
import { DecocastError } from "./types.ts";
import type { Listed } from "./versions.ts";

/** Content that has been found, and is read on demand. */
export interface Found {
  read(): Promise<string>;
  /** What came before it, for a diff. */
  baseline(): Found | undefined;
  /** It belongs to another Decofile. */
  isOther: boolean;
  /** The sequence of the publish that brought it, if one did. */
  origin?: string;
}

/** A version or, for a sequence that made none, the publish itself. That needs no running worker. */
export async function find(own: Site, name: Sequence): Promise<Found> {
  const selector = parseName(name), site = selector.other ? own.sibling(selector.other) : own;
  const listing = await site.versions(), { versions } = listing, isOther = site.target !== own.target;
  const version = versions.find(selector);
  if (version) return { ...ofVersion(site, listing, version, () => versions.baseline(selector)), isOther };
  const event = "sequence" in selector ? await eventAt(site, selector.sequence) : undefined;
  if (!event) throw notFound(site, listing, `no version ${showSelector(selector)}, or it is no longer kept`);
  return {
    read: () => contentOfEvent(site, event),
    baseline: () => {
      const before = versions.baselineOfPublish(event.sequence, event.storedAt);
      return before && ofVersion(site, listing, before);
    },
    isOther,
    origin: event.rollback || event.restores ? event.restores : event.sequence,
  };
}

/** The newest version, from the cluster that leads. */
export async function newest(site: Site): Promise<Found> {
  const listing = await site.versions(), version = listing.versions.newest();
  if (!version) throw notFound(site, listing, "no version yet");
  return ofVersion(site, listing, version, () => listing.versions.baseline());
}

/** Until a site has a version, its pods boot from the stored copy. */
export async function wantedContent(site: Site, replies: InCluster[]): Promise<string> {
  const { cluster, wanted } = agreed(replies);
  return await (wanted.version ? site.content(cluster, wanted.version.revision) : site.storedCopy(cluster));
}

function ofVersion(site: Site, listing: Listing, version: Listed, before?: () => Listed | undefined): Found {
  return {
    read: () => site.content(version.cluster, version.revision),
    baseline: () => {
      const baseline = before?.();
      return baseline && ofVersion(site, listing, baseline);
    },
    isOther: false,
    origin: listing.versions.origin(version),
  };
}

/** A cluster that did not answer may have what the others lack. */
function notFound({ target }: Site, { unanswered }: Listing, what: string): DecocastError {
  return unanswered[0] ?? new DecocastError("NoContent", `${target} has ${what}`);
}
