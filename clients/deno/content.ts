/** Checks content as the worker will, so that a mistake fails in the caller and not in a dead letter. */

import { createHash } from "node:crypto";
import { excessOfBlocks, excessOfText } from "./limits.ts";
import { DecocastError } from "./types.ts";

/** A decofile's blocks, by id. */
export type Blocks = Record<string, unknown>;

/** A decofile: its blocks, or their JSON text. Text reaches the pods byte for byte. */
export type Content = Blocks | string | Uint8Array;

const refuse = (why: string, cause?: unknown): DecocastError =>
  new DecocastError("InvalidContent", `the content ${why}; nothing was published`, { cause });

export function toText(content: Content, limit: number): { text: string; bytes: Uint8Array<ArrayBuffer> } {
  const text = asJson(() => textOf(content)), bytes = new TextEncoder().encode(text);
  refuseIf(bytes.length > limit ? `is larger than ${limit} bytes` : excessOfText(bytes));
  const blocks: unknown = asJson(() => JSON.parse(text));
  if (!isNested(blocks) || Array.isArray(blocks) || Object.keys(blocks).length === 0) {
    throw refuse("is not an object with at least one block, and would wipe the site");
  }
  if ("__resolveType" in blocks) {
    throw refuse("has a top-level __resolveType, so it is one block and not the whole site");
  }
  refuseIf(excessOfBlocks(blocks));
  return { text, bytes };
}

function textOf(content: Content): string {
  if (content instanceof Uint8Array) return new TextDecoder("utf-8", { fatal: true }).decode(content);
  const text = typeof content === "string" ? content.replace(/^\ufeff/, "") : JSON.stringify(content);
  // UTF-8 cannot hold a lone surrogate, but a JSON string can.
  return text.replace(/\p{Surrogate}/gu, (lone: string): string => `\\u${lone.charCodeAt(0).toString(16)}`);
}

function asJson<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw refuse(`is not JSON (${error instanceof Error ? error.message : error})`, error);
  }
}

function refuseIf(why: string | undefined): void {
  if (why) throw refuse(why);
}

export function revisionOf(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

export function isNested(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}
