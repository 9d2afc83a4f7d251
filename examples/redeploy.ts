/**
 * Calls a deploy hook of yours for each revision that a MissingReloadToken letter names. See docs/runbook.md.
 *
 *   deno run --allow-net --allow-env --allow-read examples/redeploy.ts --hook https://deploy.example/redeploy
 *
 * Without --apply it only prints what it would do. With it, a revision's hook is called at most once, across
 * restarts and copies: the claim is stored before the call, so a call that fails is reported and not repeated.
 * SIGTERM ends it at once, unless a call is under way, which it lets finish.
 */

import { parseArgs } from "node:util";
import { AckPolicy, jetstream, JetStreamApiCodes, JetStreamApiError, type JsMsg } from "@nats-io/jetstream";
import { type KV, Kvm } from "@nats-io/kv";
import { nanos } from "@nats-io/transport-node";
import { connectToNats, decodeLetter, type Variables } from "../clients/deno/mod.ts";

const HOUR = 3_600_000;
/** Longer than a call may take, and shorter than the 30 seconds that Kubernetes allows a pod by default. */
const LONGEST_STOP = 25_000;
const USAGE = "usage: redeploy.ts --hook URL [--apply] [--max-per-hour 5] [--prefix decocast] [--once]";

interface Settings {
  hook: string;
  apply: boolean;
  cap: number;
  prefix: string;
  /** End when no letter is left to act on, instead of waiting for more. */
  once: boolean;
}

interface Redeploy {
  cluster: string;
  namespace: string;
  decofile: string;
  service: string;
  revision: string;
}

let hasLetter = false, isStopping = false;

/** A revision that is claimed is never called again, so a stop must not come between the claim and the report. */
function stop(): void {
  if (!hasLetter) Deno.exit(0);
  isStopping = true;
  report("stopping", {});
  setTimeout(() => Deno.exit(1), LONGEST_STOP);
}

function settings(): Settings {
  try {
    const { values } = parseArgs({
      args: Deno.args,
      options: {
        "hook": { type: "string", default: Deno.env.get("REDEPLOY_HOOK") ?? "" },
        "apply": { type: "boolean", default: false },
        "max-per-hour": { type: "string", default: "5" },
        "prefix": { type: "string", default: Deno.env.get("DECOCAST_PREFIX") || "decocast" },
        "once": { type: "boolean", default: false },
      },
    });
    const cap = Number(values["max-per-hour"]);
    if (!/^https?:$/.test(URL.parse(values.hook)?.protocol ?? "")) throw new Error("--hook must be an HTTP URL");
    if (!Number.isInteger(cap) || cap < 1 || cap > 1000) throw new Error("--max-per-hour must be from 1 to 1000");
    return { hook: values.hook, apply: values.apply, cap, prefix: values.prefix, once: values.once };
  } catch (error) {
    console.error(`${error}\n${USAGE}`);
    Deno.exit(2);
  }
}

function report(action: string, details: object): void {
  console.log(JSON.stringify({ action, ...details }));
}

function wanted(message: JsMsg): Redeploy[] {
  try {
    const { result, redeploy } = decodeLetter({
      data: message.data,
      contentType: message.headers?.get("Content-Type"),
    });
    const { cluster, namespace, decofile } = result!;
    const all = redeploy.map(({ service, revision }): Redeploy => ({
      cluster,
      namespace,
      decofile,
      service,
      revision,
    }));
    return all.filter((it) => /^[\w-]+(\.[\w-]+)+$/.test(key(it)));
  } catch {
    report("unreadable", { letter: message.seq });
    return [];
  }
}

function key({ cluster, namespace, revision }: Redeploy): string {
  return `revision.${cluster}.${namespace}.${revision}`;
}

/** False when somebody else wrote the key first. */
async function swap(state: KV, name: string, value: unknown, previousSeq: number): Promise<boolean> {
  try {
    await state.put(name, JSON.stringify(value), { previousSeq });
    return true;
  } catch (error) {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamWrongLastSequence) return false;
    throw error;
  }
}

