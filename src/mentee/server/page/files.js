// Uploading: to start a task, to teach it more, and to have a file labelled.

import { call, get, pathOf, send } from "./api.js";
import { button, card, field, fill, h, say, tick } from "./dom.js";

const LARGEST_FILE = 50e6;
const TITLES = { learn: "Learning", distil: "Drawing rules", label: "Labelling" };
const STATES = { queued: "waiting", running: "under way", done: "done", partial: "partly done", failed: "failed" };

export function newTask(open) {
  const name = h("input", { required: true, maxLength: 100, pattern: "[^\\/]*[^\\/.][^\\/]*", title: "Any name without a slash" });
  const instruction = h("textarea", { rows: 2, maxLength: 1500, placeholder: "Which team should get this ticket?" });
  const kinds = { "": "One label for each row", scale: "A score, such as 1 to 5", tags: "Any number of tags", labels: "One label, even if it looks like a list" };
  const kind = h("select", {}, Object.entries(kinds).map(([value, text]) => h("option", { value }, text)));
  const mask = h("input", { type: "checkbox" });
  async function start(file, query) {
    const task = name.value.trim();
    if ((await get("tasks")).tasks.includes(task)) throw new Error("A task has that name already. Choose another.");
    await learn(task, file, { ...query, instruction: instruction.value, kind: kind.value, mask: mask.checked ? ["all"] : [] });
    open(task);
  }
  const more = [field("Name of the task", name), field("What is the task?", instruction), field("Kind of answer", kind), tick("Hide e-mail addresses, phone and card numbers", mask)];
  return [
    h("h1", {}, "Start a task"),
    h("p.soft", {}, "Upload a spreadsheet with an example and its right label in each row."),
    card(null, upload("Labelled examples", "Learn", { hasLabels: true, more, submit: start })),
  ];
}

export async function files(task, signal) {
  const list = h("div");
  let shown = "";
  async function refresh() {
    const { jobs } = await get(`${pathOf(task)}/jobs`);
    if (shown === (shown = JSON.stringify(jobs))) return;
    fill(list, jobs.length > 0 && card("Work", jobs.map((job) => jobView(job, refresh))));
  }
  async function label(file, query) {
    say(["Started.", ...(await call("POST", `${pathOf(task)}/files/label`, { file, query })).notices].join(" "));
    await refresh();
  }
  const timer = setInterval(() => refresh().catch(() => {}), 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
  await refresh();
  return [
    h("h1", {}, "Files"),
    list,
    h("div.writes", {},
      card("Label a file", upload("File to label", "Label it", { task, submit: label })),
      card("Teach it more", upload("More labelled examples", "Learn", { task, hasLabels: true, submit: (...given) => learn(task, ...given).then(refresh) })),
    ),
  ];
}

async function learn(task, file, query) {
  const { lessons, notices } = await call("POST", `${pathOf(task)}/files/learn`, { file, query });
  say([`${lessons.added} new lessons are stored.`, ...notices].join(" "));
}

function upload(title, verb, { task, hasLabels, more, submit }) {
  const picker = h("input", { type: "file", required: true, onchange: inspect });
  const sheet = h("input", { onchange: inspect });
  const sheetField = Object.assign(field("Sheet", sheet), { hidden: true });
  const details = h("div");
  let chosen = () => ({});

  async function inspect() {
    fill(details);
    const [file] = picker.files;
    if (!file) return;
    if (file.size > LARGEST_FILE) throw new Error("That file is over 50 MB. Split it, or use the command line.");
    sheetField.hidden = !/\.xls[xm]$/i.test(file.name);
    const query = { name: file.name, sheet: sheetField.hidden ? "" : sheet.value };
    const { columns, rows, ...guess } = await call("POST", "files/inspect", { file, query });
    const usual = task?.input_columns.filter((name) => columns.includes(name)) ?? [];
    const boxes = columns.map((value) => h("input", { type: "checkbox", value, checked: (usual.length ? usual : guess.input).includes(value) }));
    const label = h("select", { required: true }, ["", ...columns].map((value) => h("option", { value, selected: value === guess.label }, value)));
    chosen = () => ({ ...query, input: boxes.filter((box) => box.checked).map((box) => box.value), label: hasLabels && label.value });
    fill(details,
      h("div.scroll", {}, h("table", {}, h("tr", {}, columns.map((name) => h("th", {}, name))), rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))))),
      h("fieldset", {}, h("legend", {}, "Columns to read"), boxes.map((box) => tick(box.value, box))),
      hasLabels && field("Column with the right label", label),
      more,
      h("p", {}, h("button.main", {}, verb)),
    );
  }

  async function finish(event) {
    await submit(picker.files[0], chosen());
    event.target.reset();
    fill(details);
  }

  return h("form", { onsubmit: finish }, field(title, picker), sheetField, details);
}

function jobView(job, refresh) {
  const isOver = !["queued", "running"].includes(job.state);
  const { step, done, total } = job.progress ?? {};
  async function download() {
    const response = await send("GET", `jobs/${job.id}/file`);
    const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
  return h("div.item", {},
    h("p", {}, h("b", {}, TITLES[job.kind], job.file && ` ${job.file}`), `: ${STATES[job.state]}`),
    !isOver && [h("progress", { value: total ? done / total : 0, "aria-label": "Progress" }), step && h("p.soft", {}, `${step}: ${done} of ${total}`)],
    job.message && h(job.state === "done" ? "p.soft" : "p.bad", {}, job.message),
    h("div.row", {},
      job.kind === "label" && ["done", "partial"].includes(job.state) && button("Download", download, ".main"),
      button(isOver ? "Remove" : "Stop", () => call("DELETE", `jobs/${job.id}`).then(refresh), ".writes"),
    ),
  );
}
