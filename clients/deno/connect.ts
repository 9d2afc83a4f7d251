/** Connects to NATS from the variables that the `decocast` command reads. */

import { readFileSync } from "node:fs";
import process from "node:process";
import { unescape } from "node:querystring";
import {
  type Authenticator,
  type ConnectionOptions,
  credsAuthenticator,
  errors,
  type NatsConnection,
  nkeyAuthenticator,
  tokenAuthenticator,
  usernamePasswordAuthenticator,
  wsconnect,
} from "@nats-io/transport-node";
import { connectOverTcp } from "./transport.ts";
import { DecocastError } from "./types.ts";

/** Variables by name. An empty one counts as not set. */
export type Variables = Record<string, string | undefined>;

type Secret = () => string;

const DEFAULT_URL = "nats://127.0.0.1:4222";
const encoder: TextEncoder = new TextEncoder();

/** The value of `DECOCAST_<name>`. */
export function setting(name: string, variables: Variables = process.env): string | undefined {
  return variables[`DECOCAST_${name}`] || undefined;
}

/** The same for a variable that a program need not be allowed to read. Deno would throw, or stop to ask the user. */
export function optionalSetting(name: string, variables?: Variables): string | undefined {
  const { Deno } = globalThis as { Deno?: { permissions?: { querySync?(what: object): { state: string } } } };
  const state = Deno?.permissions?.querySync?.({ name: "env", variable: `DECOCAST_${name}` }).state ?? "granted";
  return variables || state === "granted" ? setting(name, variables) : undefined;
}

/**
 * Opens a connection that reconnects for as long as it takes, and reads its credential files again each time.
 * `overrides` go to the NATS client as they are.
 */
export async function connectToNats(
  variables: Variables = process.env,
  overrides: ConnectionOptions = {},
): Promise<NatsConnection> {
  const urls = parseUrls(setting("NATS", variables) ?? (variables.NATS_URL || DEFAULT_URL));
  const isWebSocket = urls.some((url: URL): boolean => url.protocol.startsWith("ws"));
  const tls = tlsOptions(urls, variables);
  if (isWebSocket && tls) {
    throw invalid(
      "a WebSocket takes no TLS settings here: name a private authority in NODE_EXTRA_CA_CERTS or DENO_CERT",
    );
  }
  if (isWebSocket && !("WebSocket" in globalThis)) throw invalid("a WebSocket needs Deno, or Node 22 or later");
  const servers = urls.map((url: URL): string => `${url.protocol}//${url.host}${isWebSocket ? url.pathname : ""}`);
  const options: ConnectionOptions = {
    name: "decocast-client",
    servers,
    authenticator: authenticators(urls, variables),
    inboxPrefix: setting("NATS_INBOX_PREFIX", variables),
    timeout: 5000,
    maxReconnectAttempts: -1,
    ignoreAuthErrorAbort: true,
    ...tls && { tls },
    ...overrides,
  };
  try {
    return await (isWebSocket ? wsconnect(options) : connectOverTcp(options));
  } catch (cause) {
    const where = `NATS at ${servers.join(", ")}`;
    throw cause instanceof errors.AuthorizationError
      ? new DecocastError("Refused", `${where} refused the credentials`, { cause })
      : new DecocastError("Unavailable", `cannot reach ${where} (${cause}): check NATS_URL and the TLS settings`, {
        cause,
      });
  }
}

function invalid(why: string): DecocastError {
  return new DecocastError("InvalidArgument", why);
}

/** The text may hold a password, so no error repeats it. */
function parseUrls(list: string): URL[] {
  const escapes = "in a password or token, write / as %2F, ? as %3F, # as %23 and a comma as %2C";
  return list.split(",").map((entry: string): URL => {
    const text = entry.includes("://") ? entry.trim() : `nats://${entry.trim()}`;
    const url = URL.canParse(text) && !/:\/\/.*[/?#].*@/.test(text) ? new URL(text) : undefined;
    if (url?.hostname && ["nats:", "tls:", "ws:", "wss:"].includes(url.protocol)) return url;
    throw invalid(`NATS_URL is not a list of URLs like nats://host:4222; ${escapes}`);
  });
}

function authenticators(urls: URL[], variables: Variables): Authenticator[] {
  const secret = (name: string): Secret | undefined => {
    const path = setting(`${name}_FILE`, variables), value = setting(name, variables);
    return path ? secretFile(path) : value === undefined ? undefined : (): string => value;
  };
  const user = setting("NATS_USER", variables), password = secret("NATS_PASSWORD");
  if (!user !== !password) throw invalid("DECOCAST_NATS_USER goes with DECOCAST_NATS_PASSWORD or its file");
  const token = secret("NATS_TOKEN"), seed = secret("NATS_NKEY"), credsPath = setting("NATS_CREDS", variables);
  const creds = credsPath ? secretFile(credsPath) : undefined;

  // A later one wins, as the variables do over a URL.
  const found: Authenticator[] = urls.filter((url: URL): boolean => url.username !== "").map(inUrl);
  if (seed) found.push(nkeyAuthenticator((): Uint8Array => encoder.encode(seed().trim())));
  if (creds) found.push(credsAuthenticator((): Uint8Array => encoder.encode(`${creds()}\n`)));
  if (token) found.push(tokenAuthenticator(token));
  if (user && password) found.push(usernamePasswordAuthenticator(user, password));
  return found;
}

function inUrl({ username, password }: URL): Authenticator {
  return password
    ? usernamePasswordAuthenticator(unescape(username), unescape(password))
    : tokenAuthenticator(unescape(username));
}

/** While the file is being replaced, its last text stands in: an error here would close the connection for good. */
function secretFile(path: string): Secret {
  let last: string | undefined;
  const read = (): string => {
    try {
      return last = new TextDecoder().decode(readFileSync(path)).replace(/[\r\n]+$/, "");
    } catch (cause) {
      if (last === undefined) throw new DecocastError("InvalidArgument", `cannot read ${path} (${cause})`, { cause });
      return last;
    }
  };
  read();
  return read;
}

function tlsOptions(urls: URL[], variables: Variables): ConnectionOptions["tls"] {
  const [caFile, certFile, keyFile] = ["CA", "CERT", "KEY"].map((name) => setting(`NATS_${name}`, variables));
  if (!certFile !== !keyFile) throw invalid("DECOCAST_NATS_CERT and DECOCAST_NATS_KEY go together");
  const handshakeFirst = setting("NATS_TLS_FIRST", variables) === "true";
  const isWanted = caFile || certFile || handshakeFirst || urls.some((url: URL): boolean => url.protocol === "tls:");
  // For a server that is given by its address, the NATS client would check the certificate against "localhost".
  const host = urls.length === 1 ? urls[0].hostname.replace(/^\[|\]$/g, "") : undefined;
  return isWanted ? { caFile, certFile, keyFile, handshakeFirst, ...host && { host } } : undefined;
}
