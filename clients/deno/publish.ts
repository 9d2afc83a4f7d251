/** Publishes a whole site. */

import { Draft, type Publish } from "./draft.ts";
import { storeExpecting } from "./expect.ts";
import type { Published } from "./liveness.ts";
import { once } from "./repeats.ts";
import type { Site } from "./site.ts";

/** Without `expect` it needs no running worker. */
export function publish(site: Site, publish: Publish): Promise<Published> {
  const draft = new Draft(site.bus, site.target, publish), { id, expect } = publish;
  if (expect === undefined) return draft.store();
  const revision = draft.revision();
  return once(
    site,
    id,
    () => storeExpecting(site, draft, expect),
    (first) => ({ ...first, ...revision && { revision } }),
  );
}
