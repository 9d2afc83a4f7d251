/** The subjects, streams and buckets of one deployment. It uses no consumer, since the admin's role may have none. */

import { createHash } from "node:crypto";
import {
  jetstream,
  type JetStreamClient,
  type JetStreamManager,
  type MsgRequest,
  type StoredMsg,
  type StreamInfo,
} from "@nats-io/jetstream";
import { Objm } from "@nats-io/obj";
import type { MsgHdrs, NatsConnection } from "@nats-io/transport-node";
import { optionalSetting, type Variables } from "./connect.ts";
import { noWorker } from "./errors.ts";
import { DecocastError } from "./types.ts";

export interface Options {
  /** As the workers' `--prefix`. */
  prefix?: string;
  /** As the workers' `--max-content`, in bytes. */
  maxContent?: number;
  /** As the workers' `--nats-domain`. */
  domain?: string;
  /** In place of the process's own. */
  variables?: Variables;
}

type Stream = "PUBLISH" | "RESULT";

/** How long JetStream has to answer. The time includes whatever else keeps this process busy, such as gzipping. */
const DEADLINE_MS = 10_000;
const LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?";
const TARGET = new RegExp(`^(?=.{1,63}/.{1,253}$)${LABEL}/${LABEL}(?:\\.${LABEL})*$`);

export class Bus {
  readonly nats: NatsConnection;
  readonly prefix: string;
  readonly maxContent: number;
  /** Reads the variable `DECOCAST_<name>`, if this process may. */
  readonly setting: (name: string) => string | undefined;
  readonly #js: JetStreamClient;
  /** Starts the subjects of JetStream's API. */
  readonly #api: string;

  constructor(nats: NatsConnection, { prefix = "decocast", maxContent = 64 * 2 ** 20, domain, variables }: Options) {
    checkTokens({ prefix, domain });
    this.nats = nats;
    this.prefix = prefix;
    this.maxContent = maxContent;
    this.setting = (name) => optionalSetting(name, variables);
    this.#api = domain ? `$JS.${domain}.API` : "$JS.API";
    this.#js = jetstream(nats, { checkAPI: false, apiPrefix: this.#api, timeout: DEADLINE_MS });
  }

  /** `kind` is what comes between the prefix and the target. */
  subject(kind: string, target: string): string {
    return `${this.prefix}.${kind}.${tokens(target)}`;
  }

  async info(stream: Stream): Promise<StreamInfo> {
    return await (await this.#manager()).streams.info(this.#name(stream));
  }

  async event(sequence: number): Promise<StoredMsg | null> {
    return await (await this.#manager()).streams.getMessage(this.#name("PUBLISH"), { seq: sequence });
  }

  /** The target's first publish that is stored after the sequence `after`. */
  nextEvent(target: string, after: number): Promise<StoredMsg | null> {
    return this.#next(this.#name("PUBLISH"), this.subject("publish", target), after);
  }

  /** The target's first result, from any cluster, that is stored after the place `after`. */
  nextResult(target: string, after: number): Promise<StoredMsg | null> {
    return this.#next(this.#name("RESULT"), this.subject("result.*", target), after);
  }

  /** How many bytes fit in a message with these headers. */
  room(head: MsgHdrs): number {
    return (this.nats.info?.max_payload ?? 2 ** 20) - new TextEncoder().encode(head.toString()).length;
  }

  /** The `asked` clusters, or all if none is. */
  async clusters(asked: string[]): Promise<string[]> {
    const reply = await this.nats.request(`${this.#api}.CONSUMER.NAMES.${this.#name("PUBLISH")}`, "{}", {
      timeout: DEADLINE_MS,
    });
    const start = `${this.prefix}-`, names = reply.json<{ consumers?: string[] }>().consumers ?? [];
    const known = names.filter((name) => name.startsWith(start)).map((name) => name.slice(start.length));
    if (known.length === 0) throw noWorker();
    const unknown = asked.find((name) => !known.includes(name));
    if (unknown !== undefined) {
      throw new DecocastError("InvalidArgument", `there is no cluster ${unknown}: choose from ${known.join(", ")}`);
    }
    return known.filter((name) => asked.length === 0 || asked.includes(name));
  }

  /** Gives nothing if the object is gone, in part or whole. */
  async download(name: string): Promise<Uint8Array | undefined> {
    const bucket = `${this.prefix}-content`;
    const object = await (await new Objm(this.#js).open(bucket, false)).info(name);
    if (!object || object.deleted || object.size > this.maxContent) return undefined;
    const bytes = new Uint8Array(object.size);
    for (let filled = 0, after = 0; filled < bytes.length;) {
      const chunk = await this.#next(`OBJ_${bucket}`, `$O.${bucket}.C.${object.nuid}`, after);
      if (!chunk || filled + chunk.data.length > bytes.length) return undefined;
      bytes.set(chunk.data, filled);
      filled += chunk.data.length;
      after = chunk.seq;
    }
    return object.digest.includes(createHash("sha256").update(bytes).digest("base64url")) ? bytes : undefined;
  }

  async #next(stream: string, subject: string, after: number): Promise<StoredMsg | null> {
    const request = { seq: after + 1, next_by_subj: subject } as MsgRequest;
    return await (await this.#manager()).streams.getMessage(stream, request);
  }

  #manager(): Promise<JetStreamManager> {
    return this.#js.jetstreamManager(false);
  }

  #name(stream: Stream): string {
    return `${this.prefix.toUpperCase()}_${stream}`;
  }
}

/** `namespace/name` as it is written in a subject. */
export function tokens(target: string): string {
  if (!TARGET.test(target)) {
    throw new DecocastError("InvalidArgument", `${JSON.stringify(target)} is not namespace/name`);
  }
  return target.replace("/", ".");
}

export function checkTokens(options: Record<string, string | undefined>): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !/^[\w-]{1,63}$/.test(value)) {
      throw new DecocastError("InvalidArgument", `the ${name} is not one subject token`);
    }
  }
}
