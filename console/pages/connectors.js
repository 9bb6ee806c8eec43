// The tenant's accounts with other services.
import { Refusal, all, rpc } from "../api.js";
import { expectDialog, formDialog, removeButton } from "../dialog.js";
import { div, fill, span } from "../dom.js";
import { numberEditor, textEditor } from "../editors.js";
import { complaint, field, input, select, submit } from "../form.js";
import { pointer } from "../json.js";
import { prose, relative, word } from "../text.js";
import { badge, button, chips, facts, linkButton, notice, panel, toast } from "../ui.js";

/** @typedef {{label: string, help?: string, type?: "password" | "number" | "lines", choices?: string[]}} Field */

/** @type {Record<string, Field>} */
const LOGIN = { username: { label: "User name" }, password: { label: "Password", type: "password" } };
/** @type {Record<string, Field>} */
const TRUST = { ca_certificate: { label: "CA certificate", help: "PEM text. The system's roots if empty.", type: "lines" } };

/** What the shipped providers take; docs/providers.md has the details. @type {Record<string, {lead: string, kinds: Record<string, {label: string, fields: Record<string, Field>}>}>} */
export const CONNECTORS = {
  calendar: {
    lead: "Free times and events.",
    kinds: {
      builtin: { label: "Built in: needs no account", fields: {} },
      caldav: {
        label: "CalDAV",
        fields: {
          url: { label: "URL", help: "A calendar, an account, or the server's root." },
          ...LOGIN,
          calendar: { label: "Calendar", help: "Its display name, if the account has several." },
          ...TRUST,
        },
      },
    },
  },
  mail: {
    lead: "Messages to visitors and to the owner.",
    kinds: {
      smtp: {
        label: "SMTP",
        fields: {
          host: { label: "Host" },
          from: { label: "From", help: "An address, or Name <address>." },
          ...LOGIN,
          tls: { label: "TLS", choices: ["starttls", "implicit", "none"] },
          port: { label: "Port", help: "587, 465 or 25 if empty, by TLS.", type: "number" },
          ...TRUST,
        },
      },
    },
  },
  inference: {
    lead: "A language model, within a token budget.",
    kinds: {
      openai: {
        label: "OpenAI-compatible",
        fields: {
          url: { label: "URL", help: "The part before /chat/completions." },
          model: { label: "Model" },
          api_key: { label: "API key", type: "password" },
          token_budget: { label: "Token budget", type: "number" },
          budget_window: { label: "Budget window", choices: ["day", "month"] },
          max_output_tokens: { label: "Most tokens in an answer", type: "number" },
          output_limit_field: { label: "Name of that limit", choices: ["max_tokens", "max_completion_tokens"] },
          ...TRUST,
        },
      },
    },
  },
  embeddings: {
    lead: "An embedding model, which helps a search for tools.",
    kinds: {
      openai: {
        label: "OpenAI-compatible",
        fields: {
          url: { label: "URL", help: "The part before /embeddings." },
          model: { label: "Model" },
          api_key: { label: "API key", type: "password" },
          ...TRUST,
        },
      },
    },
  },
};

