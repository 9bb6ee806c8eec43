// The suite's client: it has the mesh in CAPMESH_STATE_DIR use the server whose URL is the last argument.
// It plays the backend and the person. Everything that the suite judges is done by the mesh.
import { spawnSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";

const { CAPMESH_BIN, CAPMESH_STATE_DIR, MCP_CONFORMANCE_SCENARIO, MCP_CONFORMANCE_CONTEXT } = process.env;
const context = JSON.parse(MCP_CONFORMANCE_CONTEXT ?? "{}");
const folder = mkdtempSync(join(CAPMESH_STATE_DIR, "client-"));
const tenant = basename(folder);
const who = ["--tenant", tenant, "--subject", "user:ann"];
const MAX_SIGN_INS = 3;

const attempt = (args, input) => spawnSync(CAPMESH_BIN, args, { input, encoding: "utf8" });

function capmesh(args, input) {
  const { status, stdout, stderr } = attempt(args, input);
  if (status !== 0) throw new Error(stderr);
  return stdout.trim();
}

async function signIn() {
  const returnUrl = "https://backend.invalid/connected";
  let url = capmesh(["connections", "start", "server", "--return-url", returnUrl, ...who]);
  while (!url.startsWith(returnUrl)) {
    const response = await fetch(url, { redirect: "manual" });
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = response.headers.get("location");
  }
  const answer = new URL(url).searchParams;
  if (answer.has("error")) throw new Error(answer.get("error_description"));
  capmesh(["connections", "confirm", answer.get("confirmation"), ...who]);
}

const grant = MCP_CONFORMANCE_SCENARIO.includes("client-credentials") ? "client_credentials" : "authorization_code";
const transport = { kind: "http", url: process.argv.at(-1), auth: { kind: "oauth", grant } };
writeFileSync(join(folder, "manifest.yaml"), JSON.stringify({ id: "server", acl: "always", transport }));
capmesh(["apply", "-f", "-"], JSON.stringify({ tenant }));
capmesh(["install", folder, "--tenant", tenant]);
const config = {
  oauth_client_id: context.client_id,
  oauth_client_secret: context.client_secret,
  oauth_private_key: context.private_key_pem,
};
capmesh(["apply", "-f", "-"], JSON.stringify({ tenant, capabilities: { server: { config } } }));

for (let signIns = 0; ; signIns++) {
  const { status, stderr } = attempt(["call", "server_test-tool", "{}", ...who]);
  if (status === 0) break;
  if (!stderr.includes("AUTH_REQUIRED") || signIns === MAX_SIGN_INS) throw new Error(stderr);
  await signIn();
}
