/** Asks each cluster's workers about one site. */

import { headers, type MsgHdrs } from "@nats-io/transport-node";
import { type Bus, tokens } from "./bus.ts";
import { decodeCheck } from "./decode.ts";
import type { Draft } from "./draft.ts";
import { explained } from "./errors.ts";
import { type CheckReply, DecocastError, type Finding, type Hold, type Wanted } from "./types.ts";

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
}

export class Site {
  readonly bus: Bus;
  readonly target: string;
  readonly clusters: string[];
  readonly timeoutMs: number;

  constructor(bus: Bus, target: string, { clusters = [], timeoutMs = 30_000 }: Reach) {
    tokens(target);
    this.bus = bus;
    this.target = target;
    this.clusters = clusters;
    this.timeoutMs = timeoutMs;
  }

  check(): Promise<CheckReply[]> {
    return this.#ask(this.clusters, headers());
  }

  /** What each cluster keeps the site's pods on. There is at least one. */
  async wanted(): Promise<InCluster[]> {
    return this.#withSite(await this.#ask(this.clusters, asking("wanted")));
  }

  /** The same, without the clusters that cannot tell. */
  async wantedWhereKnown(): Promise<InCluster[]> {
    const replies = await this.#ask(this.clusters, asking("wanted"));
    return replies.filter((reply): reply is InCluster => reply.wanted !== undefined);
  }

  /** Has one cluster's worker put the wanted content in an object. */
  async copyWanted(cluster: string): Promise<Wanted> {
    return this.#withSite(await this.#ask([cluster], asking("content")))[0].wanted;
  }

  async review(draft: Draft): Promise<Review> {
    const head = asking("wanted");
    head.set("Content-Type", "application/json");
    const replies = this.#withSite(await this.#ask(this.clusters, head, await draft.payload(head)));
    const failed = replies.find((reply) => reply.reviewError);
    if (failed) {
      throw new DecocastError("Unavailable", `${failed.cluster} could not look at the content: ${failed.reviewError}`);
    }
    const found = replies.flatMap((reply) => reply.findings ?? []), hold = replies.find((reply) => reply.hold)?.hold;
    return { findings: [...new Map(found.map((it) => [JSON.stringify(it), it])).values()], ...hold && { hold } };
  }

  async #ask(clusters: string[], head: MsgHdrs, payload?: Uint8Array): Promise<CheckReply[]> {
    const ask = async (cluster: string): Promise<CheckReply> => {
      const subject = this.bus.subject(`check.${cluster}`, this.target);
      const options = { timeout: this.timeoutMs, ...head.keys().length > 0 && { headers: head } };
      try {
        const reply = await explained(() => this.bus.nats.request(subject, payload, options));
        return decodeCheck({ data: reply.data, contentType: reply.headers?.get("Content-Type") });
      } catch (error) {
        if (error instanceof DecocastError && error.code === "Refused") throw error;
        const message = "no worker answered";
        return { cluster, verdict: "VERDICT_UNKNOWN", reason: "NoAnswer", message, revisions: [], pods: [] };
      }
    };
    return await Promise.all((await this.bus.clusters(clusters)).map(ask));
  }

  #withSite(replies: CheckReply[]): InCluster[] {
    const found = replies.filter((reply) => reply.reason !== "DecofileNotFound");
    if (found.length === 0) throw new DecocastError("NoSuchSite", `no cluster has a Decofile ${this.target}`);
    return found.map(({ wanted, ...reply }): InCluster => {
      if (wanted) return { ...reply, wanted };
      const { cluster, message } = reply;
      throw new DecocastError("Unavailable", `${cluster} cannot say what the site should serve: ${message}`);
    });
  }
}

/** The first cluster's reply, if all want the same content. */
export function agreed(replies: InCluster[]): InCluster {
  if (replies.every(({ wanted }) => wanted.revision === replies[0].wanted.revision)) return replies[0];
  throw disagreement(replies.map(({ cluster, wanted }) => `${cluster} has ${describe(wanted)}`));
}

export function disagreement(views: string[]): DecocastError {
  return new DecocastError("ClustersDisagree", `the clusters disagree (${views.join("; ")}): name some in clusters`);
}

function describe({ source, sequence }: Wanted): string {
  if (source === "WANTED_SOURCE_PUBLISH") return `sequence ${sequence}`;
  if (source === "WANTED_SOURCE_STORED_COPY") return "the stored copy";
  if (source === "WANTED_SOURCE_BASELINE") return "what it served before a publish was stopped";
  return "no publish since its last deploy";
}

function asking(what: "wanted" | "content"): MsgHdrs {
  const head = headers();
  head.set("Decocast-Ask", what);
  return head;
}
