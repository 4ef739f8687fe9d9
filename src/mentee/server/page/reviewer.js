// Who is labelling. The browser remembers the name, and every label is sent under it.

import { get, pathOf, post } from "./api.js";
import { h } from "./dom.js";

/** Two people who give no name must still count as two. */
export function guestName() {
  if (!localStorage.getItem("guest"))
    localStorage.setItem("guest", `Guest ${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`);
  return localStorage.getItem("guest");
}

export const reviewer = () => localStorage.getItem("reviewer") || guestName();

/** The page has asked about any new label already. The task gains it only once it is saved. */
export async function teach(task, path, json, revision) {
  const lesson = await post(path, { ...json, author: reviewer(), new_label: true }, revision);
  const isNew = (tag) => !task.labels.some(({ value }) => value === tag);
  if (["labels", "scale", "tags"].includes(task.kind) && [lesson.label].flat().some(isNew))
    task.labels.splice(0, Infinity, ...(await get(pathOf(task)).catch(() => task)).labels);
  return lesson;
}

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
