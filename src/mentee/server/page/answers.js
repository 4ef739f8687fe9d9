// Showing a label of any kind: a chip, a record's fields, or a text.

import { chip, h } from "./dom.js";
import { fieldText, nameOf, percent, valueText } from "./text.js";

export function labelView(task, label) {
  if (task.kind === "text") return h("span.written", {}, label);
  if (task.kind !== "record") return chip(nameOf(task, label));
  return fieldsView(Object.entries(label).map(([name, value]) => [name, { value, confidence: null }]));
}

/** `fields` are pairs of a name and what a prediction says of that field. */
export function fieldsView(fields) {
  const line = ([name, { value, confidence }]) => [
    h("dt", {}, name),
    h(
      "dd",
      {},
      value === null ? h("span.soft", {}, "none") : valueText(value),
      confidence !== null && h("span.soft", {}, ` ${percent(confidence)} sure`),
    ),
  ];
  return h("dl.fields", {}, fields.map(line));
}

/** What each field of a task's records may hold. */
export function describedFields(fields) {
  const line = (field) => [h("dt", {}, field.name), h("dd", {}, fieldText(field))];
  return h("dl.fields", {}, fields.map(line));
}

/** The input, with the places marked that a record's fields were copied from. Null if there are none. */
export function copiedView(input, fields) {
  const places = Object.entries(fields).flatMap(([name, { spans, source }]) =>
    spans.map(([start, end], position) => ({ name, start, end, source: source[position] })),
  );
  if (!places.length) return null;
  if (typeof input === "string") return h("p.text", {}, marked(input, places));
  return Object.entries(input).map(([source, text]) => {
    const own = places.filter((place) => place.source === source);
    return own.length > 0 && h("p.text", {}, `${source}: `, marked(text, own));
  });
}

/** The server counts characters, and a string here would count an emoji as two. */
function marked(text, places) {
  const characters = [...text];
  const part = (from, to) => characters.slice(from, to).join("");
  const pieces = [];
  let reached = 0;
  for (const { name, start, end } of places.sort((a, b) => a.start - b.start)) {
    if (start < reached) continue;
    pieces.push(part(reached, start), h("mark", { title: name }, part(start, end)));
    reached = end;
  }
  return [...pieces, part(reached)];
}
