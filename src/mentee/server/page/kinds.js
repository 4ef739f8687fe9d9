// The kinds of answer that a new task can have.

import { field, h, select } from "./dom.js";

const KINDS = [
  ["", "One label for each row"],
  ["scale", "A score, such as 1 to 5"],
  ["tags", "Any number of tags"],
  ["record", "A record: several fields, such as team and town"],
  ["text", "Free text, such as a rewrite"],
  ["labels", "One label, however odd the labels look"],
];

export const kindSelect = () => select(KINDS);

/** The labels or the fields of a task that starts without any lessons. */
export class KnownAnswers {
  #labels = h("textarea", { rows: 3, placeholder: "You can also make them up as you go" });
  #fields = h("textarea", { rows: 3, required: true, placeholder: "team: billing, shipping\ntown" });

  elementsFor(kind) {
    if (kind === "text") return null;
    if (kind !== "record") return field("Labels, one on each line", this.#labels);
    return field("Fields, one on each line, with any fixed values after a colon", this.#fields);
  }

  queryFor(kind) {
    if (kind === "text") return {};
    if (kind !== "record") return { labels: partsOf(this.#labels.value, "\n") };
    const properties = Object.fromEntries(partsOf(this.#fields.value, "\n").map(propertyOf));
    return { schema: JSON.stringify({ type: "object", properties }) };
  }
}

const partsOf = (text, separator) =>
  text
    .split(separator)
    .map((part) => part.trim())
    .filter(Boolean);

function propertyOf(line) {
  const [name, ...rest] = line.split(":");
  const choices = partsOf(rest.join(":"), ",");
  return [name.trim(), choices.length ? { enum: choices } : { type: "string" }];
}
