/** The waves that a publish asks for. The rules are the workers', so that a mistake is found before it is stored. */

import { DecocastError } from "./types.ts";

export interface Rollout {
  /**
   * The clusters of each wave, such as `[["eks"], ["gke", "mgc"]]`. Clusters that are not named go last. The default is
   * `DECOCAST_WAVES`, and `[]` asks for no waves.
   */
  waves?: string[][];
  /**
   * How long each wave but the last is watched before the next begins: milliseconds, or text such as `"5m"`. The
   * default is `DECOCAST_BAKE`, or else a minute.
   */
  bake?: number | string;
}

export interface Waves {
  clusters: string[][];
  bakeMs: number;
}

const MOST_WAVES = 10;
const MOST_CLUSTERS = 100;
const LONGEST_BAKE_MS = 12 * 3_600_000;
const UNITS: [name: RegExp, ms: number][] = [
  [/^(?:ms|msec|millis)$/, 1],
  [/^(?:s|secs?|seconds?)$/, 1000],
  [/^(?:m|mins?|minutes?)$/, 60_000],
  [/^(?:h|hrs?|hours?)$/, 3_600_000],
  [/^(?:d|days?)$/, 86_400_000],
];

/** Gives nothing for a publish without waves. `setting` reads the variable `DECOCAST_<name>`. */
export function wavesOf({ waves, bake }: Rollout, setting: (name: string) => string | undefined): Waves | undefined {
  const clusters = checked(waves ?? parseWaves(setting("WAVES")), waves ? "waves" : "DECOCAST_WAVES");
  const length = bake ?? setting("BAKE") ?? "1m", bakeMs = typeof length === "string" ? parseDuration(length) : length;
  if (typeof bakeMs !== "number" || !(bakeMs >= 0 && bakeMs <= LONGEST_BAKE_MS)) {
    throw invalid(bake === undefined ? "DECOCAST_BAKE" : "bake", "write it like 30s, 5m or 2h, and 12h at most");
  }
  if (clusters.length === 0 && bake !== undefined) throw invalid("bake", "it needs waves");
  return clusters.length > 0 ? { clusters, bakeMs: Math.round(bakeMs) } : undefined;
}

/** The fields of an event that ask for these waves. */
export function waveFields({ clusters, bakeMs }: Waves): object {
  return { waves: clusters.map((wave) => ({ clusters: wave })), bake: `${bakeMs / 1000}s` };
}

/** How long the waves bake in all, for an event that concerns these clusters. */
export function bakingMs({ clusters, bakeMs }: Waves, concerned: string[]): number {
  const waves = new Set(concerned.map((cluster) => clusters.findIndex((wave) => wave.includes(cluster))));
  return (waves.size - 1) * bakeMs;
}

/** Commas separate the clusters of a wave, and semicolons or spaces the waves. */
function parseWaves(text: string | undefined): string[][] {
  if (text === undefined) return [];
  const waves = text.split(",").map((part) => part.trim()).join(",").split(/[;\s]/).filter((wave) => wave !== "");
  if (waves.length === 0) throw invalid("DECOCAST_WAVES", "name a cluster");
  return waves.map((wave) => wave.split(","));
}

function checked(waves: string[][], source: string): string[][] {
  if (!Array.isArray(waves) || !waves.every((wave) => Array.isArray(wave) && wave.length > 0)) {
    throw invalid(source, 'each wave is a list of one cluster or more, as in [["eks"], ["gke", "mgc"]]');
  }
  const names = waves.flat();
  if (waves.length > MOST_WAVES || names.length > MOST_CLUSTERS) {
    throw invalid(source, `there may be ${MOST_WAVES} waves, with ${MOST_CLUSTERS} clusters in all`);
  }
  for (const [index, name] of names.entries()) {
    if (typeof name !== "string" || !/^[\w-]{1,63}$/.test(name)) {
      throw invalid(source, `${JSON.stringify(name)} is no name of a cluster`);
    }
    if (names.indexOf(name) < index) throw invalid(source, `the cluster ${name} is named twice`);
  }
  return waves;
}

/** Reads text such as `90s` or `1h 30m`, and gives NaN for any other. */
function parseDuration(text: string): number {
  if (text.trim() === "0") return 0;
  const parts = [...text.trim().matchAll(/(\d+(?:\.\d+)?) *([a-z]+) */gy)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== text.trim()) return NaN;
  const unitMs = (unit: string): number => UNITS.find(([name]) => name.test(unit))?.[1] ?? NaN;
  return parts.reduce((sum, [, count, unit]) => sum + Number(count) * unitMs(unit), 0);
}

function invalid(source: string, why: string): DecocastError {
  return new DecocastError("InvalidArgument", `${source}: ${why}; nothing was published`);
}
