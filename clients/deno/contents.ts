/** Reads a site's earlier content, and the content that its pods are kept on. */

import { gunzipSync } from "node:zlib";
import { type Content, revisionOf, toText } from "./content.ts";
import { decodeSource } from "./decode.ts";
import { pastPublishes } from "./history.ts";
import { disagreement, type InCluster, type Site } from "./site.ts";
import { DecocastError } from "./types.ts";

/** A publish's place in the stream, as `Published` and the history give it. */
export type Sequence = string | number;

const NOT_KEPT = "has content that is no longer kept";

/** The JSON text that was published to the site as `sequence`. */
export async function contentOf(site: Site, sequence: Sequence): Promise<string> {
  if (!/^[1-9]\d{0,14}$/.test(String(sequence))) {
    throw new DecocastError("InvalidArgument", `${JSON.stringify(sequence)} is not a sequence`);
  }
  const own = await inEvent(site, String(sequence));
  const text = own === "stored" ? await ofStoredCopy(site, String(sequence)) : own?.text;
  if (text !== undefined) return text;
  // Workers keep it for as long as it is wanted.
  const keeper = (await site.wantedWhereKnown()).find(({ wanted }) => wanted.sequence === String(sequence));
  if (!keeper) throw noContent(site, sequence, NOT_KEPT);
  return await wantedContent(site, keeper);
}

/** Where nothing is wanted, it is what a pod serves, or else the stored copy. */
export async function wantedContent(site: Site, { cluster, wanted }: InCluster): Promise<string> {
  const own = wanted.source === "WANTED_SOURCE_PUBLISH" && await inEvent(site, wanted.sequence).catch(() => undefined);
  if (own && own !== "stored" && revisionOf(own.text) === wanted.revision) return own.text;
  const { object, objectError } = await site.copyWanted(cluster);
  const text = object ? await fromObject(site, "copies", object) : undefined;
  if (text !== undefined) return text;
  const why = objectError || "its copy is gone";
  throw new DecocastError("NoContent", `${cluster} cannot give the content of ${site.target}: ${why}`);
}

/** What the event carries or names. Gives nothing if the event or its object is gone. */
async function inEvent(site: Site, sequence: string): Promise<{ text: string } | "stored" | undefined> {
  const { bus, target } = site, event = await bus.event(Number(sequence));
  if (!event) return undefined;
  const isByOps = event.subject === bus.subject("replay.~publish", target) && event.header?.get("Decocast-Request");
  if (event.subject !== bus.subject("publish", target) && !isByOps) {
    throw noContent(site, sequence, "is not a publish to this site");
  }
  const { content, object } = valid(site, `sequence ${sequence}`, () => ({ ...decodeSource(event) }));
  if (typeof object === "string" && object !== "") {
    const text = await fromObject(site, "content", object);
    return text === undefined ? undefined : { text };
  }
  // An encoder that writes every field leaves both empty.
  if (content === undefined || content === null || (content === "" && object === "")) return "stored";
  return valid(site, `sequence ${sequence}`, () => toText(content as Content, bus.maxContent));
}

/** Each cluster has its own stored copy, which its workers have saved under the revision that the results name. */
async function ofStoredCopy(site: Site, sequence: string): Promise<string | undefined> {
  const publish = (await pastPublishes(site)).find((publish) => publish.sequence === sequence);
  const read = publish?.results.filter((result) => result.revision) ?? [];
  if (read.length === 0) throw noContent(site, sequence, "asked for the stored copy, and no worker has read that");
  if (read.some(({ revision }) => revision !== read[0].revision)) {
    throw disagreement(read.map(({ cluster, revision }) => `${cluster} read the stored copy ${revision.slice(0, 12)}`));
  }
  return await fromObject(site, "copies", `${site.target}/${read[0].revision}`);
}

async function fromObject(site: Site, store: "content" | "copies", name: string): Promise<string | undefined> {
  const bytes = await site.bus.download(store, name), limit = site.bus.maxContent;
  if (!bytes) return undefined;
  const isGzip = bytes[0] === 0x1f && bytes[1] === 0x8b;
  const unpack = (): string => toText(isGzip ? gunzipSync(bytes, { maxOutputLength: limit }) : bytes, limit).text;
  return valid(site, `the object ${name}`, unpack);
}

function valid<T>({ target }: Site, what: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw new DecocastError("NoContent", `${what} of ${target} has no valid content`, { cause });
  }
}

function noContent({ target }: Site, sequence: Sequence, why: string): DecocastError {
  return new DecocastError("NoContent", `sequence ${sequence} of ${target} ${why}`);
}
