/** Writes the sandbox's signing key, tokens and kubeconfig into a folder: secrets.ts FOLDER API_URL */

import { generateKeyPairSync } from "node:crypto";

const [folder, server]: string[] = Deno.args;

if (!await Deno.stat(`${folder}/kubeconfig`).catch((): undefined => undefined)) {
  const token: string = crypto.randomUUID();
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  await Deno.writeTextFile(`${folder}/signing.key`, privateKey.export({ type: "pkcs1", format: "pem" }).toString());
  await Deno.writeTextFile(`${folder}/console-token`, crypto.randomUUID());
  await Deno.writeTextFile(`${folder}/tokens.csv`, `${token},sandbox,1,system:masters\n`);
  await Deno.writeTextFile(
    `${folder}/kubeconfig`,
    JSON.stringify({
      apiVersion: "v1",
      kind: "Config",
      "current-context": "sandbox",
      clusters: [{ name: "sandbox", cluster: { server, "certificate-authority": `${folder}/apiserver.crt` } }],
      users: [{ name: "sandbox", user: { token } }],
      contexts: [{ name: "sandbox", context: { cluster: "sandbox", user: "sandbox" } }],
    }),
  );
}
