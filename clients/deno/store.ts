/**
 * Stores an event once, however often it is sent.
 *
 * A replicated stream on NATS 2.10 keeps the id of a message that an election or a limit has dropped, and calls every
 * repeat a duplicate of sequence 0. The event then goes under the next of a few ids, the same as the command uses.
 */

import type { MsgHdrs, NatsConnection } from "@nats-io/transport-node";
import { notStored } from "./errors.ts";
import { DecocastError } from "./types.ts";

export interface Ack {
  seq: number;
  duplicate?: boolean;
  error?: { err_code: number; description: string };
}

const SUBSTITUTES: string[] = ["", "again1:", "again2:", "again3:"];
/** What later servers answer in place of a duplicate of sequence 0. */
const ID_IN_FLIGHT = 10158;
/** Longer than a write that is only on its way takes to land. */
const SETTLES_WITHIN_MS = 1000;

/** An empty `id` is none. */
export async function store(
  nats: NatsConnection,
  subject: string,
  payload: Uint8Array,
  headers: MsgHdrs,
  id: string,
): Promise<Ack> {
  // JetStream's own publish reports a refusal as a missing server.
  const send = async (): Promise<Ack | undefined> => {
    const ack = (await nats.request(subject, payload, { headers, timeout: 10_000 })).json<Ack>();
    if (ack.error && ack.error.err_code !== ID_IN_FLIGHT) throw notStored(ack.error.err_code, ack.error.description);
    return ack.seq > 0 ? ack : undefined;
  };
  for (const start of SUBSTITUTES) {
    if (id) headers.set("Nats-Msg-Id", start + id);
    const ack = await send() ?? await new Promise((resolve) => setTimeout(resolve, SETTLES_WITHIN_MS)).then(send);
    if (ack) return ack;
  }
  throw new DecocastError(
    "InvalidArgument",
    "NATS has dropped earlier tries under this id, and still holds it: use a new id",
  );
}
