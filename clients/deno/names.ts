/** The ways to name a version. */

import { DecocastError } from "./types.ts";

/**
 * A publish's sequence such as `41`, `rev:0b1aca79` for the start of a revision, or `at:2026-11-27T15:00:00Z` for what
 * was wanted then. With `OTHER@` in front, it is a version of the Decofile `OTHER` in the same namespace.
 */
export type Sequence = string | number;

export type Selector = { sequence: string } | { rev: string } | { at: Date };
export type Name = Selector & { other?: string };

const LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?";
/** A Decofile's name. */
const OTHER = new RegExp(`^(?=.{1,253}$)${LABEL}(?:\\.${LABEL})*$`);
const TIME = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)$/i;

export function parseName(name: Sequence): Name {
  const text = String(name), split = text.indexOf("@");
  const other = split < 0 ? undefined : text.slice(0, split), selector = parseSelector(text.slice(split + 1));
  if (selector && other === undefined) return selector;
  if (selector && other && OTHER.test(other)) return { ...selector, other };
  const forms = "41, rev:0b1aca79, at:2026-11-27T15:00:00Z or OTHER@41";
  throw new DecocastError("InvalidArgument", `${JSON.stringify(name)} names no version: write it like ${forms}`);
}

function parseSelector(text: string): Selector | undefined {
  if (/^[1-9]\d{0,19}$/.test(text)) return BigInt(text) < 2n ** 64n ? { sequence: text } : undefined;
  const rev = text.startsWith("rev:") ? parsePrefix(text.slice(4)) : undefined;
  const at = text.startsWith("at:") ? parseTime(text.slice(3)) : undefined;
  return rev ? { rev } : at && { at };
}

/** The start of a revision, in lower case. */
export function parsePrefix(text: string): string | undefined {
  return /^[0-9a-f]{4,64}$/i.test(text) ? text.toLowerCase() : undefined;
}

/** A time without an offset is refused, since it would mean another moment on each machine. */
export function parseTime(text: string): Date | undefined {
  const day = TIME.exec(text)?.[1], time = new Date(text);
  // JavaScript would read 30 February as a day in March.
  return day && !Number.isNaN(time.getTime()) && new Date(day).toISOString().startsWith(day) ? time : undefined;
}

export function showSelector(selector: Selector): string {
  if ("sequence" in selector) return `sequence ${selector.sequence}`;
  return "rev" in selector ? `rev:${selector.rev}` : `at:${selector.at.toISOString()}`;
}

/** The name that finds some content again. */
export function nameOf(sequence: string | undefined, revision: string): string {
  return sequence ?? `rev:${revision}`;
}
