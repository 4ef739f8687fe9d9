// Starting a task from a file.

import { get, pathOf } from "./api.js";
import { inputColumns, labelColumns, rareColumns } from "./columns.js";
import { addressOf, card, field, fill, h, soft, tick } from "./dom.js";
import { kindSelect, KnownAnswers } from "./kinds.js";
import { suggestingForm } from "./suggesting.js";
import { teachingForm } from "./teaching.js";
import { filePicker } from "./upload.js";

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
  const kind = kindSelect();
  const mask = h("input", { type: "checkbox" });
  const known = new KnownAnswers();

  const maskField = () => tick("Hide e-mail addresses, phone and card numbers", mask);
  const answerQuery = () => ({ kind: kind.value, mask: mask.checked ? "all" : null });
  const nameFields = () => [field("Name of the task", name), field("What is the task?", instruction)];

  async function start(send, action, query, view) {
    const task = name.value.trim();
    const isTaken = (await get("tasks")).tasks.includes(task);
    if (isTaken) throw new Error("A task has that name already. Choose another.");
    await send(`${pathOf(task)}/files/${action}`, { ...query, instruction: instruction.value });
    location.hash = addressOf(task, view);
  }

  /** `redraw` is called when the kind changes, since each kind has its own columns to choose. */
  function labelledForm(found, send, inputs, redraw) {
    const labels = labelColumns(found, kind.value);
    function redrawAsChosen() {
      const { label = [], note = found.note } = labels.query() || {};
      redraw({ ...found, label_columns: label, note });
    }
    function chooseKind(chosen) {
      kind.value = chosen;
      redrawAsChosen();
      name.focus();
    }
    kind.onchange = redrawAsChosen;
    return teachingForm({
      task: null,
      unusedName: unusedName(tasks),
      send,
      choices: [inputs.elements, labels.elements, rareColumns(found, labels, inputs), maskField()],
      more: nameFields(),
      query: () =>
        inputs.query() && labels.query() && { ...inputs.query(), ...labels.query(), ...answerQuery() },
      learn: (query) => start(send, "learn", query, "overview"),
      chooseKind,
    });
  }

  function unlabelledForm(found, send, inputs, redraw) {
    kind.onchange = () => redraw(found);
    return suggestingForm({
      choices: [
        inputs.elements,
        rareColumns(found, inputs),
        known.elementsFor(kind.value),
        maskField(),
        nameFields(),
      ],
      query: () => inputs.query() && { ...inputs.query(), ...answerQuery(), ...known.queryFor(kind.value) },
      suggest: (query) => start(send, "suggest", query, "review"),
    });
  }

  function formFor(found, send) {
    const [form, inputs] = [h("div"), inputColumns(found, null)];
    const draw = (shown) =>
      fill(form, (hasNone.checked ? unlabelledForm : labelledForm)(shown, send, inputs, draw));
    const hasNone = h("input", {
      type: "checkbox",
      checked: found.columns.length === 1,
      onchange: () => draw(found),
    });
    if (found.label_columns.length > 1) kind.value ||= "tags";
    return [tick("These rows have no labels yet", hasNone), field("Kind of answer", kind), draw(found)];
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
