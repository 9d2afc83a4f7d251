/**
 * The sample site sites-demo/shop. It registers itself as a pod, takes reloads, and shows its content at /.
 *
 *   site.ts FOLDER API_URL LISTEN_ADDRESS
 */

import crds from "./crds.json" with { type: "json" };

const [folder, server, hostname]: string[] = Deno.args;
const PORT = 8000, PODS = "/api/v1/namespaces/sites-demo/pods";
const reloadToken: string = crypto.randomUUID();
const ip: string | undefined = hostname === "0.0.0.0"
  ? Deno.networkInterfaces().find((it) => it.family === "IPv4" && !it.address.startsWith("127."))?.address
  : hostname;

/** Tries for a minute, because the API server and each new kind take a moment to come up. */
async function call(method: string, path: string, body?: object, harmless = 409): Promise<void> {
  let failure: unknown;
  for (let attempt = 0; attempt < 120; attempt++) {
    try {
      const [token] = (await Deno.readTextFile(`${folder}/tokens.csv`)).split(",");
      using client = Deno.createHttpClient({ caCerts: [await Deno.readTextFile(`${folder}/apiserver.crt`)] });
      const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
      const headers = { authorization: `Bearer ${token}`, "content-type": type };
      const response = await fetch(server + path, {
        method,
        headers,
        client,
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(10_000),
      });
      failure = await response.text();
      if (response.ok || response.status === harmless) return;
    } catch (error) {
      failure = error;
    }
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
  throw new Error(`${method} ${path}: ${failure}`);
}

for (const crd of crds.items) await call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd);
await call("POST", "/api/v1/namespaces", { metadata: { name: "sites-demo" } });
await call("POST", "/apis/deco.sites/v1alpha1/namespaces/sites-demo/decofiles", {
  apiVersion: "deco.sites/v1alpha1",
  kind: "Decofile",
  metadata: { name: "shop" },
  spec: { source: "inline" },
});
await call("DELETE", `${PODS}/shop-1`, undefined, 404);
await call("POST", PODS, {
  metadata: { name: "shop-1", labels: { "app.deco/deploymentId": "shop" } },
  spec: {
    containers: [{ name: "app", image: "shop", env: [{ name: "DECO_RELEASE_RELOAD_TOKEN", value: reloadToken }] }],
  },
});
await call("PATCH", `${PODS}/shop-1/status`, { status: { phase: "Running", podIP: ip, podIPs: [{ ip }] } });

let revision = "boot", decofile: unknown = { home: { title: "Nothing has been published yet" } };
Deno.serve({ hostname, port: PORT }, async (request: Request): Promise<Response> => {
  const answer = (status: number, body: unknown): Response =>
    Response.json(body, { status, headers: { "x-deco-revision": revision } });
  if (new URL(request.url).pathname !== "/.decofile/reload") return answer(200, decofile);
  if (request.headers.get("authorization") !== `Token ${reloadToken}`) return answer(401, { error: "Unauthorized" });
  const reload = await request.json().catch((): undefined => undefined);
  if (!reload?.decofile) return answer(400, { error: "No decofile" });
  [revision, decofile] = [reload.timestamp, reload.decofile];
  return answer(200, { success: true });
});
