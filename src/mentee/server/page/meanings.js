// Saying what a label means, and adding a label that has no lessons yet.

import { pathOf, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { card, chip, fill, h, sayOnceDrawn, soft } from "./dom.js";
import { LabelBox } from "./labels.js";
import { nameOf } from "./text.js";

const MAX_DESCRIPTION_LENGTH = 2000;

export function meaningsCard(task, onSaved) {
  const list = h("div");
  const label = new LabelBox(
    { ...task, kind: task.kind === "tags" ? "labels" : task.kind },
    "A label, old or new",
  );
  label.input.setAttribute("aria-label", "Label to describe");
  const meaning = h("input", {
    maxLength: MAX_DESCRIPTION_LENGTH,
    placeholder: "What it means",
    "aria-label": "What it means",
  });
  let offered;
  label.input.addEventListener("input", offerMeaning);
  const form = h("form.row.writes", { onsubmit: save }, label.elements, meaning, h("button", {}, "Describe"));

  /** A label's description is put in the box to edit, unless something has been typed there. */
  function offerMeaning() {
    if (meaning.value !== (offered?.description ?? "")) return;
    offered = label.typed;
    meaning.value = offered?.description ?? "";
  }

  async function save() {
    const value = await label.read();
    if (value === null) return;
    label.show(value);
    offerMeaning();
    const known = label.typed;
    if (known && meaning.value === (known.description ?? "")) return meaning.focus();
    const isUnseen = known?.description && known !== offered;
    if (isUnseen && !(await confirmed(`Replace what ${known.name} means?`, known.description, "Replace it"))) return;
    const described = { label: value, description: meaning.value };
    const { labels, revision } = await post(`${pathOf(task)}/labels`, described, task.revision);
    task.revision = revision;
    task.labels.splice(0, Infinity, ...labels);
    const message = meaning.value.trim() ? "Saved." : `Saved: ${nameOf(task, value)} has no description.`;
    form.reset();
    offered = undefined;
    draw();
    await sayOnceDrawn(message, onSaved());
  }

  function draw() {
    const view = ({ name, description }) => h("p.item", {}, chip(name), ` ${description}`);
    fill(list, task.labels.filter((known) => known.description).map(view));
  }

  draw();
  return card(
    "What the labels mean",
    soft("The model reads these. A new label with a description can be given at once, without lessons."),
    list,
    form,
  );
}
