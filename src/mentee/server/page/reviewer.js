// Who is labelling. The browser remembers the name, and every label is sent under it.

import { post } from "./api.js";
import { h } from "./dom.js";

/** Two people who give no name must still count as two. */
export function guestName() {
  if (!localStorage.getItem("guest"))
    localStorage.setItem("guest", `Guest ${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`);
  return localStorage.getItem("guest");
}

export const reviewer = () => localStorage.getItem("reviewer") || guestName();

/** The page has asked about any new label already. */
export const teach = (path, json, revision) =>
  post(path, { ...json, author: reviewer(), new_label: true }, revision);

export function nameField() {
  const box = h("input", {
    value: localStorage.getItem("reviewer") ?? "",
    maxLength: 200,
    autocomplete: "name",
    oninput: () => localStorage.setItem("reviewer", box.value.trim()),
    onkeydown: (event) => event.key === "Enter" && box.blur(),
  });
  const hint = "It is kept with your labels, so that others see who disagrees.";
  return h(
    `div.row.writes${box.value ? "" : ".caution"}`,
    {},
    h("label.name", {}, "Your name", box),
    !box.value && h("span.soft", {}, hint),
  );
}
