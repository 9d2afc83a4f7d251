/**
 * The object that carries the content of an event which has yet to be stored.
 *
 * The library's object store cannot take an upload back without the right to purge, with which a publisher could remove
 * what others have published. Rolling up the upload's own subjects frees the same room.
 */

import { Buffer } from "node:buffer";
import { createHash, randomBytes } from "node:crypto";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { headers, type MsgHdrs } from "@nats-io/transport-node";
import type { Bus } from "./bus.ts";
import { notStored } from "./errors.ts";
import type { Ack } from "./store.ts";

const CHUNK = 128 * 1024;
const UNCONFIRMED_CHUNKS = 16;
/** A chunk waits behind the chunks before it. */
const CHUNK_TIMEOUT_MS = 30_000;
const TIMEOUT_MS = 5000;

/** Every try of one publish shares the object, so the publish leaves one at most, however often it is built again. */
export async function withObject<T>(bus: Bus, target: string, work: (object: EventObject) => Promise<T>): Promise<T> {
  const object = new EventObject(bus, target);
  try {
    return await work(object);
  } finally {
    await object.discard();
  }
}

export class EventObject {
  readonly #bus: Bus;
  readonly #record: { name: string; bucket: string; nuid: string };
  /** With "part", an upload has begun and not finished. With "named", an event may name the object. */
  #holds: Uint8Array | "nothing" | "part" | "named" = "nothing";
  #isUsed = false;

  constructor(bus: Bus, target: string) {
    const name = `${target.split("/")[0]}/${randomBytes(16).toString("hex")}`;
    this.#bus = bus;
    this.#record = { name, bucket: `${bus.prefix}-content`, nuid: randomBytes(16).toString("hex") };
  }

  /** Uploads `content` unless the object has it already, gzipped if that makes it smaller. Gives the object's name. */
  async fill(content: Uint8Array): Promise<string> {
    if (this.#holds === content || this.#holds === "named") return this.#record.name;
    const packed = new Uint8Array(await promisify(gzip)(content));
    const bytes = packed.length < content.length ? packed : content, replaces = this.#isUsed;
    const size = Math.max(1, Math.min(CHUNK, this.#bus.room(rollup()))), chunks = Math.ceil(bytes.length / size);
    // A worker asks for the chunk that such a name points to along with the record, which saves it a round trip.
    if (!replaces && chunks === 1) this.#record.nuid = this.#record.name.slice(-32);
    this.#holds = "part";
    this.#isUsed = true;
    const sent: Promise<void>[] = [];
    for (let index = 0; index < chunks; index++) {
      if (index >= UNCONFIRMED_CHUNKS) await sent[index - UNCONFIRMED_CHUNKS];
      const chunk = bytes.subarray(index * size, (index + 1) * size);
      sent.push(this.#send(this.#chunkSubject(), chunk, CHUNK_TIMEOUT_MS, replaces && index === 0));
      // A failure is thrown when its chunk is awaited, and must not count as unhandled before that.
      sent[index].catch(() => {});
    }
    await Promise.all(sent);
    const digest = `SHA-256=${paddedBase64Url(createHash("sha256").update(bytes).digest())}`;
    const metadata = { "decocast-unpacked-size": String(content.length) };
    await this.#describe({ size: bytes.length, chunks, digest, metadata });
    this.#holds = content;
    return this.#record.name;
  }

  /** Notes that an event which names the object may have been stored. */
  keep(): void {
    this.#holds = "named";
  }

  /** Removes the object, unless an event may name it. One that cannot be removed now expires with the others. */
  async discard(): Promise<void> {
    if (this.#holds === "nothing" || this.#holds === "named") return;
    this.#holds = "nothing";
    // The chunks go first, because a full bucket may have no room for the record until then.
    await this.#send(this.#chunkSubject(), new Uint8Array(), TIMEOUT_MS, true)
      .then(() => this.#describe({ size: 0, chunks: 0, deleted: true }))
      .catch(() => {});
  }

  #describe(fields: object): Promise<void> {
    const { bucket, name } = this.#record, record = { ...this.#record, mtime: new Date().toISOString(), ...fields };
    const subject = `$O.${bucket}.M.${paddedBase64Url(Buffer.from(name))}`;
    return this.#send(subject, new TextEncoder().encode(JSON.stringify(record)), TIMEOUT_MS, true);
  }

  #chunkSubject(): string {
    return `$O.${this.#record.bucket}.C.${this.#record.nuid}`;
  }

  async #send(subject: string, payload: Uint8Array, timeout: number, replaces: boolean): Promise<void> {
    const reply = await this.#bus.nats.request(subject, payload, { timeout, ...replaces && { headers: rollup() } });
    const { error } = reply.json<Ack>();
    if (error) throw notStored(error.err_code, error.description);
  }
}

/** A message with these headers removes every earlier message on its subject. */
function rollup(): MsgHdrs {
  const head = headers();
  head.set("Nats-Rollup", "sub");
  return head;
}

function paddedBase64Url(bytes: Buffer): string {
  return bytes.toString("base64").replaceAll("+", "-").replaceAll("/", "_");
}
