// Makes one of the tenant's own capabilities of a remote server or a package.
import { refusedWith, rpc } from "../api.js";
import { code, div, link } from "../dom.js";
import { listEditor, numberEditor, pairsEditor, secretEditor, textEditor } from "../editors.js";
import { complaint, field, form, input, listInput, optional, submit, toggle } from "../form.js";
import { lines } from "../text.js";
import { empty, header, notice, panel, toast } from "../ui.js";
import { guard, guardControls } from "../unsaved.js";

/** `linear` for https://mcp.linear.app/mcp, and `memory` for npm:@team/server-memory@2. @param {string} source */
function suggestedId(source) {
  const name = /^(?:npm|pypi):(?:@[^/]*\/)?([\w.-]*)/.exec(source)?.[1] ?? URL.parse(source)?.hostname.replace(/\.[^.]*$/, "") ?? "";
  const words = name.split(/[._-]/).filter((part) => !["mcp", "server", "api", "www"].includes(part));
  return /^[\d.]*$/.test(name) ? "" : words.join("-");
}

/** @param {View} view */
export async function addServer(view) {
  const head = [div("crumb", link(view.link(["capabilities"]), "Capabilities"), " / Add a server"), header("Add a server", "It becomes one of this tenant's own capabilities.")];
  if (!view.canChange) return [head, panel({}, empty("blocks", "A viewer key cannot add servers", "Sign in with an owner key."))];
  const [source, id, bin] = [input({ placeholder: "https://mcp.example.com/mcp" }), input(), input()];
  const secrets = pairsEditor({}, { noun: "secret", name: "API_KEY", value: () => secretEditor("Its value, now or later") });
  const env = pairsEditor({}, { noun: "variable", name: "LOG_LEVEL", value: textEditor });
  const args = listEditor(/** @type {string[]} */ ([]), (text) => textEditor(text ?? ""), { noun: "argument", ordered: true });
  const [egress, timeout] = [listInput([], { placeholder: "api.example.com" }), numberEditor("60")];
  const [always, state, perSubject] = [toggle(false), toggle(false), toggle(false)];
  const forPackages = [
    field(optional("Hosts that it may reach"), egress, { help: "One per line. It has no other network, and neither has its installer, apart from the package index." }),
    field(optional("Arguments"), args.control, { help: "One that holds a key becomes a secret." }),
    field(optional("Variables"), env.control, { at: "/env", help: "Those that are no secrets." }),
    field("A directory that lasts", state, { help: "For a server that keeps files of its own." }),
    field("Keep subjects apart", perSubject, { help: "Each gets a process and a directory of its own." }),
    field(optional("Program"), bin, { help: ["Which of the package's programs to run, if it has several. The command line calls this ", code("--bin"), "."] }),
  ];
  const isPackage = () => /^(npm|pypi):/.test(source.value.trim());
  const follow = () => {
    id.placeholder = suggestedId(source.value.trim());
    for (const each of forPackages) each.hidden = !isPackage();
  };
  source.oninput = follow;
  follow();
  const working = Object.assign(div("body", notice("info", "Adding it. A package can take some minutes. It goes on if you leave this page.")), { hidden: true });
  const fields = [
    field("Server", source, { at: "/source", help: ["Its URL, ", code("npm:PACKAGE"), " or ", code("pypi:PACKAGE"), ". Add ", code("@1.2.0"), " to choose a package's version."] }),
    field("Id", id, { at: "/id", help: "Its tools' names start with this." }),
    field(optional("Secrets"), secrets.control, { at: "/secrets", help: "A package gets them as variables, and a remote server as headers, such as Authorization. Give none for a remote server that uses OAuth." }),
    forPackages,
    field("Open to all", always, { help: "Every session sees its tools. Otherwise a role has to grant them." }),
    field("Longest call, in seconds", timeout.control, { at: "/timeout" }),
    working,
  ];
  const add = async () => {
    if (!source.value.trim()) throw complaint("/source", "Name the server.");
    const seconds = Number(timeout.control.value);
    if (!timeout.read("/timeout") || seconds < 1 || seconds > 600) throw complaint("/timeout", "Write a whole number from 1 to 600.");
    const sandbox = isPackage() && { arguments: args.read(""), env: env.read("/env"), egress: lines(egress.value), state: state.checked, perSubject: perSubject.checked, bin: bin.value.trim() };
    const server = { id: id.value.trim() || id.placeholder, source: source.value.trim(), secrets: secrets.read("/secrets"), alwaysGranted: always.checked, timeoutS: seconds, ...sandbox };
    if (!server.id) throw complaint("/id", "Give it an id.");
    guard(whole, () => false);
    working.hidden = false;
    try {
      await rpc("AddServer", { tenant: view.tenant, server });
    } catch (error) {
      guard(whole, () => true);
      if (!whole.isConnected) toast([code(server.id), " was not added: ", /** @type {Error} */ (error).message], "bad");
      throw refusedWith(error, "CONFLICT") ? complaint("/id", error.message) : error;
    } finally {
      working.hidden = true;
    }
    toast([code(server.id), always.checked ? " is added." : " is added. Grant it to a role under Access."]);
    if (whole.isConnected) view.go(view.link(["capabilities", server.id]));
  };
  /** @type {HTMLFormElement} */
  const whole = guardControls(form(add, fields, submit("Add")));
  return [head, panel({}, div("wide", whole))];
}
