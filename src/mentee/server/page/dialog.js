// Asks a question before something that is hard to take back.

import { button, h, row } from "./dom.js";

/** `choices` are pairs of a value and its text. Resolves to the chosen value, or to null if cancelled. */
export function choose(question, details, choices, { focusFirst = false } = {}) {
  return new Promise((resolve) => {
    function answer(value) {
      dialog.close();
      dialog.remove();
      resolve(value);
    }
    const buttons = choices.map(([value, text], position) =>
      button(text, () => answer(value), position ? "" : ".main"),
    );
    const cancel = button("Cancel", () => answer(null));
    const dialog = h(
      "dialog",
      { "aria-label": question, oncancel: () => answer(null), onclose: () => answer(null) },
      h("h2", {}, question),
      h("p", {}, details),
      row(buttons, cancel),
    );
    document.body.append(dialog);
    dialog.showModal();
    (focusFirst ? buttons[0] : cancel).focus();
  });
}

export const confirmed = (question, details, verb) => choose(question, details, [[true, verb]]);
