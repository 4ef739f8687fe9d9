// Having a file labelled, teaching a task more, and exporting a student.

import { get, pathOf } from "./api.js";
import { inputColumns, labelColumns, rareColumns } from "./columns.js";
import { addressOf, card, h, sayOnceDrawn, soft } from "./dom.js";
import { JobList } from "./jobs.js";
import { suggestingForm } from "./suggesting.js";
import { teachingForm } from "./teaching.js";
import { outcomesText } from "./text.js";
import { filePicker } from "./upload.js";
import { waysChooser } from "./ways.js";

const ADDED = { record: "a column for each field", text: "an answer" };

export async function files(task, signal) {
  const reloadTask = async () => Object.assign(task, await get(pathOf(task)));
  const jobs = new JobList(task, signal, { title: "Work", onStep: () => reloadTask().catch(() => {}) });

  async function started(message, reset) {
    reset();
    await sayOnceDrawn(message, Promise.all([jobs.refresh(), reloadTask()]));
    jobs.element.tabIndex = -1;
    jobs.element.focus();
  }

  const jobForm = (route, action) => (found, send, reset) => {
    const inputs = inputColumns(found, task);
    const path = `${pathOf(task)}/files/${route}`;
    const ways = waysChooser(route === "label" ? found.row_count : 0, async () =>
      inputs.query() ? (await send(path, { ...inputs.query(), dry_run: true })).ways : [],
    );
    async function start() {
      if (!inputs.query()) throw new Error("Choose the columns to read.");
      const { notices } = await send(path, { ...inputs.query(), ...ways.query() });
      await started(["Started.", ...notices].join(" "), reset);
    }
    ways.estimate();
    const choices = h("div", { onchange: ways.estimate }, inputs.elements);
    return h("form", { onsubmit: start }, choices, ways.element, h("p", {}, h("button.main", {}, action)));
  };

  function moreLessonsForm(found, send, reset) {
    const [inputs, labels] = [inputColumns(found, task), labelColumns(found, task.kind)];
    const query = () => (inputs.query() && labels.query() ? { ...inputs.query(), ...labels.query() } : null);
    async function learn(chosen) {
      const { lessons } = await send(`${pathOf(task)}/files/learn`, chosen);
      await started(`Lessons: ${outcomesText(lessons)}.`, reset);
    }
    const choices = [inputs.elements, labels.elements, rareColumns(found, labels)];
    return teachingForm({ task, send, choices, query, learn });
  }

  function unlabelledForm(found, send) {
    const inputs = inputColumns(found, task);
    async function suggest(chosen) {
      await send(`${pathOf(task)}/files/suggest`, chosen);
      location.hash = addressOf(task, "review");
    }
    return suggestingForm({ choices: inputs.elements, query: inputs.query, suggest });
  }

  await jobs.refresh();
  return [
    h("h1", {}, "Files"),
    h(
      "div.writes",
      {},
      card(
        "Label a file",
        soft(
          `You get your file back with ${ADDED[task.kind] ?? "an answer and its confidence"} beside each row.`,
        ),
        filePicker("File to label", task, jobForm("label", "Label it")),
      ),
      card(
        "Teach it more",
        filePicker("More labelled examples", task, moreLessonsForm),
        filePicker("Or rows for you to label here", task, unlabelledForm),
      ),
      ["labels", "scale", "tags"].includes(task.kind) &&
        card(
          "Export a classifier",
          soft("A small, fast student learns from the answers to your rows. You get it as one ONNX file."),
          filePicker("Rows for the student", task, jobForm("student", "Teach a student")),
        ),
    ),
    jobs.element,
  ];
}