/** Takes one of this hour's calls and gives 0, or gives the milliseconds until one is free. */
async function takeTurn(state: KV, cap: number): Promise<number> {
  const entry = await state.get("calls"), now = Date.now();
  const recent = (entry?.json<number[]>() ?? []).filter((at) => at > now - HOUR);
  if (recent.length >= cap) return recent[recent.length - cap] + HOUR - now;
  return await swap(state, "calls", [...recent, now], entry?.revision ?? 0) ? 0 : 1000;
}

async function callHook(hook: string, redeploy: Redeploy): Promise<void> {
  const token = Deno.env.get("REDEPLOY_HOOK_TOKEN");
  const outcome = await fetch(hook, {
    method: "POST",
    headers: { "content-type": "application/json", ...token ? { authorization: `Bearer ${token}` } : {} },
    body: JSON.stringify(redeploy),
    redirect: "manual",
    signal: AbortSignal.timeout(20_000),
  }).catch((): undefined => undefined);
  await outcome?.body?.cancel();
  report(outcome?.ok ? "called" : "failed", { ...redeploy, status: outcome?.status ?? 0 });
}

/** Gives the milliseconds after which the letter must come again, or 0 when it is done with. */
async function act(message: JsMsg, state: KV, { hook, cap }: Settings): Promise<number> {
  for (const redeploy of wanted(message)) {
    if (isStopping) return 1;
    message.working();
    if (await state.get(key(redeploy))) {
      report("already called", redeploy);
      continue;
    }
    const wait = await takeTurn(state, cap);
    if (wait > 0) {
      report("capped", redeploy);
      return wait;
    }
    if (await swap(state, key(redeploy), { letter: message.seq }, 0)) await callHook(hook, redeploy);
  }
  return 0;
}

// The kernel drops a signal to a container's first process unless that process has a handler.
Deno.addSignalListener("SIGTERM", stop);
Deno.addSignalListener("SIGINT", stop);

const chosen: Settings = settings();
const variables: Variables = Deno.env.toObject();
variables.DECOCAST_NATS_CREDS ||= variables.NATS_CREDS;
const nats = await connectToNats(variables).catch((error: Error): never => {
  console.error(error.message);
  Deno.exit(2);
});
const js = jetstream(nats, { domain: variables.DECOCAST_NATS_DOMAIN || undefined });
const stream = `${chosen.prefix.toUpperCase()}_DEAD`, name = `${chosen.prefix}-redeploy`;
const filter = `${chosen.prefix}.dead.*.MissingReloadToken.>`;

// A dry run stores nothing, so a later --apply still sees every letter.
const state: KV | undefined = chosen.apply
  ? await new Kvm(js).create(name, { ttl: 90 * 24 * HOUR, allow_direct: false })
  : undefined;
const { consumers } = await js.jetstreamManager();
const shared = { durable_name: name, max_ack_pending: 1, ack_wait: nanos(60_000) };
const added = await consumers.add(stream, {
  filter_subject: filter,
  ack_policy: AckPolicy.Explicit,
  ...state ? shared : { inactive_threshold: nanos(60_000) },
});
const consumer = await js.consumers.get(stream, added.name);
while (!isStopping) {
  const message = await consumer.next({ expires: chosen.once ? 1000 : 20_000 });
  if (!message && chosen.once) break;
  if (!message) continue;
  hasLetter = true;
  if (!state) wanted(message).forEach((redeploy) => report("would call", redeploy));
  const wait = state ? await act(message, state, chosen) : 0;
  // Looked at again within a minute, so that raising the cap takes effect.
  if (wait > 0) message.nak(Math.min(wait, 60_000));
  else await message.ackAck();
  hasLetter = false;
}
await nats.drain();
Deno.exit(0);
