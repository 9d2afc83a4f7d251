/** Checks content as the worker will, so that a mistake fails in the caller and not in a dead letter. */

import { createHash } from "node:crypto";
import { DecocastError } from "./types.ts";

/** A decofile's blocks, by id. */
export type Blocks = Record<string, unknown>;

/** A decofile: its blocks, or their JSON text. Text reaches the pods byte for byte. */
export type Content = Blocks | string | Uint8Array;

const DEEPEST = 256;

const refuse = (why: string, cause?: unknown): DecocastError =>
  new DecocastError("InvalidContent", `the content ${why}; nothing was published`, { cause });

export function toText(content: Content, limit: number): { text: string; bytes: Uint8Array<ArrayBuffer> } {
  let text: string, blocks: unknown;
  try {
    if (content instanceof Uint8Array) text = new TextDecoder("utf-8", { fatal: true }).decode(content);
    else text = typeof content === "string" ? content.replace(/^\ufeff/, "") : JSON.stringify(content);
    // UTF-8 cannot hold a lone surrogate, but a JSON string can.
    text = text.replace(/\p{Surrogate}/gu, (lone: string): string => `\\u${lone.charCodeAt(0).toString(16)}`);
    blocks = text.length > limit ? undefined : JSON.parse(text);
  } catch (error) {
    throw refuse(`is not JSON (${error instanceof Error ? error.message : error})`, error);
  }
  const bytes = new TextEncoder().encode(text);
  if (bytes.length > limit) throw refuse(`is larger than ${limit} bytes`);
  if (!isNested(blocks) || Array.isArray(blocks) || Object.keys(blocks).length === 0) {
    throw refuse("is not an object with at least one block, and would wipe the site");
  }
  if ("__resolveType" in blocks) {
    throw refuse("has a top-level __resolveType, so it is one block and not the whole site");
  }
  let level: object[] = [blocks];
  for (let depth = 1; level.length > 0; depth++) {
    if (depth > DEEPEST) throw refuse(`is nested more than ${DEEPEST} levels deep`);
    level = level.flatMap((parent: object): object[] => Object.values(parent).filter(isNested));
  }
  return { text, bytes };
}

export function revisionOf(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

export function isNested(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}
