// Starting a task from a file.

import { get, pathOf } from "./api.js";
import { inputColumns, labelColumns, rareColumns } from "./columns.js";
import { addressOf, card, field, h, select, soft, tick } from "./dom.js";
import { teachingForm } from "./teaching.js";
import { filePicker } from "./upload.js";

const KINDS = [
  ["", "One label for each row"],
  ["scale", "A score, such as 1 to 5"],
  ["tags", "Any number of tags"],
  ["labels", "One label, even if it looks like a list"],
];

export const taskNameBox = (value = "") =>
  h("input", {
    value,
    required: true,
    maxLength: 100,
    pattern: "[^\\/]*[^\\/. ][^\\/]*",
    title: "Any name without a slash",
  });

export function newTask({ tasks }) {
  // These outlive a change of file, sheet or header row.
  const name = taskNameBox();
  const instruction = h("textarea", {
    rows: 2,
    maxLength: 1500,
    placeholder: "Which team should get this ticket?",
  });
  const kind = select(KINDS);
  const mask = h("input", { type: "checkbox" });

  function formFor(found, send) {
    const [inputs, labels] = [inputColumns(found, null), labelColumns(found)];
    if (found.label_columns.length > 1) kind.value ||= "tags";

    function query() {
      const [input, label] = [inputs.query(), labels.query()];
      return input && label
        ? { ...input, ...label, kind: kind.value, mask: mask.checked ? "all" : null }
        : null;
    }

    async function learn(chosen) {
      const task = name.value.trim();
      if ((await get("tasks")).tasks.includes(task))
        throw new Error("A task has that name already. Choose another.");
      await send(`${pathOf(task)}/files/learn`, { ...chosen, instruction: instruction.value });
      location.hash = addressOf(task, "overview");
    }

    const choices = [
      inputs.elements,
      labels.elements,
      rareColumns(found, labels, inputs),
      field("Kind of answer", kind),
      tick("Hide e-mail addresses, phone and card numbers", mask),
    ];
    const more = [field("Name of the task", name), field("What is the task?", instruction)];
    return teachingForm({ task: null, unusedName: unusedName(tasks), send, choices, more, query, learn });
  }

  return [
    h("h1", {}, "Start a task"),
    soft(
      "Upload a spreadsheet with an example and its right label in each row. You will see what it does before anything is stored.",
    ),
    h("div.writes", {}, card(null, filePicker("Examples", null, formFor))),
    h("p.reads", {}, "Your token may only read, so it cannot start a task."),
  ];
}

function unusedName(tasks) {
  let number = 1;
  while (tasks.includes(`new task ${number}`)) number++;
  return `new task ${number}`;
}
