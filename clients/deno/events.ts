/** Reads a site's publishes from the stream, which also has those that made no version. */

import { gunzipSync } from "node:zlib";
import type { StoredMsg } from "@nats-io/jetstream";
import { type Content, toText } from "./content.ts";
import { decodeEvent, type EventFields } from "./decode.ts";
import type { Site } from "./site.ts";
import { DecocastError } from "./types.ts";

export interface StoredEvent extends EventFields {
  sequence: string;
  storedAt: Date;
}

/** Gives nothing if the stream no longer has that sequence. */
export async function eventAt(site: Site, sequence: string): Promise<StoredEvent | undefined> {
  const { bus, target } = site;
  const message = Number.isSafeInteger(Number(sequence)) ? await bus.event(Number(sequence)) : null;
  if (!message) return undefined;
  const isByOps = message.subject === bus.subject("replay.~publish", target) && message.header?.get("Decocast-Request");
  if (message.subject !== bus.subject("publish", target) && !isByOps) {
    throw new DecocastError("NoContent", `sequence ${sequence} of ${target} is not a publish to this site`);
  }
  return readEvent(message);
}

/** A message that is no event has none of an event's fields. */
export function readEvent(message: StoredMsg): StoredEvent {
  return { ...decodeEvent(message), sequence: String(message.seq), storedAt: message.time };
}

/** The JSON text that the event carries or names. */
export async function contentOfEvent({ bus, target }: Site, event: StoredEvent): Promise<string> {
  const fail = (why: string, cause?: unknown): DecocastError =>
    new DecocastError("NoContent", `sequence ${event.sequence} of ${target} ${why}`, { cause });
  const { content, object } = event, limit = bus.maxContent;
  // An encoder that writes every field leaves both empty.
  if (!content && !object) throw fail("has no content of its own, and made no version");
  const bytes = object ? await bus.download(String(object)) : undefined;
  if (object && !bytes) throw fail("has content that is no longer kept");
  try {
    const isGzip = bytes && bytes[0] === 0x1f && bytes[1] === 0x8b;
    return toText(isGzip ? gunzipSync(bytes, { maxOutputLength: limit }) : bytes ?? content as Content, limit).text;
  } catch (cause) {
    throw fail("has no valid content", cause);
  }
}
