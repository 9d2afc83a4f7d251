/** The messages of `proto/decocast/v1`, in their JSON form. 64-bit numbers are strings. */

export type Outcome =
  | "OUTCOME_UNSPECIFIED"
  | "OUTCOME_DELIVERED"
  | "OUTCOME_SUPERSEDED"
  | "OUTCOME_DEAD_LETTERED"
  | "OUTCOME_RETRYING"
  | "OUTCOME_DEFERRED"
  | "OUTCOME_SKIPPED";

export type PodState =
  | "POD_STATE_UNSPECIFIED"
  | "POD_STATE_DELIVERED"
  | "POD_STATE_SKIPPED"
  | "POD_STATE_RATE_LIMITED"
  | "POD_STATE_FAILED";

export type Verdict = "VERDICT_UNSPECIFIED" | "VERDICT_HOT_SWAP" | "VERDICT_FULL_DEPLOY" | "VERDICT_UNKNOWN";

/** Whether a pod has the wanted content. */
export type Sync = "SYNC_UNSPECIFIED" | "SYNC_CURRENT" | "SYNC_STALE" | "SYNC_UNKNOWN";

export interface PodResult {
  name: string;
  state: PodState;
  cause: string;
  httpStatus: number;
  attempts: number;
  /** What a failing pod answered, cut short and without its token. */
  detail?: string;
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
  /** Such as `ContentRefused`, `Held`, `AwaitingWave`, `StoppedElsewhere` or `NotInCluster`. Releases add more. */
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
  /** A result that version 0.1 stored has none of the fields from here on. */
  author?: string;
  note?: string;
  findings?: Finding[];
  /** For a rollback, the publish that first brought this content, if one did. */
  restores?: string;
  /** Absent when the guard had nothing to compare with. */
  changedBlocks?: number;
  /** The number of the letter that it was dead-lettered as. */
  deadLetter?: string;
  forCommit?: string;
  /** Set if the event is a rollback. */
  rollback?: RollbackRevisions;
  /** This cluster's wave, counted from 1, and the number of waves. Both are 0 for a publish without waves. */
  wave?: number;
  waves?: number;
}

/** Something that is wrong with the new content, and was not wrong before. */
export interface Finding {
  /** `DanglingReference`, `SiteAppRemoved`, `MassDeletion`, `PagesLost`, `NotBlocks` or `RestoresRolledBack`. */
  kind: string;
  /** Empty when it is about the whole site. */
  block: string;
  message: string;
}

export interface Hold {
  author: string;
  note: string;
  since?: string;
  /** When the hold ends by itself. */
  until?: string;
  /** `namespace/name` for the site's own hold, the namespace for its namespace's, or `*` for the fleet's. */
  scope?: string;
}

/** What a rollback brings back and takes away. */
export interface RollbackRevisions {
  restores: string;
  /** Empty when the publisher could not tell what was wanted. */
  undoes: string;
  undoesValue: string;
  /** The publisher named what to restore. */
  chosen: boolean;
}

export type VersionCause =
  | "VERSION_CAUSE_UNSPECIFIED"
  | "VERSION_CAUSE_FOUND"
  | "VERSION_CAUSE_PUBLISH"
  | "VERSION_CAUSE_DEPLOY"
  | "VERSION_CAUSE_ROLLBACK";

/** Content that a site has been meant to serve, in one cluster. `version.proto` explains each field. */
export interface Version {
  number: string;
  below: string;
  cause: VersionCause;
  time: string;
  revision: string;
  value: string;
  sequence?: string;
  epoch: string;
  id: string;
  commit: string;
  author: string;
  note: string;
  changedBlocks?: number;
  rollback?: RollbackRevisions;
  /** Why the version was withdrawn, if it was. */
  withdrawn?: string;
}

export type WantedSource =
  | "WANTED_SOURCE_UNSPECIFIED"
  | "WANTED_SOURCE_NONE"
  | "WANTED_SOURCE_PUBLISH"
  | "WANTED_SOURCE_STORED_COPY";

/** The Decofile's stored copy, which new pods boot from, against the wanted content. */
export type StoredCopy = "STORED_COPY_UNSPECIFIED" | "STORED_COPY_SAME" | "STORED_COPY_DIFFERS";

/** The content that a site's pods are kept on. `check.proto` explains each field. */
export interface Wanted {
  source: WantedSource;
  sequence: string;
  revision: string;
  restores?: string;
  newestSequence: string;
  unfinishedSequence: string;
  waitingRevision: string;
  deployIsPending: boolean;
  version?: Version;
  isSent: boolean;
  storedCopy: StoredCopy;
  pendingCommit: string;
  awaitsWave?: boolean;
  heldSequences?: string[];
  lastByOps?: string;
  lastByOpsIsUnfinished?: boolean;
}

export interface CheckReply {
  cluster: string;
  verdict: Verdict;
  reason: string;
  message: string;
  revisions: { name: string; service: string; hasToken: boolean }[];
  pods: { name: string; answer: string; httpStatus: number; revision: string; sync: Sync }[];
  findings?: Finding[];
  reviewError?: string;
  /** True if no worker of the cluster has answered, and the client has made this reply in its place. */
  unanswered?: boolean;
  hold?: Hold;
  wanted?: Wanted;
  versions?: { versions: Version[]; hasMore: boolean };
  results?: { results: ResultEvent[]; hasMore: boolean; nextOffset: string };
  /** `gzip` is in base64. */
  content?: { revision: string; size: string; offset: string; gzip: string };
}

/** The part of a dead letter that says what failed and what to redeploy. */
export interface DeadLetter {
  result?: ResultEvent;
  subject: string;
  redeploy: { service: string; revision: string }[];
}

export type ErrorCode =
  | "InvalidArgument"
  | "InvalidContent"
  | "NoWorker"
  | "Refused"
  | "Unavailable"
  | "NoSuchSite"
  | "NoContent"
  | "Held"
  | "Conflict"
  | "ClustersDisagree";

export class DecocastError extends Error {
  override readonly name = "DecocastError";

  constructor(readonly code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
  }
}
