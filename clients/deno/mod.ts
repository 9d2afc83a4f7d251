/**
 * Publishes a site's content through decocast, and says when it is live.
 *
 * ```ts
 * const decocast = await Decocast.connect();
 * const published = await decocast.publish("sites-acme/k3x9f2", { content: blocks, id: "pub-42" });
 * const { live, results } = await decocast.waitUntilLive(published);
 * ```
 * @module
 */

import { createHash, randomBytes } from "node:crypto";
import {
  jetstream,
  type JetStreamClient,
  type JetStreamManager,
  type MsgRequest,
  type StoredMsg,
} from "@nats-io/jetstream";
import { Objm } from "@nats-io/obj";
import { type ConnectionOptions, headers, type MsgHdrs, type NatsConnection } from "@nats-io/transport-node";
import { connectToNats, setting, type Variables } from "./connect.ts";
import { type Content, toText } from "./content.ts";
import { decodeCheck, decodeResult } from "./decode.ts";
import { explained, noWorker } from "./errors.ts";
import { Heard, type Liveness, type Published } from "./liveness.ts";
import { store } from "./store.ts";
import { type CheckReply, DecocastError, type ResultEvent } from "./types.ts";

export { connectToNats, type Variables } from "./connect.ts";
export type { Content } from "./content.ts";
export { decodeLetter, decodeResult } from "./decode.ts";
export type { Liveness, Published } from "./liveness.ts";
export * from "./types.ts";

export interface Options {
  /** As the workers' `--prefix`. */
  prefix?: string;
  /** As the workers' `--max-content`, in bytes. */
  maxContent?: number;
  /** As the workers' `--nats-domain`. */
  domain?: string;
}

export interface ConnectOptions extends Options {
  /** In place of the process's own. */
  variables?: Variables;
  /** For the NATS client. They win over the variables. */
  nats?: ConnectionOptions;
}

/** Give `content`, or `stored: true` to deliver the copy that the Decofile has stored. */
export type Publish = ({ content: Content; stored?: false } | { content?: undefined; stored: true }) & {
  /** Within 24 hours, the same id is published once. */
  id?: string;
  /** Delivery waits until the Decofile names this commit. */
  commit?: string;
  /** Only these clusters. */
  clusters?: string[];
  /** The W3C trace context to continue. Without one, a trace is started. */
  traceparent?: string;
};

export interface WaitOptions {
  /** Two minutes unless given. */
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Called for each result, progress included. */
  onResult?: (result: ResultEvent) => void;
}

const LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?";
const TARGET = new RegExp(`^(?=.{1,63}/.{1,253}$)${LABEL}/${LABEL}(?:\\.${LABEL})*$`);
const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/;
const STEERING = /[\p{Cc}\u200e\u200f\u2028-\u202e\u2066-\u2069]/u;
const encoder: TextEncoder = new TextEncoder();

export class Decocast {
  readonly #nats: NatsConnection;
  readonly #js: JetStreamClient;
  readonly #prefix: string;
  readonly #maxContent: number;
  /** Starts the subjects of JetStream's API. */
  readonly #api: string;

  /** Connects as the `decocast` command does: by `NATS_URL`, `DECOCAST_PREFIX` and the `DECOCAST_NATS_*` variables. */
  static async connect({ variables, nats, ...options }: ConnectOptions = {}): Promise<Decocast> {
    const { prefix = setting("PREFIX", variables), domain = setting("NATS_DOMAIN", variables) } = options;
    checkTokens({ prefix, domain });
    return new Decocast(await connectToNats(variables, nats), { ...options, prefix, domain });
  }

  constructor(nats: NatsConnection, { prefix = "decocast", maxContent = 64 * 2 ** 20, domain }: Options = {}) {
    checkTokens({ prefix, domain });
    this.#api = domain ? `$JS.${domain}.API` : "$JS.API";
    this.#nats = nats;
    this.#js = jetstream(nats, { checkAPI: false, apiPrefix: this.#api });
    this.#prefix = prefix;
    this.#maxContent = maxContent;
  }

  /** Closes the connection to NATS. */
  async close(): Promise<void> {
    await this.#nats.close();
  }

