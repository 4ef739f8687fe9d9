// Saying what a task is.

import { call, pathOf } from "./api.js";
import { card, h, say, soft, submitOnCtrlEnter } from "./dom.js";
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
    ({ revision } = await call("PUT", `${pathOf(task)}/instruction`, { json, query }));
    say("Saved. You can undo it under History.");
  }

  let { revision } = task;
  const form = h("form.row", { onsubmit: save }, text, h("button.writes", {}, "Save the instruction"));
  return card("Instruction", soft("What the task is. The model reads it with every input."), form);
}
