/** Asks each cluster's workers about one site. */

import { Buffer } from "node:buffer";
import { gunzipSync } from "node:zlib";
import { headers, type MsgHdrs } from "@nats-io/transport-node";
import { present } from "./attendance.ts";
import { type Bus, tokens } from "./bus.ts";
import { revisionOf } from "./content.ts";
import { decodeCheck } from "./decode.ts";
import type { Draft } from "./draft.ts";
import { disagreement, explained } from "./errors.ts";
import { withObject } from "./object.ts";
import { type CheckReply, DecocastError, type Finding, type Hold, type Version, type Wanted } from "./types.ts";
import { areEqual, Versions } from "./versions.ts";

/** For a question that the caller can do without, so that a worker which hangs holds nothing up. */
export const BRIEFLY_MS = 10_000;

/** In a subject, in place of a target. A worker answers at once that it names no site. */
const NO_SITE = "_._";

export interface Reach {
  /** Only these clusters. */
  clusters?: string[];
  /** How long the workers have to answer: 30 seconds unless given. */
  timeoutMs?: number;
}

/** The reply of a cluster that has the site. */
export type InCluster = CheckReply & { wanted: Wanted };

export interface Review {
  /** What the guard would find, in any cluster. With none, the level `refuse` lets the content through. */
  findings: Finding[];
  /** Set if a publish would wait, because ops have frozen the site. */
  hold?: Hold;
  /** The clusters that have not looked at the content, if there are any. The findings are those of the others. */
  unanswered?: string[];
}

export interface Listing {
  versions: Versions;
  /** An error for each cluster that could not list its versions. */
  unanswered: DecocastError[];
}

export class Site {
  readonly bus: Bus;
  readonly target: string;
  readonly clusters: string[];
  readonly timeoutMs: number;
  #listing: Promise<Listing> | undefined;

  constructor(bus: Bus, target: string, { clusters = [], timeoutMs = 30_000 }: Reach) {
    tokens(target);
    this.bus = bus;
    this.target = target;
    this.clusters = clusters;
    this.timeoutMs = timeoutMs;
  }

  /** Another Decofile of the same namespace. */
  sibling(name: string): Site {
    return new Site(this.bus, `${this.target.split("/")[0]}/${name}`, this);
  }

  async check(): Promise<CheckReply[]> {
    return await this.#askPresent(await this.bus.clusters(this.clusters), headers());
  }

