// Starting a task from a file.

import { get, pathOf } from "./api.js";
import { inputColumns, labelColumns, rareColumns } from "./columns.js";
import { addressOf, card, field, fill, h, select, soft, tick } from "./dom.js";
import { suggestingForm } from "./suggesting.js";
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

  const known = h("textarea", { rows: 3, placeholder: "You can also make them up as you go" });

  const answerFields = () => [
    field("Kind of answer", kind),
    tick("Hide e-mail addresses, phone and card numbers", mask),
  ];
  const answerQuery = () => ({ kind: kind.value, mask: mask.checked ? "all" : null });
  const nameFields = () => [field("Name of the task", name), field("What is the task?", instruction)];

  async function start(send, action, query, view) {
    const task = name.value.trim();
    const isTaken = (await get("tasks")).tasks.includes(task);
    if (isTaken) throw new Error("A task has that name already. Choose another.");
    await send(`${pathOf(task)}/files/${action}`, { ...query, instruction: instruction.value });
    location.hash = addressOf(task, view);
  }

  function labelledForm(found, send) {
    const [inputs, labels] = [inputColumns(found, null), labelColumns(found)];
    if (found.label_columns.length > 1) kind.value ||= "tags";
    return teachingForm({
      task: null,
      unusedName: unusedName(tasks),
      send,
      choices: [inputs.elements, labels.elements, rareColumns(found, labels, inputs), answerFields()],
      more: nameFields(),
      query: () =>
        inputs.query() && labels.query() && { ...inputs.query(), ...labels.query(), ...answerQuery() },
      learn: (query) => start(send, "learn", query, "overview"),
    });
  }

  function unlabelledForm(found, send) {
    const inputs = inputColumns(found, null);
    const labels = () => known.value.split("\n").map((line) => line.trim());
    return suggestingForm({
      choices: [
        inputs.elements,
        rareColumns(found, inputs),
        answerFields(),
        field("Labels, one on each line", known),
        nameFields(),
      ],
      query: () => inputs.query() && { ...inputs.query(), ...answerQuery(), labels: labels() },
      suggest: (query) => start(send, "suggest", query, "review"),
    });
  }

  function formFor(found, send) {
    const form = h("div");
    const draw = () => fill(form, (hasNone.checked ? unlabelledForm : labelledForm)(found, send));
    const hasNone = h("input", { type: "checkbox", checked: found.columns.length === 1, onchange: draw });
    return [tick("These rows have no labels yet", hasNone), draw()];
  }

  return [
    h("h1", {}, "Start a task"),
    soft(
      "Upload a spreadsheet with an example in each row, and its right label if you have that. Nothing is stored until you say so.",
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
