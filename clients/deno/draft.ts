/** Builds an event, with its content inline if that is small, and as a gzipped object otherwise. */

import { randomBytes } from "node:crypto";
import { isIPv4 } from "node:net";
import { headers, type MsgHdrs } from "@nats-io/transport-node";
import { type Bus, tokens } from "./bus.ts";
import { type Content, revisionOf, toText } from "./content.ts";
import { isRefusal } from "./errors.ts";
import type { Expecting } from "./expect.ts";
import type { Published } from "./liveness.ts";
import { type EventObject, withObject } from "./object.ts";
import { store } from "./store.ts";
import { DecocastError, type RollbackRevisions } from "./types.ts";
import { bakingMs, type Rollout, waveFields, type Waves, wavesOf } from "./waves.ts";

/** As the workers' `--guard`. */
export type Guard = "off" | "warn" | "refuse" | "auto" | "canary";

/** What may be said about any publish. */
export interface Details extends Expecting {
  /** Within 24 hours, the same id is published once. */
  id?: string;
  /** Who publishes, and why. Results and the history echo both. */
  author?: string;
  note?: string;
  /** Only these clusters. */
  clusters?: string[];
  /** The W3C trace context to continue. Without one, a trace is started. */
  traceparent?: string;
}

export interface GuardedDetails extends Details, Rollout {
  /** Delivery waits until the Decofile names this commit. */
  commit?: string;
  /** The commit that the Decofile will be given once this is delivered. Delivery does not wait for it. */
  forCommit?: string;
  /** Without it, the workers' own level applies. The name that the event has for it will do too. */
  guard?: Guard | `GUARD_${Uppercase<Guard>}`;
  /** The pages that a canary tries. Without them, it tries `/` and the pages that change. */
  guardPaths?: string[];
  /** The `Host` that a canary's requests name, such as the shop's domain. Without it, they name the pod's address. */
  guardHost?: string;
}

/** Give `content`, or `stored: true` to deliver the copy that the Decofile has stored. */
export type Publish = ({ content: Content; stored?: false } | { content?: undefined; stored: true }) & GuardedDetails;

/** The fields of an event that say what it was made from. */
export interface Lineage {
  restores?: string;
  rollback?: RollbackRevisions;
  builtOn?: string;
}

const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/;
const STEERING = /[\p{Cc}\u200e\u200f\u2028-\u202e\u2066-\u2069]/u;
const EXPECTED = "Nats-Expected-Last-Subject-Sequence";
/**
 * NATS keeps each event for a week, so larger content goes as a gzipped object even if it fits in a message. Below this
 * size, that saves too little for the round trips that it takes. The command has the same.
 */
const LARGEST_INLINE = 16 * 1024;
const encoder: TextEncoder = new TextEncoder();

export class Draft {
  readonly #bus: Bus;
  readonly #target: string;
  readonly #fields: { id: string; clusters: string[] };
  readonly #content: ReturnType<typeof toText> | undefined;
  readonly #trace: string;
  readonly #waves: Waves | undefined;

  /** Nothing is sent yet. */
  constructor(bus: Bus, target: string, publish: Publish, lineage: Lineage = {}) {
    tokens(target);
    const { id = "", commit = "", forCommit = "", clusters = [], traceparent = "", author, note } = publish;
    const { guard, guardPaths, guardHost } = publish;
    if (![id, commit, forCommit].every((text) => isPlain(text, 256))) {
      throw new DecocastError("InvalidArgument", "an id or commit has at most 256 bytes, and no control characters");
    }
    if (commit && forCommit) throw new DecocastError("InvalidArgument", "give commit or forCommit, and not both");
    if ((publish.content === undefined) !== (publish.stored === true)) {
      throw new DecocastError("InvalidArgument", "give either content or stored: true");
    }
    if (guardPaths && (guardPaths.length > 10 || !guardPaths.every(isPagePath))) {
      throw new DecocastError("InvalidArgument", "give at most 10 guardPaths, each like /sale and within 512 bytes");
    }
    if (guardHost && !isHost(guardHost)) {
      throw new DecocastError("InvalidArgument", "guardHost is a host name in ASCII, like www.acme.example");
    }
    const guarding = { guard: guard && guardName(guard), guardPaths, guardHost };
    const fields = { id, commit, forCommit, clusters, author, note, ...guarding };
    this.#bus = bus;
    this.#target = target;
    // A rollback takes no waves, and the variables may be set for every publish.
    this.#waves = lineage.rollback ? undefined : wavesOf(publish, bus.setting);
    this.#fields = { ...fields, ...lineage, ...this.#waves && waveFields(this.#waves) };
    this.#content = publish.content === undefined ? undefined : toText(publish.content, bus.maxContent);
    // Without a trace to continue, each cluster would start its own.
    this.#trace = TRACEPARENT.test(traceparent) ? traceparent : `00-${randomHex(16)}-${randomHex(8)}-01`;
  }

