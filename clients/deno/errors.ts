/** Turns the NATS client's errors into ones that say what to do. */

import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { errors } from "@nats-io/transport-node";
import { DecocastError } from "./types.ts";

/** JetStream's codes for a stream, an account and a server that has no room. */
const NO_ROOM: number[] = [10077, 10002, 10023, 10047];
/** Its codes for a subject whose last message is not the expected one. */
const OVERTAKEN: number[] = [10071, 10164];

export function noWorker(cause?: unknown): DecocastError {
  return new DecocastError("NoWorker", "no cluster is listening: start a worker with `decocast run --cluster NAME`", {
    cause,
  });
}

export function disagreement(views: string[]): DecocastError {
  return new DecocastError("ClustersDisagree", `the clusters disagree (${views.join("; ")}): name some in clusters`);
}

/** Another publish was stored after the one that this event had to follow. */
export class Overtaken extends DecocastError {
  constructor() {
    super("Conflict", "other publishes kept coming between");
  }
}

export function notStored(code: number, description: string): DecocastError {
  if (OVERTAKEN.includes(code)) return new Overtaken();
  const why = NO_ROOM.includes(code) ? "NATS storage is full" : "NATS did not store the event";
  return new DecocastError("Unavailable", `${why}: ${description}`);
}

/** Whether NATS has answered a write with a refusal, which proves that nothing was stored. */
export function isRefusal(error: unknown): boolean {
  return error instanceof DecocastError || error instanceof errors.PermissionViolationError ||
    (error instanceof Error && isRefusal(error.cause));
}

export async function explained<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof DecocastError) throw error;
    for (let cause = error; cause instanceof Error; cause = cause.cause) {
      if (cause instanceof errors.PermissionViolationError) {
        throw new DecocastError("Refused", `NATS refused this user: ${cause.message}`, { cause });
      }
      if (cause instanceof errors.NoRespondersError) {
        const hint = "check that JetStream is enabled, and behind a leaf node its domain";
        throw new DecocastError("Unavailable", `nothing answers on ${cause.subject}: ${hint}`, { cause });
      }
      if (cause instanceof JetStreamApiError && cause.code === JetStreamApiCodes.StreamNotFound) throw noWorker(cause);
      if (cause instanceof JetStreamApiError && NO_ROOM.includes(cause.code)) {
        throw notStored(cause.code, cause.message);
      }
    }
    throw new DecocastError("Unavailable", `NATS is unavailable (${error}); with an id, trying again is safe`, {
      cause: error,
    });
  }
}