  /** Stores a publish for `target`, which is `namespace/name`. It resolves once NATS has it. */
  async publish(target: string, publish: Publish): Promise<Published> {
    const site = tokens(target), { id = "", commit = "", clusters = [], traceparent = "" } = publish;
    if ([id, commit].some((text) => STEERING.test(text) || encoder.encode(text).length > 256)) {
      throw new DecocastError("InvalidArgument", "an id or commit has at most 256 bytes, and no control characters");
    }
    if ((publish.content === undefined) !== (publish.stored === true)) {
      throw new DecocastError("InvalidArgument", "give either content or stored: true");
    }
    const content = publish.content === undefined ? undefined : toText(publish.content, this.#maxContent);
    const head = headers();
    head.set("Content-Type", "application/json");
    // Without a trace to continue, each cluster would start its own.
    const trace = TRACEPARENT.test(traceparent) ? traceparent : `00-${randomHex(16)}-${randomHex(8)}-01`;
    head.set("traceparent", trace);

    return await explained(async (): Promise<Published> => {
      const [concerned, results] = await Promise.all([
        this.#clusters(clusters),
        (await this.#manager()).streams.info(this.#stream("RESULT")),
      ]);
      const event = (where: object): Uint8Array => encoder.encode(JSON.stringify({ id, commit, clusters, ...where }));
      const room = this.#room(head) - (id ? encoder.encode(`Nats-Msg-Id: again1:${site}:${id}\r\n`).length : 0);
      let payload = content && content.bytes.length > room ? undefined : event({ content: content?.text });
      if (content && (!payload || payload.length > room)) {
        payload = event({ object: await this.#upload(target, content.bytes) });
      }
      const ack = await store(this.#nats, `${this.#prefix}.publish.${site}`, payload, head, id && `${site}:${id}`);
      const duplicate = ack.duplicate === true;
      return {
        target,
        sequence: String(ack.seq),
        duplicate,
        ...(content && { revision: createHash("sha256").update(content.bytes).digest("hex") }),
        ...(!duplicate && { traceId: trace.split("-")[1] }),
        clusters: concerned,
        resultsAfter: duplicate ? 0 : results.state.last_seq,
      };
    });
  }

  /** Waits for each cluster's final result. It reads the stored results, so it cannot miss an early one. */
  async waitUntilLive(
    published: Published,
    { timeoutMs = 120_000, signal, onResult }: WaitOptions = {},
  ): Promise<Liveness> {
    const filter = `${this.#prefix}.result.*.${tokens(published.target)}`, start = performance.now();
    const heard = new Heard(published);
    const { streams } = await this.#manager();
    let after = published.resultsAfter, born: Date | undefined;
    const next = async (): Promise<StoredMsg | null> => {
      // Results of an earlier publish stream may carry the same sequence.
      born ??= new Date(published.resultsAfter > 0 ? 0 : (await streams.info(this.#stream("PUBLISH"))).created);
      return await streams.getMessage(this.#stream("RESULT"), { seq: after + 1, next_by_subj: filter } as MsgRequest);
    };
    // It reads on to the end of the stream, where a replay or a later publish may have changed the answer.
    while (true) {
      signal?.throwIfAborted();
      const message = await explained(next).catch((error: DecocastError): null => {
        if (error.code === "Refused" || this.#nats.isClosed()) throw error;
        return null;
      });
      if (!message) {
        const waited = performance.now() - start;
        if (heard.isComplete() || waited >= timeoutMs) return heard.liveness();
        await new Promise((resolve) => setTimeout(resolve, Math.min(5 + waited / 10, 250)));
        continue;
      }
      after = message.seq;
      const result = born && message.time < born ? undefined : readable(message);
      if (result && heard.add(result)) onResult?.(result);
    }
  }

  /** Asks each cluster whether `target` can take a hot swap. A cluster that does not answer is `VERDICT_UNKNOWN`. */
  async check(
    target: string,
    { clusters = [], timeoutMs = 30_000 }: { clusters?: string[]; timeoutMs?: number } = {},
  ): Promise<CheckReply[]> {
    const site = tokens(target);
    const ask = async (cluster: string): Promise<CheckReply> => {
      try {
        const reply = await explained(() =>
          this.#nats.request(`${this.#prefix}.check.${cluster}.${site}`, "", { timeout: timeoutMs })
        );
        return decodeCheck({ data: reply.data, contentType: reply.headers?.get("Content-Type") });
      } catch (error) {
        if (error instanceof DecocastError && error.code === "Refused") throw error;
        return {
          cluster,
          verdict: "VERDICT_UNKNOWN",
          reason: "NoAnswer",
          message: "no worker answered",
          revisions: [],
          pods: [],
        };
      }
    };
    return await Promise.all((await explained(() => this.#clusters(clusters))).map(ask));
  }

  #manager(): Promise<JetStreamManager> {
    return this.#js.jetstreamManager(false);
  }

  #stream(kind: string): string {
    return `${this.#prefix.toUpperCase()}_${kind}`;
  }

  #room(head: MsgHdrs): number {
    return (this.#nats.info?.max_payload ?? 2 ** 20) - encoder.encode(head.toString()).length;
  }

  async #clusters(asked: string[]): Promise<string[]> {
    const reply = await this.#nats.request(`${this.#api}.CONSUMER.NAMES.${this.#stream("PUBLISH")}`, "{}", {
      timeout: 5000,
    });
    const start = `${this.#prefix}-`, names = reply.json<{ consumers?: string[] }>().consumers ?? [];
    const known = names.filter((name) => name.startsWith(start)).map((name) => name.slice(start.length));
    if (known.length === 0) throw noWorker();
    const unknown = asked.find((name) => !known.includes(name));
    if (unknown !== undefined) {
      throw new DecocastError("InvalidArgument", `there is no cluster ${unknown}: choose from ${known.join(", ")}`);
    }
    return known.filter((name) => asked.length === 0 || asked.includes(name));
  }

  async #upload(target: string, bytes: Uint8Array): Promise<string> {
    const name = `${target.split("/")[0]}/${crypto.randomUUID()}`;
    const bucket = await new Objm(this.#js).open(`${this.#prefix}-content`);
    await bucket.putBlob({ name, options: { max_chunk_size: Math.min(128 * 1024, this.#room(headers())) } }, bytes);
    return name;
  }
}

function tokens(target: string): string {
  if (!TARGET.test(target)) {
    throw new DecocastError("InvalidArgument", `${JSON.stringify(target)} is not namespace/name`);
  }
  return target.replace("/", ".");
}

function checkTokens(options: Record<string, string | undefined>): void {
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !/^[\w-]{1,63}$/.test(value)) {
      throw new DecocastError("InvalidArgument", `the ${name} is not one subject token`);
    }
  }
}

function randomHex(bytes: number): string {
  return randomBytes(bytes).toString("hex");
}

function readable(message: StoredMsg): ResultEvent | undefined {
  try {
    return decodeResult({ data: message.data, contentType: message.header?.get("Content-Type") });
  } catch {
    return undefined;
  }
}
