// Saying what a task is.

import { call, get, pathOf } from "./api.js";
import { card, caution, fill, h, say, soft, submitOnCtrlEnter } from "./dom.js";
import { reviewer } from "./reviewer.js";

export function instructionCard(task) {
  const text = h("textarea.wide", {
    value: task.instruction ?? "",
    rows: 2,
    "aria-label": "Instruction",
    onkeydown: submitOnCtrlEnter,
  });

  async function save() {
    const [json, query] = [{ text: text.value, author: reviewer() }, { revision }];
    fill(conflict);
    try {
      ({ revision } = await call("PUT", `${pathOf(task)}/instruction`, { json, query }));
    } catch (error) {
      if (error.status !== 409) throw error;
      const now = await get(pathOf(task));
      revision = now.revision;
      const theirs = `Someone has changed it to “${now.instruction ?? ""}”`;
      return fill(conflict, caution(`${theirs}, so save again to replace that.`));
    }
    say("Saved. You can undo it under History.");
  }

  let { revision } = task;
  const conflict = h("div", { "aria-live": "polite" });
  const form = h("form.row", { onsubmit: save }, text, h("button.writes", {}, "Save the instruction"));
  return card("Instruction", soft("What the task is. The model reads it with every input."), form, conflict);
}
