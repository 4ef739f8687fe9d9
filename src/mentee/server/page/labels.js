// Typing a label. One that the task does not have is questioned before it is saved.

import { choose } from "./dialog.js";
import { fill, h } from "./dom.js";
import { keyOf, listed, nameOf } from "./text.js";

const NO_TAGS = "(none)";

let lists = 0;

const optionsOf = (texts) => texts.map((value) => h("option", { value }));
export const suggestionList = (texts) => h("datalist", { id: `suggestions-${++lists}` }, optionsOf(texts));

export class LabelBox {
  #task;
  #options = null;
  #list = suggestionList([]);

  constructor(task, placeholder) {
    this.#task = task;
    const hint = task.kind === "tags" ? "Tags, with | between them" : "The right label";
    this.input = h("input", {
      list: this.#list.id,
      required: task.kind !== "tags",
      onfocus: () => this.offer(this.#options),
      autocomplete: "off",
      placeholder: placeholder ?? hint,
      "aria-label": hint,
    });
    this.elements = [this.input, this.#list];
    this.offer(null);
  }

  focus() {
    this.input.focus();
    this.input.select();
  }

  get isEdited() {
    return this.input.value.trim() !== "";
  }

  /** The task's label that is typed, if it has it. */
  get typed() {
    return this.#find(this.input.value.trim());
  }

  show(label) {
    this.input.value = label === null ? "" : nameOf(this.#task, label);
  }

  /** Suggests a question's own options, or else the task's labels. */
  offer(options) {
    this.#options = options;
    fill(this.#list, optionsOf(this.#known().map(({ name }) => name)));
  }

  /** Resolves to the label that was typed, together with any `ticked` tags, or to null if the person thinks again. */
  async read(ticked = []) {
    const text = this.input.value.trim();
    if (this.#task.kind !== "tags") return text ? this.#checked(text) : null;
    if (keyOf(text) === NO_TAGS && !this.#find(text)) return [];
    const parts = (separator) => text.split(separator).map((part) => part.trim()).filter(Boolean);
    // A comma may be part of a tag, so it parts only tags that the task has.
    const isListed = parts(/[|;,]/).every((part) => this.#find(part));
    const tags = new Set(ticked);
    for (const part of this.#find(text) ? [text] : parts(isListed ? /[|;,]/ : "|")) {
      const tag = await this.#checked(part);
      if (tag === null) return null;
      tags.add(tag);
    }
    return [...tags];
  }

  #known() {
    return this.#options?.map((value) => ({ value, name: value })) ?? this.#task.labels;
  }

  #find(text) {
    const spellings = (label) => [label.value, label.name, ...(label.former_values ?? [])].map(keyOf);
    const isSameScore = ({ value }) => this.#task.kind === "scale" && text && Number(value) === Number(text);
    return this.#known().find((label) => spellings(label).includes(keyOf(text))) ?? this.#known().find(isSameScore);
  }

  async #checked(text) {
    const known = this.#find(text);
    if (known) return known.value;
    if (this.#options) throw new Error(`“${text}” is none of the options. Choose one of them.`);
    return this.#task.labels.length ? questioned(this.#task, text) : text;
  }
}

function questioned(task, text) {
  const names = task.labels.map((label) => label.name);
  if (task.kind === "scale") {
    const range = `Its scores run from ${names[0]} to ${names.at(-1)}.`;
    if (!/\d/.test(text)) throw new Error(`“${text}” is not on this scale. ${range}`);
    return choose(`${text} is not on this scale`, range, [[text, `Add ${text} to the scale`]]);
  }
  const noun = task.kind === "tags" ? "tag" : "label";
  return askIfNew(`This task has no ${noun} “${text}”`, noun, task.labels, text);
}

/** For a field of a record that has a closed set of values. */
export function questionedValue(fieldName, values, typed) {
  const known = values.map((value) => ({ value, name: String(value) }));
  return askIfNew(`No lesson has “${typed}” as its ${fieldName}`, "value", known, typed);
}

function askIfNew(question, noun, known, typed) {
  const meant = likeliestMeant(known, typed);
  const choices = [[typed, `Add “${typed}” as a new ${noun}`]];
  if (meant) choices.unshift([meant.value, `Use “${meant.name}”`]);
  const details = meant
    ? `Did you mean “${meant.name}”?`
    : `It has ${listed(known.map(({ name }) => name))}.`;
  return choose(question, details, choices, { focusFirst: Boolean(meant) });
}

/** The label that is a slip or two of the fingers away, or that the text is the start of. */
function likeliestMeant(labels, text) {
  const typed = keyOf(text);
  const distance = (label) => editDistance(typed, keyOf(label.name));
  const isNear = (label) =>
    distance(label) <= Math.min(2, typed.length / 2) || keyOf(label.name).startsWith(typed);
  return labels.filter(isNear).sort((a, b) => distance(a) - distance(b))[0];
}

function editDistance(first, second) {
  let above = Array.from({ length: second.length + 1 }, (_, j) => j);
  for (let i = 0; i < first.length; i++) {
    const costs = [i + 1];
    for (let j = 0; j < second.length; j++) {
      const replacing = above[j] + (first[i] === second[j] ? 0 : 1);
      costs.push(Math.min(replacing, above[j + 1] + 1, costs[j] + 1));
    }
    above = costs;
  }
  return above.at(-1);
}
