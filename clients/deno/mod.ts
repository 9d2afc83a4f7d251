/**
 * Publishes a site's content through decocast, says when it is live, and undoes it.
 *
 * ```ts
 * const decocast = await Decocast.connect();
 * const published = await decocast.publish("sites-acme/k3x9f2", { content: blocks, id: "pub-42", forCommit: sha });
 * const { live, results } = await decocast.waitUntilLive(published);
 * ```
 * @module
 */

import type { ConnectionOptions, NatsConnection } from "@nats-io/transport-node";
import { Bus, checkTokens, type Options } from "./bus.ts";
import { connectToNats, setting } from "./connect.ts";
import type { Blocks } from "./content.ts";
import { between, type Diff } from "./diff.ts";
import { Draft, type Publish } from "./draft.ts";
import { explained } from "./errors.ts";
import { history, type HistoryEntry, type HistoryOptions } from "./history.ts";
import type { Liveness, Published } from "./liveness.ts";
import type { Sequence } from "./names.ts";
import { type Patch, patch } from "./patch.ts";
import { publish } from "./publish.ts";
import { type Rollback, rollback, type RolledBack } from "./rollback.ts";
import { blocksOf, type Side, sides } from "./sides.ts";
import { type Reach, type Review, Site } from "./site.ts";
import { settledIn, waitUntilLive } from "./standing.ts";
import type { CheckReply } from "./types.ts";
import type { WaitOptions } from "./wait.ts";

export type { Options } from "./bus.ts";
export { connectToNats, type Variables } from "./connect.ts";
export type { Blocks, Content } from "./content.ts";
export { decodeLetter, decodeResult } from "./decode.ts";
export type { ChangedField, Diff } from "./diff.ts";
export type { Details, Guard, GuardedDetails, Publish } from "./draft.ts";
export type { Expecting } from "./expect.ts";
export type { Cause, HistoryEntry, HistoryOptions, PastPublish } from "./history.ts";
export type { Liveness, Published } from "./liveness.ts";
export type { Sequence } from "./names.ts";
export type { Patch } from "./patch.ts";
export type { Rollback, RolledBack } from "./rollback.ts";
export type { Side } from "./sides.ts";
export type { Reach, Review } from "./site.ts";
export * from "./types.ts";
export type { WaitOptions } from "./wait.ts";
export type { Rollout } from "./waves.ts";

export interface ConnectOptions extends Options {
  /** For the NATS client. They win over the variables. */
  nats?: ConnectionOptions;
}

/** Each `target` is a site's Decofile, as `namespace/name`. */
export class Decocast {
  readonly #bus: Bus;

  /** Connects as the `decocast` command does: by `NATS_URL`, `DECOCAST_PREFIX` and the `DECOCAST_NATS_*` variables. */
  static async connect({ variables, nats, ...options }: ConnectOptions = {}): Promise<Decocast> {
    const { prefix = setting("PREFIX", variables), domain = setting("NATS_DOMAIN", variables) } = options;
    checkTokens({ prefix, domain });
    return new Decocast(await connectToNats(variables, nats), { ...options, prefix, domain, variables });
  }

  constructor(nats: NatsConnection, options: Options = {}) {
    this.#bus = new Bus(nats, options);
  }

  /** Closes the connection to NATS. */
  async close(): Promise<void> {
    await this.#bus.nats.close();
  }

  /** Stores a publish. It resolves once NATS has it. */
  publish(target: string, what: Publish & Reach): Promise<Published> {
    return this.#about(target, what, (site) => publish(site, what));
  }

  /** Waits for each cluster's final result. It reads the stored results, so it cannot miss an early one. */
  waitUntilLive(published: Published, options: WaitOptions = {}): Promise<Liveness> {
    return waitUntilLive(this.#bus, published, options);
  }

  /**
   * The clusters whose Decofile can be given the publish's commit now. Each has delivered the publish, and no later
   * commit or rollback. There are none while a wave is still to come, or once a canary or a bake has failed.
   */
  settledIn(published: Published): Promise<string[]> {
    return settledIn(this.#bus, published);
  }

  /** Asks each cluster whether `target` can take a hot swap. A cluster that is away is marked `unanswered`. */
  check(target: string, reach: Reach = {}): Promise<CheckReply[]> {
    return this.#about(target, reach, (site) => site.check());
  }

  /** Asks what the guard would find in a publish. Nothing is published. */
  review(target: string, publish: Publish & Reach): Promise<Review> {
    return this.#about(target, publish, (site) => site.review(new Draft(this.#bus, target, publish)));
  }

  /** The blocks of a version, of a publish or of the `"stored"` copy. By default, those that pods are kept on. */
  get(target: string, sequence?: Sequence, reach: Reach = {}): Promise<Blocks> {
    return this.#about(target, reach, (site) => blocksOf(site, sequence ?? "wanted"));
  }

  /** The site's versions, and the publishes that made none, the newest first. */
  history(target: string, options: HistoryOptions = {}): Promise<HistoryEntry[]> {
    return this.#about(target, options, (site) => history(site, options));
  }

  /** By default, the newest version against the one before it. */
  diff(target: string, from?: Side, to?: Side, reach: Reach = {}): Promise<Diff> {
    return this.#about(target, reach, async (site) => between(...await sides(site, from, to)));
  }

  /** Changes some blocks of the wanted content, and loses no change that is made meanwhile. */
  patch(target: string, change: Patch): Promise<Published> {
    const reach = { clusters: change.clusters, timeoutMs: change.timeoutMs ?? 120_000 };
    return this.#about(target, reach, (site) => patch(site, change));
  }

  /** Goes back to an earlier version, past the guard. It lasts until the next publish or deploy. */
  rollback(target: string, options: Rollback = {}): Promise<RolledBack> {
    return this.#about(target, options, (site) => rollback(site, options));
  }

  #about<T>(target: string, reach: Reach, work: (site: Site) => Promise<T>): Promise<T> {
    return explained(() => work(new Site(this.#bus, target, reach)));
  }
}
