// Who gets which tool: the grid, and the roles, subjects and keys behind it.
import { header, tabs } from "../ui.js";
import { grid } from "./grid.js";
import { keys } from "./keys.js";
import { roles } from "./roles.js";
import { subjects } from "./subjects.js";

/** @param {View} view */
export async function access(view) {
  const part = new Map([["roles", roles], ["subjects", subjects], ["keys", keys]]).get(view.path[0]) ?? grid;
  return [
    header("Access", "Who gets which tool, and why."),
    tabs(view, "access", [["", "Tools by role"], ["roles", "Roles"], ["subjects", "Subjects"], ["keys", "Keys"]]),
    await part(view),
  ];
}
