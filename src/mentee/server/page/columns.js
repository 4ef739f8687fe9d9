// Saying what each column of a file holds. Each chooser has `elements`, and a `query()` for the server.

import { caution, field, h, select, tick } from "./dom.js";
import { keyOf } from "./text.js";

/** What the model reads. Its `query()` is null until enough is chosen. */
export function inputColumns(found, task) {
  const fields = task?.input_columns ?? [];
  const inputs = fields.length ? columnForEachField(found, fields) : anyColumns(found);
  const takesOptions = !task || task.kind === "options";
  const options = ticks(
    "Columns with each question's own options",
    found.columns,
    takesOptions ? found.options : [],
  );
  return {
    elements: [inputs.elements, task && takesOptions && options.element],
    rareElements: !task && options.element,
    query() {
      const chosen = inputs.query();
      return chosen && { ...chosen, options: options.chosen(), named_only: true };
    },
  };
}

/** The right answers, and the reasons for them. */
export function labelColumns(found, kind) {
  if (kind === "record") return fieldColumns(found);
  const [first, ...others] = found.label_columns;
  const label = columnSelect(found, first);
  const more = ticks(
    "More columns with labels: further tags, or other people's answers",
    found.columns,
    others,
  );
  const note = columnSelect(found, found.note, "None");
  const noun = kind === "text" ? "text" : "label";
  const chosen = () => [...new Set([label.value, ...(kind === "text" ? [] : more.chosen())])].filter(Boolean);
  return {
    elements: field(`Column with the right ${noun}`, label),
    rareElements: [kind !== "text" && more.element, field(`Column with the reason for each ${noun}`, note)],
    query: () => label.value && { label: chosen(), note: note.value },
  };
}

/** The columns that hold a record's fields, and the reasons for them. */
function fieldColumns(found) {
  const fields = ticks("Columns with the fields to fill in", found.columns, found.label_columns);
  const note = columnSelect(found, found.note, "None");
  return {
    elements: fields.element,
    rareElements: field("Column with the reason for each record", note),
    query: () => fields.chosen().length > 0 && { label: fields.chosen(), note: note.value },
  };
}

/** Folds away the choices that few files need, unless this one seems to. */
export function rareColumns(found, ...choosers) {
  const open = Boolean(found.note || found.options.length || found.label_columns.length > 1);
  return h(
    "details",
    { open },
    h("summary", {}, "Other columns"),
    choosers.map((chooser) => chooser.rareElements),
  );
}

function anyColumns(found) {
  const boxes = ticks("Columns to read", found.columns, found.input);
  return { elements: boxes.element, query: () => (boxes.chosen().length ? { input: boxes.chosen() } : null) };
}

/** Among several fields, only a column of the same name is chosen unasked. A guess could swap two of them. */
function columnForEachField(found, fields) {
  const nameKey = (name) => keyOf(name.replace(/[-_]/g, " "));
  const namesakes = fields.map((name) => found.columns.find((column) => nameKey(column) === nameKey(name)));
  if (fields.length === 1) {
    const only = columnSelect(found, namesakes[0] ?? found.input[0]);
    return {
      elements: [
        !namesakes[0] && caution(`The task reads “${fields[0]}”, and this file has no such column. Check which one to read.`),
        field("Column to read", only),
      ],
      query: () => (only.value ? { input: only.value } : null),
    };
  }
  const selects = namesakes.map((column) => columnSelect(found, column));
  return {
    elements: [
      namesakes.includes(undefined) &&
        caution(
          `The task reads ${fields.join(" and ")}, but this file has other names. Say which column holds each.`,
        ),
      h(
        "div.pair",
        {},
        fields.map((name, position) => field(`Column for ${name}`, selects[position])),
      ),
    ],
    query() {
      const input = selects.map((one) => one.value);
      return input.includes("") ? null : { input, field: fields };
    },
  };
}

function columnSelect(found, chosen, none = "Choose…") {
  return select([["", none], ...found.columns.map((name) => [name, name])], { value: chosen ?? "" });
}

function ticks(title, columns, chosen) {
  const boxes = columns.map((value) =>
    h("input", { type: "checkbox", value, checked: chosen.includes(value) }),
  );
  return {
    element: h(
      "fieldset",
      {},
      h("legend", {}, title),
      boxes.map((box) => tick(box.value, box)),
    ),
    chosen: () => boxes.filter((box) => box.checked).map((box) => box.value),
  };
}
