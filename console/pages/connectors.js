// The tenant's accounts with other services.
import { all, rpc } from "../api.js";
import { div, fill, h, span } from "../dom.js";
import { field, formDialog, input, removeButton, select, submit } from "../form.js";
import { jsonNumber, jsonObject, pointer, prose, relative, word } from "../text.js";
import { badge, button, chips, facts, notice, panel, toast } from "../ui.js";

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

/** @param {View} view */
export async function connectors(view) {
  const { tenant } = view;
  const [stored, capabilities] = await Promise.all([all("ListConnectors", "connectors", { tenant }), all("ListCapabilities", "capabilities", { tenant })]);
  return Object.entries(CONNECTORS).map(([name, { lead, kinds }]) => {
    const connector = stored.find((each) => each.name === name);
    const users = capabilities.filter(({ reach }) => reach?.requires.some((need) => need.split(":")[0] === name));
    const needed = chips(users.map(({ id }) => id), "No capability");
    const change = button(connector ? "Edit" : "Connect", () => edit(view, name, connector), { ariaLabel: `${connector ? "Edit" : "Connect"} ${name}` });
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
    const { url, host } = JSON.parse(connector.settingsJson);
    const state = connector.testError ? badge("bad", "Failing") : badge("good", "Connected");
    const actions = view.canChange && [remove, change, button("Test connection", test, { ariaLabel: `Test connection to ${name}` })];
    return panel(
      { title: [word(name), state], lead, actions },
      connector.testError && div("body", notice("bad", prose(connector.testError))),
      facts([
        ["Kind", kinds[connector.kind]?.label ?? connector.kind],
        ["Server", url ?? host],
        ["May", chips(connector.operations, "Only read")],
        ["Required by", needed],
        ["Last tested", connector.testedAt && relative(connector.testedAt)],
      ]),
    );
  });
}

/** @param {View} view @param {string} name @param {Connector} [connector] */
function edit(view, name, connector) {
  const { kinds } = CONNECTORS[name];
  const stored = JSON.parse(connector?.settingsJson ?? "{}");
  const kind = select(Object.entries(kinds).map(([value, { label }]) => [value, label]), connector?.kind ?? "");
  const box = div("fields");
  /** @type {{key: string, type?: string, control: import("../form.js").Control}[]} */
  let rows = [];
  const draw = () => {
    const { fields } = kinds[kind.value];
    rows = Object.entries(fields).map(([key, each]) => ({ key, type: each.type, control: controlFor(each, String(stored[key] ?? "")) }));
    fill(box, rows.map(({ key, type, control }) => {
      const help = type === "password" && connector ? "Type it again: saving replaces the whole connector." : fields[key].help;
      return field(fields[key].label, control, { help, at: pointer("connectors", name, key) });
    }));
  };
  kind.onchange = draw;
  draw();
  const fields = [field("Kind", kind), box, span("hint", "It is saved only if the connection works.")];
  formDialog(`${word(name)} connector`, fields, submit("Test and save"), async () => {
    const given = rows.filter(({ control }) => control.value);
    const values = given.map(({ key, type, control }) => [key, (type === "number" ? jsonNumber : JSON.stringify)(control.value)]);
    const connectorsJson = jsonObject([[name, jsonObject([["kind", JSON.stringify(kind.value)], ...values])]]);
    await rpc("SetConnectors", { tenant: view.tenant, connectorsJson });
    toast(`The ${name} connector works, and is saved.`);
    await view.refresh();
  });
}

/** @param {Field} field @param {string} value */
function controlFor({ type, choices }, value) {
  if (choices) return select([["", "Default"], ...choices.map((choice) => [choice])], value);
  if (type === "lines") return h("textarea", { value, rows: 2, className: "mono" });
  return input(type === "password" ? { type, autocomplete: "new-password" } : { value });
}
