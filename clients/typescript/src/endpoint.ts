// Finds the mesh and the key in the same places as the command line.

import { spawnSync } from "node:child_process";
import { closeSync, existsSync, openSync, readFileSync } from "node:fs";
import type { SecureClientSessionOptions } from "node:http2";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { NotConfigured } from "./errors.js";

/** What `flock` is told to exit with when another process holds the lock. */
const HELD = 100;
const FLOCK_TIMEOUT_MS = 10_000;

export interface EndpointOptions {
  /** `host:port`, `https://host:port` or `unix:PATH`. The default is CAPMESH_SERVER, or else the state directory's. */
  address?: string;
  /** The default is CAPMESH_KEY. If that is unset, a mesh found by its state directory gets the admin key there. */
  key?: string;
  /** The state directory of a `capmesh up` on this machine. It wins over `address`. */
  stateDir?: string;
  /** Speak TLS, and trust the authorities in this PEM file. The default is CAPMESH_CA_FILE. */
  caFile?: string;
}

export interface Endpoint {
  address: string;
  key: string;
  caFile?: string;
  /** Throws if the address may no longer be the mesh's. It runs before each new connection. */
  verify?: () => void;
}

export function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

export function findEndpoint(options: EndpointOptions): Endpoint {
  const key = options.key?.trim() ?? variable("CAPMESH_KEY");
  const address = options.address ?? variable("CAPMESH_SERVER");
  if (address !== undefined && options.stateDir === undefined) {
    if (!key) throw new NotConfigured(`${address} needs a key: give \`key\`, or set CAPMESH_KEY`);
    return { address, key, caFile: options.caFile ?? variable("CAPMESH_CA_FILE") };
  }
  const home = () => variable("XDG_STATE_HOME") ?? join(homedir(), ".local/state");
  const stateDir = options.stateDir ?? variable("CAPMESH_STATE_DIR") ?? join(home(), "capmesh");
  const advice = "start `capmesh up`, or set CAPMESH_SERVER and CAPMESH_KEY";
  const stored = (name: string) => read(join(stateDir, name), advice);
  // A mesh that was killed leaves its address behind, and whoever has that port now must not get the key.
  const running = () => {
    if (!isLocked(join(stateDir, "lock"))) throw new NotConfigured(`no mesh is running in ${stateDir}: ${advice}`);
    return stored("address");
  };
  const found = running();
  const verify = () => {
    if (running() !== found) throw new NotConfigured(`the mesh in ${stateDir} has a new address: make a new Client`);
  };
  return { address: found, key: key ?? stored("admin.key"), verify };
}

/** Node has no flock(2), so util-linux's program tries the lock. Throws if that gives no clear answer. */
function isLocked(path: string): boolean {
  if (!existsSync(path)) return false;
  let file;
  try {
    file = openSync(path, "r");
    const args = ["--shared", "--nonblock", `--conflict-exit-code=${HELD}`, "0"];
    const { status, error, stderr } = spawnSync("flock", args, { stdio: [file], timeout: FLOCK_TIMEOUT_MS });
    if (status !== 0 && status !== HELD) throw error ?? new Error(`flock: ${String(stderr).trim()}`);
    return status === HELD;
  } catch (cause) {
    const advice = "That needs util-linux's `flock`. Or set CAPMESH_SERVER and CAPMESH_KEY";
    throw new NotConfigured(`cannot tell whether a mesh holds ${path} (${String(cause)}). ${advice}`, { cause });
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

/** The arguments of `http2.connect` for an endpoint. */
export function dialing({ address, key, caFile }: Endpoint): [url: string, options: SecureClientSessionOptions] {
  // The error for a bad header would show the key.
  if (!/^[ -~]+$/.test(key)) throw new NotConfigured("the key is empty, or holds more than printable ASCII");
  const path = /^unix:(?:\/\/)?(.+)$/.exec(address)?.[1];
  if (path) return ["http://localhost", { createConnection: () => connect({ path }) }];
  const [, scheme, authority] = /^(?:(https?):\/\/)?([^/@?#\s]+)\/?$/.exec(address) ?? [];
  const url = `${scheme === "https" || caFile ? "https" : "http"}://${authority}`;
  if (!authority || !URL.canParse(url)) {
    throw new NotConfigured(`\`${address}\` is not an address: write host:port, https://host:port or unix:PATH`);
  }
  return [url, caFile ? { ca: read(caFile, "name a PEM file of authorities") } : {}];
}

function read(path: string, advice: string): string {
  try {
    return readFileSync(path, "utf8").trim();
  } catch (cause) {
    throw new NotConfigured(`cannot read ${path}: ${advice}`, { cause });
  }
}