/** @param {View} view @returns {Promise<Child>} */
export async function connectors(view) {
  const { tenant } = view;
  const [stored, capabilities] = await Promise.all([all("ListConnectors", "connectors", { tenant }), all("ListCapabilities", "capabilities", { tenant })]);
  return Object.entries(CONNECTORS).map(([name, { lead, kinds }]) => {
    const connector = stored.find((each) => each.name === name);
    const users = capabilities.filter(({ reach }) => reach?.requires.some((need) => need.split(":")[0] === name));
    const needed = chips(users.map(({ id }) => id), "No capability");
    const change = button(connector ? "Edit" : "Connect", () => edit(view, name), { ariaLabel: `${connector ? "Edit" : "Connect"} ${name}` });
    if (!connector) {
      return panel({ title: [word(name), badge("plain", "Not connected")], lead, actions: view.canChange && change }, facts([["Required by", needed]]));
    }
    const test = async () => {
      const { testError } = (await rpc("TestConnector", { tenant, name })).connector;
      toast(testError ? prose(testError) : "The connection works.", testError ? "bad" : "good");
      await view.refresh();
    };
    const remove = removeButton("Delete", name, "Its credentials are deleted, and the tools that need it are hidden.", async () => {
      await rpc("DeleteConnector", { tenant, name });
      await view.refresh();
    });
    const { url, host, auth } = JSON.parse(connector.settingsJson);
    const state = connector.testError ? badge("bad", "Failing") : badge("good", "Connected");
    const actions = view.canChange && [remove, auth ? linkButton(view.link(["connections"], { capability: `connector:${name}` }), "Its account") : change, button("Test connection", test, { ariaLabel: `Test connection to ${name}` })];
    return panel(
      { title: [word(name), state], lead, actions },
      connector.testError && div("body", notice("bad", prose(connector.testError))),
      facts([
        ["Kind", kinds[connector.kind]?.label ?? connector.kind],
        ["Server", url ?? host],
        ["Sign-in", auth && "With OAuth. Its settings are changed in the tenant file."],
        ["May", chips(connector.operations, "Only read")],
        ["Required by", needed],
        ["Last tested", connector.testedAt && relative(connector.testedAt)],
      ]),
    );
  });
}

/** @param {View} view @param {string} name */
async function edit(view, name) {
  const { tenant } = view;
  const read = async () => (await all("ListConnectors", "connectors", { tenant })).find((each) => each.name === name);
  const isWanted = expectDialog();
  const [{ kinds }, connector] = [CONNECTORS[name], await read()];
  if (!isWanted()) return;
  const [stored, at] = [JSON.parse(connector?.settingsJson ?? "{}"), pointer("connectors", name)];
  const kind = select(Object.entries(kinds).map(([value, { label }]) => [value, label]), connector?.kind ?? "");
  const box = div("fields");
  /** @type {[string, import("../editors.js").Editor][]} */
  let editors = [];
  const draw = () => {
    const { fields } = kinds[kind.value];
    editors = Object.entries(fields).map(([key, each]) => [key, editorOf(each, String(stored[key] ?? ""))]);
    fill(box, editors.map(([key, { control }]) => {
      const help = fields[key].type === "password" && connector ? "Type it again: saving replaces the whole connector." : fields[key].help;
      return field(fields[key].label, control, { help, at: at + pointer(key) });
    }));
  };
  kind.onchange = draw;
  draw();
  const fields = [field("Kind", kind), box, span("hint", "It is saved only if the connection works.")];
  formDialog(`${word(name)} connector`, fields, submit("Test and save"), async (cancellable) => {
    const values = editors.map(([key, editor]) => [key, editor.read(at + pointer(key)) || undefined]);
    const request = { tenant, connectorsJson: JSON.stringify({ [name]: { kind: kind.value, ...Object.fromEntries(values) } }) };
    // The API tests only what has changed.
    const { changed } = await cancellable((signal) => rpc("SetConnectors", { ...request, validateOnly: true }, { signal }));
    if (changed.length) {
      const now = await read();
      if (now?.kind !== connector?.kind || now?.settingsJson !== connector?.settingsJson) {
        throw new Refusal({ message: "Someone has changed this connector meanwhile, so nothing was saved. Open it again to see how it is now." });
      }
      await rpc("SetConnectors", request);
    } else {
      const { testError } = (await cancellable((signal) => rpc("TestConnector", { tenant, name }, { signal }))).connector;
      if (testError) throw (await view.refresh(), complaint("", `the test failed: ${testError}`));
    }
    toast(`The ${name} connector works, and is saved.`);
    await view.refresh();
  });
}

/** @param {Field} field @param {string} value @returns {import("../editors.js").Editor} */
function editorOf({ type, choices }, value) {
  if (type === "number") return numberEditor(value);
  if (type === "lines") return textEditor(value, { className: "mono" });
  const control = choices ? select([["", "Default"], ...choices.map((choice) => [choice])], value) : input(type === "password" ? { type, autocomplete: "new-password" } : { value });
  return { control, read: () => control.value };
}
