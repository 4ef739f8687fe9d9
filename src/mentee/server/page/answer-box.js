// Typing the right answer, whatever the kind of task.

import { h, submitOnCtrlEnter } from "./dom.js";
import { LabelBox } from "./labels.js";
import { RecordBox } from "./record-box.js";

/**
 * Every box has `elements`, `focus()`, `show(label)`, `offer(options)` and `read()`, which resolves to the label,
 * or to null if the person thinks again. `hint` is for a box that takes a label from a list.
 */
export function answerBox(task, hint) {
  if (task.kind === "record") return new RecordBox(task);
  return task.kind === "text" ? new TextBox() : new LabelBox(task, hint);
}

/** What a correction sends: of a record, only the fields that were changed. */
export const correctionIn = (box) => (box.readChanges ? box.readChanges() : box.read());

class TextBox {
  #area = h("textarea.wide", {
    rows: 3,
    required: true,
    placeholder: "The right text",
    "aria-label": "The right text",
    onkeydown: submitOnCtrlEnter,
  });
  elements = this.#area;

  focus() {
    this.#area.focus();
  }

  show(label) {
    this.#area.value = label ?? "";
  }

  offer() {}

  async read() {
    if (!this.#area.value.trim()) throw new Error("Type the right text.");
    return this.#area.value.trim();
  }
}
