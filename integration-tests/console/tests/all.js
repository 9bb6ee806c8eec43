// The console in Chromium, against a real mesh. Each test has a tenant of its own. `tests/clients/console.rs` runs this file.
import { after, describe, test } from "node:test";
import { browser } from "../drive.js";
import "./statements.js";
import "./paths.js";
import "./actions.js";
import "./typing.js";
import "./work.js";
import "./looks.js";
import "./policy.js";
import "./servers.js";
import { tests } from "./support.js";

after(() => browser.close());
// Two at a time, since the first waits for a minute to end.
describe("the console", { concurrency: 2 }, () => tests.forEach(([name, run]) => test(name, { timeout: 300_000 }, run)));
