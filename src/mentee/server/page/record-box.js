// Typing a record, with a box for each field. A value outside a field's closed set is questioned.

import { confirmed } from "./dialog.js";
import { field, h, select } from "./dom.js";
import { questionedValue, suggestionList } from "./labels.js";
import { keyOf, valueText } from "./text.js";

const BOOLEANS = [
  ["", "none"],
  ["yes", "yes"],
  ["no", "no"],
];

export class RecordBox {
  #boxes;

  constructor(task) {
    this.#boxes = (task.fields ?? []).map((described) => new FieldBox(described, Boolean(task.schema)));
    this.elements = h(
      "div.pair.wide",
      {},
      this.#boxes.map((box) => box.elements),
    );
  }

  focus() {
    this.#boxes[0]?.control.focus();
  }

  show(record) {
    const values = new Map(Object.entries(record ?? {}));
    this.#boxes.forEach((box) => box.show(values.get(box.name) ?? null));
  }

  offer() {}

  /** Every field is named, so that one which was emptied is removed. */
  async read() {
    const entries = [];
    for (const box of this.#boxes) {
      const value = await box.read();
      if (value === undefined) return null;
      entries.push([box.name, value]);
    }
    const isBlank = entries.every(([, value]) => value === null || value.length === 0);
    const details = "It would teach the task that this input has none of these fields.";
    if (isBlank && !(await confirmed("Save an empty record?", details, "Save it empty"))) return null;
    return Object.fromEntries(entries);
  }

  /** Only the fields that the person has changed, so that the others stay as the server has them. */
  async readChanges() {
    const record = await this.read();
    const changed = this.#boxes.filter((box) => box.isChanged);
    return record && Object.fromEntries(changed.map(({ name }) => [name, record[name]]));
  }
}

class FieldBox {
  #field;
  #isDeclared;
  #shown = { value: null, text: "" };

  constructor(described, isDeclared) {
    this.#field = described;
    this.#isDeclared = isDeclared;
    this.name = described.name;
    const list = suggestionList(described.choices.map(valueText));
    this.control = controlFor(described.type, list);
    this.elements = field(described.name, this.control);
    this.elements.append(list);
  }

  show(value) {
    this.control.value = value === null ? "" : valueText(value);
    this.#shown = { value, text: this.control.value };
  }

  get isChanged() {
    return this.control.value !== this.#shown.text;
  }

  /** Resolves to null for an empty box, and to undefined if the person thinks again. */
  async read() {
    if (!this.control.reportValidity()) return undefined;
    // A box cannot hold every value exactly, such as a text of two lines.
    if (!this.isChanged) return this.#shown.value;
    const text = this.control.value.trim();
    if (!text) return null;
    if (this.#field.type === "boolean") return text === "yes";
    if (this.#field.type !== "list") return this.#checked(text);
    const items = [];
    for (const item of text.split("|").filter((part) => part.trim())) {
      items.push(await this.#checked(item.trim()));
      if (items.includes(undefined)) return undefined;
    }
    return items;
  }

  async #checked(text) {
    const { name, type, choices } = this.#field;
    const typed = type === "number" ? Number(text) : text;
    const known = choices.find((choice) => keyOf(choice) === keyOf(typed));
    if (!choices.length || known !== undefined) return known ?? typed;
    if (this.#isDeclared) throw new Error(`“${name}” can only be one of: ${choices.join(", ")}.`);
    const value = await questionedValue(name, choices, typed);
    if (value === typed) choices.push(value);
    return value ?? undefined;
  }
}

function controlFor(type, list) {
  if (type === "boolean") return select(BOOLEANS);
  if (type === "date") return h("input", { type });
  const properties = { number: { type, step: "any" }, list: { placeholder: "With | between them" } }[type];
  return h("input", { list: list.id, autocomplete: "off", ...properties });
}
