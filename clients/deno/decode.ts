/** Reads what workers write, as JSON or as protobuf, into the JSON form. */

import { base64Encode, BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import type { StoredMsg } from "@nats-io/jetstream";
import type { CheckReply, DeadLetter, ResultEvent, RollbackRevisions } from "./types.ts";

type Kind = "string" | "uint32" | "uint64" | "bool" | "bytes" | "time" | string[] | Schema;
type Field = [name: string, kind: Kind, form?: "optional" | "repeated"];
type Schema = { [number: number]: Field };

const named = (prefix: string, ...names: string[]): string[] =>
  ["UNSPECIFIED", ...names].map((it) => `${prefix}_${it}`);

const POD: Schema = {
  1: ["name", "string"],
  2: ["state", named("POD_STATE", "DELIVERED", "SKIPPED", "RATE_LIMITED", "FAILED")],
  3: ["cause", "string"],
  4: ["httpStatus", "uint32"],
  5: ["attempts", "uint32"],
  6: ["detail", "string", "optional"],
};

const FINDING: Schema = { 1: ["kind", "string"], 2: ["block", "string"], 3: ["message", "string"] };

const ROLLBACK: Schema = {
  1: ["restores", "string"],
  2: ["undoes", "string"],
  3: ["undoesValue", "string"],
  4: ["chosen", "bool"],
};

const VERSION: Schema = {
  1: ["number", "uint64"],
  2: ["below", "uint64"],
  3: ["cause", named("VERSION_CAUSE", "FOUND", "PUBLISH", "DEPLOY", "ROLLBACK")],
  4: ["time", "time"],
  5: ["revision", "string"],
  6: ["value", "string"],
  7: ["sequence", "uint64", "optional"],
  8: ["epoch", "uint64"],
  9: ["id", "string"],
  10: ["commit", "string"],
  11: ["author", "string"],
  12: ["note", "string"],
  13: ["changedBlocks", "uint32", "optional"],
  14: ["rollback", ROLLBACK, "optional"],
  20: ["withdrawn", "string"],
};

const RESULT: Schema = {
  1: ["id", "string"],
  2: ["sequence", "uint64"],
  3: ["cluster", "string"],
  4: ["namespace", "string"],
  5: ["decofile", "string"],
  6: ["commit", "string"],
  7: ["revision", "string"],
  8: ["outcome", named("OUTCOME", "DELIVERED", "SUPERSEDED", "DEAD_LETTERED", "RETRYING", "DEFERRED", "SKIPPED")],
  9: ["reason", "string"],
  10: ["message", "string"],
  11: ["replay", "uint32"],
  12: ["traceId", "string"],
  13: ["publishedAt", "time", "optional"],
  14: ["finishedAt", "time", "optional"],
  15: ["nextAttemptAt", "time", "optional"],
  16: ["pods", POD, "repeated"],
  17: ["supersededBy", "uint64", "optional"],
  18: ["epoch", "uint64"],
  19: ["podsOmitted", "uint32"],
  20: ["author", "string"],
  21: ["note", "string"],
  22: ["findings", FINDING, "repeated"],
  23: ["restores", "uint64", "optional"],
  24: ["changedBlocks", "uint32", "optional"],
  25: ["deadLetter", "uint64", "optional"],
  26: ["forCommit", "string"],
  27: ["rollback", ROLLBACK, "optional"],
  40: ["wave", "uint32"],
  41: ["waves", "uint32"],
};

const WANTED: Schema = {
  1: ["source", named("WANTED_SOURCE", "NONE", "PUBLISH", "STORED_COPY")],
  2: ["sequence", "uint64"],
  3: ["revision", "string"],
  4: ["restores", "uint64", "optional"],
  7: ["newestSequence", "uint64"],
  8: ["unfinishedSequence", "uint64"],
  9: ["waitingRevision", "string"],
  10: ["deployIsPending", "bool"],
  11: ["version", VERSION, "optional"],
  12: ["isSent", "bool"],
  13: ["storedCopy", named("STORED_COPY", "SAME", "DIFFERS")],
  14: ["pendingCommit", "string"],
  20: ["awaitsWave", "bool"],
  21: ["heldSequences", "uint64", "repeated"],
  22: ["lastByOps", "uint64"],
  23: ["lastByOpsIsUnfinished", "bool"],
};

const HOLD: Schema = {
  1: ["author", "string"],
  2: ["note", "string"],
  3: ["since", "time", "optional"],
  4: ["until", "time", "optional"],
  5: ["scope", "string"],
};

const PART: Schema = {
  1: ["revision", "string"],
  2: ["size", "uint64"],
  3: ["offset", "uint64"],
  4: ["gzip", "bytes"],
};

const CHECK: Schema = {
  1: ["verdict", named("VERDICT", "HOT_SWAP", "FULL_DEPLOY", "UNKNOWN")],
  2: ["reason", "string"],
  3: ["message", "string"],
  4: ["revisions", { 1: ["name", "string"], 2: ["service", "string"], 3: ["hasToken", "bool"] }, "repeated"],
  5: ["pods", {
    1: ["name", "string"],
    2: ["answer", "string"],
    3: ["httpStatus", "uint32"],
    4: ["revision", "string"],
    5: ["sync", named("SYNC", "CURRENT", "STALE", "UNKNOWN")],
  }, "repeated"],
  6: ["cluster", "string"],
  7: ["findings", FINDING, "repeated"],
  8: ["reviewError", "string"],
  9: ["hold", HOLD, "optional"],
  10: ["wanted", WANTED, "optional"],
  12: ["versions", { 1: ["versions", VERSION, "repeated"], 2: ["hasMore", "bool"] }, "optional"],
  13: ["content", PART, "optional"],
  19: [
    "results",
    { 1: ["results", RESULT, "repeated"], 2: ["hasMore", "bool"], 3: ["nextOffset", "uint64"] },
    "optional",
  ],
  21: ["unanswered", "bool"],
};

const EVENT: Schema = {
  1: ["id", "string"],
  3: ["content", "string", "optional"],
  4: ["object", "string", "optional"],
  5: ["clusters", "string", "repeated"],
  10: ["restores", "uint64", "optional"],
  12: ["rollback", ROLLBACK, "optional"],
};

const LETTER: Schema = {
  1: ["result", RESULT, "optional"],
  2: ["subject", "string"],
  4: ["redeploy", { 1: ["service", "string"], 2: ["revision", "string"] }, "repeated"],
};

/** A NATS message, whether it came live or from a stream. */
export interface Encoded {
  data: Uint8Array;
  contentType: string | undefined;
}

export const decodeResult = (message: Encoded): ResultEvent => decode(message, RESULT) as ResultEvent;
export const decodeCheck = (message: Encoded): CheckReply => decode(message, CHECK) as CheckReply;
export const decodeLetter = (message: Encoded): DeadLetter => decode(message, LETTER) as DeadLetter;

/** The fields of a PublishEvent that the client reads back. Any publisher may have written them. */
export interface EventFields {
  id?: string;
  /** In JSON, this may be the blocks themselves. */
  content?: unknown;
  object?: unknown;
  clusters?: string[];
  restores?: string;
  rollback?: Pick<RollbackRevisions, "restores"> & Partial<RollbackRevisions>;
}

/** Gives nothing for a message that is no event. */
export function decodeEvent(message: StoredMsg): EventFields | undefined {
  try {
    return decode(encoded(message), EVENT) as EventFields;
  } catch {
    return undefined;
  }
}

/** Gives nothing for a message that is no result. */
export function readResult(message: StoredMsg): ResultEvent | undefined {
  try {
    return decodeResult(encoded(message));
  } catch {
    return undefined;
  }
}

function encoded(message: StoredMsg): Encoded {
  return { data: message.data, contentType: message.header?.get("Content-Type") };
}

function decode({ data, contentType }: Encoded, schema: Schema): unknown {
  return contentType === "application/protobuf" ? fields(data, schema) : JSON.parse(new TextDecoder().decode(data));
}

function fields(bytes: Uint8Array, schema: Schema): Record<string, unknown> {
  const message: Record<string, unknown> = {};
  for (const [name, kind, form] of Object.values(schema)) {
    // A zero byte reads as each kind's default.
    if (form !== "optional") message[name] = form ? [] : value(new BinaryReader(new Uint8Array(1)), kind);
  }
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (!(number in schema)) {
      reader.skip(wireType, number);
      continue;
    }
    const [name, kind, form] = schema[number];
    if (form !== "repeated") {
      message[name] = value(reader, kind);
    } else if (kind === "uint64" && wireType === WireType.LengthDelimited) {
      // A list of numbers is packed into one field.
      const packed = new BinaryReader(reader.bytes());
      while (packed.pos < packed.len) (message[name] as unknown[]).push(value(packed, kind));
    } else {
      (message[name] as unknown[]).push(value(reader, kind));
    }
  }
  return message;
}

function value(reader: BinaryReader, kind: Kind): unknown {
  if (Array.isArray(kind)) return kind[reader.int32()] ?? kind[0];
  if (typeof kind === "object") return fields(reader.bytes(), kind);
  if (kind === "uint64") return reader.uint64().toString();
  if (kind === "bytes") return base64Encode(reader.bytes());
  if (kind !== "time") return reader[kind]();
  const { seconds, nanos } = fields(reader.bytes(), { 1: ["seconds", "uint64"], 2: ["nanos", "uint32"] });
  return new Date(Number(seconds) * 1000 + Number(nanos) / 1e6).toISOString();
}
