/** The messages of `proto/decocast/v1`, in their JSON form. 64-bit numbers are strings. */

export type Outcome =
  | "OUTCOME_UNSPECIFIED"
  | "OUTCOME_DELIVERED"
  | "OUTCOME_SUPERSEDED"
  | "OUTCOME_DEAD_LETTERED"
  | "OUTCOME_RETRYING"
  | "OUTCOME_DEFERRED";

export type PodState =
  | "POD_STATE_UNSPECIFIED"
  | "POD_STATE_DELIVERED"
  | "POD_STATE_SKIPPED"
  | "POD_STATE_RATE_LIMITED"
  | "POD_STATE_FAILED";

export type Verdict = "VERDICT_UNSPECIFIED" | "VERDICT_HOT_SWAP" | "VERDICT_FULL_DEPLOY" | "VERDICT_UNKNOWN";

/** Whether a pod has the wanted content. A worker of version 0.1 does not say. */
export type Sync = "SYNC_UNSPECIFIED" | "SYNC_CURRENT" | "SYNC_STALE" | "SYNC_UNKNOWN";

export interface PodResult {
  name: string;
  state: PodState;
  cause: string;
  httpStatus: number;
  attempts: number;
}

export interface ResultEvent {
  id: string;
  sequence: string;
  epoch: string;
  cluster: string;
  namespace: string;
  decofile: string;
  commit: string;
  revision: string;
  outcome: Outcome;
  reason: string;
  message: string;
  replay: number;
  traceId: string;
  publishedAt?: string;
  finishedAt?: string;
  nextAttemptAt?: string;
  supersededBy?: string;
  pods: PodResult[];
  podsOmitted: number;
}

export interface CheckReply {
  cluster: string;
  verdict: Verdict;
  reason: string;
  message: string;
  revisions: { name: string; service: string; hasToken: boolean }[];
  pods: { name: string; answer: string; httpStatus: number; revision: string; sync?: Sync }[];
}

/** The part of a dead letter that says what failed and what to redeploy. */
export interface DeadLetter {
  result?: ResultEvent;
  subject: string;
  redeploy: { service: string; revision: string }[];
}

export type ErrorCode = "InvalidArgument" | "InvalidContent" | "NoWorker" | "Refused" | "Unavailable";

export class DecocastError extends Error {
  override readonly name = "DecocastError";

  constructor(readonly code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
  }
}
