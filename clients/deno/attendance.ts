/** Finds out which clusters are away, so that a question which can do without them does not wait for them. */

/** A worker answers a roll call at once. So a cluster that is this far behind the first one is away. */
const AFTER_THE_FIRST_MS = 3000;

/** The clusters for which `answers` comes true in time. Until one has answered, each has as long as `answers` takes. */
export async function present(clusters: string[], answers: (cluster: string) => Promise<boolean>): Promise<string[]> {
  if (clusters.length === 1) return clusters;
  const answered = new Set<string>();
  let timer: ReturnType<typeof setTimeout> | undefined, isOver = false;
  await new Promise((resolve, reject) => {
    const calls = clusters.map(async (cluster) => {
      if (!await answers(cluster) || isOver) return;
      answered.add(cluster);
      timer ??= setTimeout(resolve, AFTER_THE_FIRST_MS);
    });
    Promise.all(calls).then(resolve, reject);
  }).finally(() => {
    isOver = true;
    clearTimeout(timer);
  });
  return clusters.filter((cluster) => answered.has(cluster));
}
