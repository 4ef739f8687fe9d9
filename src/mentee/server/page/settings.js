// Renaming and deleting a task.

import { call, pathOf } from "./api.js";
import { confirmed } from "./dialog.js";
import { addressOf, button, card, h, sayOnceDrawn, soft } from "./dom.js";
import { taskNameBox } from "./new-task.js";
import { counted } from "./text.js";

export function settings(task, signal, showInstead) {
  const name = taskNameBox(task.task);
  name.setAttribute("aria-label", "Name of the task");

  async function rename() {
    const renamed = await call("PATCH", pathOf(task), { json: { name: name.value.trim() } });
    await sayOnceDrawn("Renamed.", showInstead(addressOf(renamed, "settings")));
  }

  async function remove() {
    const details = `Its ${counted(task.lessons, "lesson")}, rules, history, snapshots and labelled files go for good. This cannot be undone.`;
    if (!(await confirmed(`Delete the task “${task.task}”?`, details, "Delete it for good"))) return;
    await call("DELETE", pathOf(task));
    await sayOnceDrawn("Deleted.", showInstead("#"));
  }

  return [
    h("h1", {}, "Settings"),
    h(
      "div.writes",
      {},
      card(
        "Rename the task",
        soft("Links and applications that use the old name will stop working."),
        h("form.row", { onsubmit: rename }, name, h("button", {}, "Rename")),
      ),
      card(
        "Delete the task",
        soft("All that it has learned is erased."),
        button("Delete this task", remove, ".danger"),
      ),
    ),
    h("p.reads", {}, "Your token may only read, so it cannot rename or delete a task."),
  ];
}