  /** The stored copy has none. */
  revision(): string | undefined {
    return this.#content && revisionOf(this.#content.bytes);
  }

  /** The clusters that the event concerns. It throws if the event names a cluster that does not exist. */
  async clusters(): Promise<string[]> {
    const bus = this.#bus, named = this.#waves?.clusters.flat();
    const [concerned] = await Promise.all([bus.clusters(this.#fields.clusters), named && bus.clusters(named)]);
    return concerned;
  }

  /** The event, to go with the headers `head`. Its content goes into `object`, unless it fits and is small enough. */
  async payload(head: MsgHdrs, object: EventObject, largestInline = Infinity): Promise<Uint8Array> {
    const event = (where: object): Uint8Array => encoder.encode(JSON.stringify({ ...this.#fields, ...where }));
    const content = this.#content;
    if (!content) return event({});
    const room = this.#bus.room(head) - encoder.encode(`Nats-Msg-Id: again1:${this.#messageId()}\r\n`).length;
    const quoted = content.bytes.length > room ? undefined : event({ content: content.text });
    const inline = quoted && quoted.length <= room ? quoted : undefined;
    if (inline && content.bytes.length <= largestInline) return inline;
    try {
      return event({ object: await object.fill(content.bytes) });
    } catch (error) {
      // A bucket that is full, or closed to this user, stops only content that cannot do without it.
      if (!inline || !isRefusal(error)) throw error;
      await object.discard();
      return inline;
    }
  }

  store(): Promise<Published> {
    return withObject(this.#bus, this.#target, (object) => this.storeWith(object));
  }

  /** With `after`, it is stored only if that is the sequence of the target's last publish. */
  async storeWith(object: EventObject, after?: string): Promise<Published> {
    const bus = this.#bus, target = this.#target, head = headers();
    head.set("Content-Type", "application/json");
    head.set("traceparent", this.#trace);
    if (after !== undefined) head.set(EXPECTED, after);
    const [clusters, results] = await Promise.all([this.clusters(), bus.info("RESULT")]);
    const subject = bus.subject("publish", target), payload = await this.payload(head, object, LARGEST_INLINE);
    const ack = await store(bus.nats, subject, payload, head, this.#messageId()).catch((error: unknown): never => {
      if (!isRefusal(error)) object.keep();
      throw error;
    });
    const duplicate = ack.duplicate === true;
    if (!duplicate) object.keep();
    return {
      target,
      sequence: String(ack.seq),
      duplicate,
      ...(this.#content && { revision: this.revision() }),
      ...(!duplicate && { traceId: this.#trace.split("-")[1] }),
      clusters,
      ...(this.#waves && { bakingMs: bakingMs(this.#waves, clusters) }),
      resultsAfter: duplicate ? 0 : results.state.last_seq,
    };
  }

  #messageId(): string {
    return this.#fields.id && `${tokens(this.#target)}:${this.#fields.id}`;
  }
}

function isPlain(text: string, mostBytes: number): boolean {
  return !STEERING.test(text) && encoder.encode(text).length <= mostBytes;
}

function isPagePath(path: string): boolean {
  return /^\/(?!\/)[^\\]*$/.test(path) && isPlain(path, 512);
}

/** The workers' rule. A name that ends in a number must be an IPv4 address in its usual form. */
export function isHost(host: string): boolean {
  const [, name, port = "80"] = /^([\w.-]+)(?::(\d+))?$/.exec(host) ?? [];
  if (!name || host.length > 255 || Number(port) > 65_535) return false;
  return !/(?:^|\.)\d*$/.test(name.replace(/\.+$/, "")) || isIPv4(name);
}

function guardName(guard: string): string {
  const level = /^(?:GUARD_)?(OFF|WARN|REFUSE|AUTO|CANARY)$/.exec(guard.toUpperCase())?.[1];
  if (!level) throw new DecocastError("InvalidArgument", "the guard is off, warn, refuse, auto or canary");
  return `GUARD_${level}`;
}

function randomHex(bytes: number): string {
  return randomBytes(bytes).toString("hex");
}
