/** A site's versions, and the publishes that made none, as one list for all clusters. */

import { nameOf, parseTime } from "./names.ts";
import { resultsOf } from "./results.ts";
import type { Reach, Site } from "./site.ts";
import { DecocastError, type ResultEvent, type VersionCause } from "./types.ts";
import { byOrder, type Listed } from "./versions.ts";

export type Cause = "found" | "publish" | "deploy" | "rollback";

export interface PastPublish {
  /**
   * What `get`, `diff` and `rollback` know it by: the publish's sequence, or `rev:…` for a version that no publish
   * made.
   */
  sequence: string;
  id: string;
  commit: string;
  author: string;
  note: string;
  publishedAt?: string;
  /** For a rollback, the publish that first brought this content, if one did. */
  restores?: string;
  /** The clusters that have delivered it, itself or by a replay. This and `results` go back 7 days. */
  deliveredIn: string[];
  /** The latest from each cluster, with its findings and how many blocks changed. */
  results: ResultEvent[];
}

export interface HistoryEntry extends PastPublish {
  /** How the version came about. A publish that made no version has none. */
  cause?: Cause;
  /** When it first became wanted or, if it never did, when it was published. */
  time: string;
  /** Empty if the content was never read. */
  revision: string;
  changedBlocks?: number;
  /** Why the version was withdrawn, if a cluster has withdrawn it. */
  withdrawn?: string;
  /** The clusters that keep their pods on it now. One that does not answer, or could not deliver it, is left out. */
  liveIn: string[];
}

export interface HistoryOptions extends Reach {
  /** Only what came at this time or later. Text is like `2026-11-27T15:00:00Z`. */
  since?: Date | string;
  /** Only what this author published. */
  author?: string;
}

/** What the clusters know about one entry. */
interface Sources {
  versions: Listed[];
  results: ResultEvent[];
}

const CAUSES: Partial<Record<VersionCause, Cause>> = {
  VERSION_CAUSE_FOUND: "found",
  VERSION_CAUSE_PUBLISH: "publish",
  VERSION_CAUSE_DEPLOY: "deploy",
  VERSION_CAUSE_ROLLBACK: "rollback",
};

export async function history(site: Site, { since = new Date(0), author }: HistoryOptions): Promise<HistoryEntry[]> {
  const earliest = (typeof since === "string" ? parseTime(since) : since)?.getTime() ?? NaN;
  if (Number.isNaN(earliest)) throw new DecocastError("InvalidArgument", "since is a time like 2026-11-27T15:00:00Z");
  const [lists, results] = await Promise.all([versionsIfAny(site), resultsOf(site)]);
  const asked = results.filter(({ cluster }) => site.clusters.length === 0 || site.clusters.includes(cluster));
  return merge(lists, asked).filter((entry) =>
    !(Date.parse(entry.time) < earliest) && (author === undefined || entry.author === author)
  );
}

/** Publishes to a Decofile that never existed have results all the same. */
async function versionsIfAny(site: Site): Promise<Listed[][]> {
  try {
    return (await site.versions()).versions.lists();
  } catch (error) {
    if (error instanceof DecocastError && error.code === "NoSuchSite") return [];
    throw error;
  }
}

/** Each list has the newest version first, and `results` the oldest result. The newest entry comes first. */
export function merge(lists: Listed[][], results: ResultEvent[]): HistoryEntry[] {
  const found = new Map<string, Sources>(), tops = new Set(lists.map((list) => list[0]));
  const sources = (key: string): Sources => {
    const known = found.get(key) ?? { versions: [], results: [] };
    found.set(key, known);
    return known;
  };
  for (const list of lists) {
    const seen = new Map<string, number>();
    for (const version of list) {
      // Clusters share nothing about a deploy but its content, and a site may be given the same content again.
      const kind = `${version.cause} ${version.value || version.revision}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      const key = version.sequence ? `${version.epoch} ${version.sequence}` : `${kind} ${seen.get(kind)}`;
      sources(key).versions.push(version);
    }
  }
  for (const result of results) sources(`${result.epoch} ${result.sequence}`).results.push(result);
  return newestFirst([...found.values()]).map((it) => entry(it, tops));
}

/** By time, except that publishes keep the order in which they were stored. */
function newestFirst(all: Sources[]): Sources[] {
  const first = ({ versions, results }: Sources): Listed | ResultEvent => versions[0] ?? results[0];
  const publishes = all.filter((it) => first(it).sequence).sort((one, other) => byOrder(first(one), first(other)));
  const byTime = all.toSorted((one, other) => Date.parse(timeOf(other)) - Date.parse(timeOf(one)));
  return byTime.map((it) => first(it).sequence ? publishes.pop() ?? it : it);
}

function timeOf({ versions, results }: Sources): string {
  const times = versions.map(({ time }) => time).sort((one, other) => Date.parse(one) - Date.parse(other));
  return times[0] ?? results[0].publishedAt ?? "";
}

function entry(sources: Sources, tops: Set<Listed>): HistoryEntry {
  const version: Listed | undefined = sources.versions[0], result: ResultEvent | undefined = sources.results[0];
  const { sequence, id, commit, author = "", note = "" } = version ?? result, results = latestOfEach(sources.results);
  const delivered = sources.results.filter(({ outcome }) => outcome === "OUTCOME_DELIVERED");
  const deliveredIn = [...new Set(delivered.map(({ cluster }) => cluster))];
  const isUndelivered = (cluster: string): boolean =>
    !deliveredIn.includes(cluster) && results.some((it) => it.cluster === cluster);
  const revision = version?.revision ?? results.find((it) => it.revision)?.revision ?? "";
  const changedBlocks = [...sources.versions, ...results].find((it) => it.changedBlocks !== undefined)?.changedBlocks;
  const withdrawn = sources.versions.find((it) => it.withdrawn)?.withdrawn;
  return {
    sequence: nameOf(sequence, revision),
    ...version && { cause: CAUSES[version.cause] },
    time: timeOf(sources),
    revision,
    id,
    commit: commit || (result?.forCommit ?? ""),
    author,
    note,
    ...result?.publishedAt && { publishedAt: result.publishedAt },
    ...result?.restores && { restores: result.restores },
    ...changedBlocks !== undefined && { changedBlocks },
    ...withdrawn && { withdrawn },
    deliveredIn,
    liveIn: sources.versions.filter((it) => tops.has(it) && !isUndelivered(it.cluster)).map(({ cluster }) => cluster),
    results,
  };
}

function latestOfEach(results: ResultEvent[]): ResultEvent[] {
  const latest = new Map<string, ResultEvent>();
  for (const result of results) {
    // A replay that could not read the content says nothing about it.
    const revision = result.revision || (latest.get(result.cluster)?.revision ?? "");
    latest.set(result.cluster, { ...result, revision });
  }
  return [...latest.values()];
}