  /** What each cluster keeps the site's pods on. There is at least one. */
  async wanted(): Promise<InCluster[]> {
    const clusters = await this.bus.clusters(this.clusters);
    const replies = await Promise.all(clusters.map((cluster) => this.#ask(cluster, asking("wanted"))));
    const silent = replies.find(isSilent);
    if (silent) throw cannotSay(silent);
    return this.#withSite(replies);
  }

  /** The same, from the clusters that can tell. */
  async wantedWhereKnown(): Promise<InCluster[]> {
    return this.#withSite(await this.#askPresent(await this.bus.clusters(this.clusters), asking("wanted")));
  }

  /** Every cluster's versions. They are read once, so that one call of the client sees one list. */
  versions(): Promise<Listing> {
    return this.#listing ??= this.listAgain();
  }

  /** The JSON text of the version with this revision. */
  content(cluster: string, revision: string): Promise<string> {
    return this.#download(cluster, `the version ${revision.slice(0, 12)}`, "content", revision);
  }

  storedCopy(cluster: string): Promise<string> {
    return this.#download(cluster, "the stored copy", "stored");
  }

  /** The results after the place `after`, as many as fit a message. Gives nothing if no worker of `cluster` does. */
  async resultPage(cluster: string, after: string): Promise<CheckReply["results"]> {
    return (await this.#ask(cluster, asking("results", { "Decocast-Offset": after }))).results;
  }

  async review(draft: Draft): Promise<Review> {
    const head = asking("wanted");
    head.set("Content-Type", "application/json");
    const clusters = await draft.clusters();
    const all = await withObject(this.bus, this.target, async (object) => {
      return await this.#askPresent(clusters, head, await draft.payload(head, object));
    });
    const replies = this.#withSite(all), unanswered = all.filter(isSilent).map(({ cluster }) => cluster);
    const failed = replies.find((reply) => reply.reviewError);
    if (failed) {
      throw new DecocastError("Unavailable", `${failed.cluster} could not look at the content: ${failed.reviewError}`);
    }
    const found = replies.flatMap((reply) => reply.findings ?? []), hold = replies.find((reply) => reply.hold)?.hold;
    const findings = [...new Map(found.map((it) => [JSON.stringify(it), it])).values()];
    return { findings, ...hold && { hold }, ...unanswered.length > 0 && { unanswered } };
  }

  async listAgain(): Promise<Listing> {
    const clusters = await this.bus.clusters(this.clusters);
    const replies = await Promise.all(clusters.map((cluster) => this.#allPages(cluster)));
    const lists = replies.map((
      { versions },
      index,
    ): [string, Version[]] => [clusters[index], versions?.versions ?? []]);
    // A Decofile that has been deleted keeps its versions.
    if (lists.every(([, list]) => list.length === 0) && replies.every(lacksSite)) throw this.#noSuchSite();
    const failed = replies.filter((reply) => !reply.versions && !lacksSite(reply));
    const unanswered = failed.map(({ cluster, message }) =>
      new DecocastError("Unavailable", `${cluster} cannot list the versions of ${this.target}: ${message}`)
    );
    return { versions: new Versions(lists), unanswered };
  }

  /** The last page's reply, with the versions of every page. */
  async #allPages(cluster: string): Promise<CheckReply> {
    const versions: Version[] = [];
    while (true) {
      const before = versions.at(-1)?.number;
      const reply = await this.#ask(cluster, asking("versions", { "Decocast-Before": before }));
      if (!reply.versions) return reply;
      const older = reply.versions.versions.filter(({ number }) => !before || BigInt(number) < BigInt(before));
      older.forEach((version) => versions.push(version));
      if (!reply.versions.hasMore || older.length === 0) return { ...reply, versions: { versions, hasMore: false } };
    }
  }

  /** Content comes in parts, each of which fits one message. */
  async #download(cluster: string, what: string, ask: "content" | "stored", revision?: string): Promise<string> {
    const fail = (code: "NoContent" | "Unavailable", why: string): DecocastError =>
      new DecocastError(code, `${cluster} cannot give ${what} of ${this.target}: ${why}`);
    const parts: Uint8Array[] = [], limit = this.bus.maxContent;
    for (let offset = 0;;) {
      const head = asking(ask, { "Decocast-Revision": revision, "Decocast-Offset": String(offset) });
      const { content, reason, message } = await this.#ask(cluster, head);
      if (!content) throw fail(reason === "NoAnswer" ? "Unavailable" : "NoContent", message);
      if (Number(content.size) > limit) throw fail("NoContent", `it is larger than maxContent (${limit} bytes)`);
      const part = gunzipSync(Buffer.from(content.gzip, "base64"), { maxOutputLength: limit });
      parts.push(part);
      offset += part.length;
      if (part.length > 0 && offset < Number(content.size)) continue;
      const bytes = Buffer.concat(parts);
      if (revisionOf(bytes) === (revision ?? content.revision)) return new TextDecoder().decode(bytes);
      throw fail("Unavailable", "it changed while it was read, or came damaged");
    }
  }

  /** Gives a reply for each of `clusters`, and does not wait for those that are away. */
  async #askPresent(clusters: string[], head: MsgHdrs, payload?: Uint8Array): Promise<CheckReply[]> {
    // A user who may ask only about some sites is refused the roll call, and then waits for every cluster.
    const answers = (cluster: string): Promise<boolean> =>
      this.#ask(cluster, headers(), undefined, NO_SITE).then(({ unanswered }) => !unanswered, () => true);
    const there = await present(clusters, answers);
    return await Promise.all(
      clusters.map((cluster) => there.includes(cluster) ? this.#ask(cluster, head, payload) : noAnswer(cluster)),
    );
  }

  async #ask(cluster: string, head: MsgHdrs, payload?: Uint8Array, about = tokens(this.target)): Promise<CheckReply> {
    const subject = `${this.bus.prefix}.check.${cluster}.${about}`;
    const options = { timeout: this.timeoutMs, ...head.keys().length > 0 && { headers: head } };
    try {
      const reply = await explained(() => this.bus.nats.request(subject, payload, options));
      return decodeCheck({ data: reply.data, contentType: reply.headers?.get("Content-Type") });
    } catch (error) {
      if (error instanceof DecocastError && error.code === "Refused") throw error;
      return noAnswer(cluster);
    }
  }

  #noSuchSite(): DecocastError {
    return new DecocastError("NoSuchSite", `no cluster has a Decofile ${this.target}`);
  }

  #withSite(replies: CheckReply[]): InCluster[] {
    const found = replies.flatMap(({ wanted, ...reply }) => wanted ? { ...reply, wanted } : []);
    if (found.length > 0) return found;
    const silent = replies.find(isSilent);
    throw silent ? cannotSay(silent) : this.#noSuchSite();
  }
}

/** Leaves out the clusters that wait for their wave. What an earlier wave has is the site's newest content. */
export function leading(replies: InCluster[]): InCluster[] {
  const ahead = replies.filter(({ wanted }) => !wanted.awaitsWave);
  return ahead.length > 0 ? ahead : replies;
}

/**
 * A reply that stands for all, if the leading clusters want content that is equal by value. A cluster without a version
 * has no say.
 */
export function agreed(all: InCluster[]): InCluster {
  const replies = leading(all);
  const reply = replies.find(({ wanted }) => wanted.version) ?? replies[0], first = reply.wanted.version;
  if (replies.every(({ wanted: { version } }) => !version || !first || areEqual(version, first))) return reply;
  throw disagreement(all.map(({ cluster, wanted }) => `${cluster} has ${describe(wanted.version)}`));
}

function describe(version: Version | undefined): string {
  if (!version) return "no version yet";
  return version.sequence ? `sequence ${version.sequence}` : `rev:${version.revision.slice(0, 12)}`;
}

function lacksSite({ reason }: CheckReply): boolean {
  return reason === "DecofileNotFound";
}

/** Whether a cluster that may have the site has not said what is wanted. */
function isSilent(reply: CheckReply): boolean {
  return !reply.wanted && !lacksSite(reply);
}

function cannotSay({ cluster, message }: CheckReply): DecocastError {
  return new DecocastError("Unavailable", `${cluster} cannot say what the site should serve: ${message}`);
}

function noAnswer(cluster: string): CheckReply {
  const why = { reason: "NoAnswer", message: "no worker answered", unanswered: true };
  return { cluster, verdict: "VERDICT_UNKNOWN", ...why, revisions: [], pods: [] };
}

function asking(
  what: "wanted" | "versions" | "content" | "stored" | "results",
  details: Record<string, string | undefined> = {},
): MsgHdrs {
  const head = headers();
  head.set("Decocast-Ask", what);
  for (const [name, value] of Object.entries(details)) if (value !== undefined) head.set(name, value);
  return head;
}
