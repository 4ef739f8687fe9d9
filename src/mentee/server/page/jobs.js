// A task's background work, with its progress.

import { call, pathOf, post, send } from "./api.js";
import { choose, confirmed } from "./dialog.js";
import { button, card, fill, h, problem, row, soft } from "./dom.js";
import { undoChange } from "./history.js";
import { outcomesText, percent } from "./text.js";

const MILLISECONDS_BETWEEN_LOOKS = 1000;
const MILLISECONDS_FOR_A_REPLY = 20000;
const TITLES = {
  learn: "Learning",
  distil: "Drawing rules",
  label: "Labelling",
  suggest: "Choosing rows from",
  student: "Teaching a student on",
  test: "Testing",
};
const RESULTS = {
  label: ["labelled file", "label your file"],
  student: ["student's file", "teach a student"],
  test: ["test's result", "test the task"],
};
const STATES = {
  queued: "waiting",
  running: "under way",
  done: "done",
  partial: "partly done",
  failed: "failed",
  stopped: "stopped",
};
const STEPS = {
  Embedding: "Reading the rows",
  Critiquing: "Working out why each label is right",
  Distilling: "Drawing rules",
  Testing: "Answering the hidden lessons",
};

const isActive = (job) => ["queued", "running"].includes(job.state);

export class JobList {
  #task;
  #options;
  #views = new Map();
  #items = h("div");
  #asked = 0;
  #answered = 0;

  /** With a `kind`, it lists only those jobs. `onStep` is called when one begins a step, ends or is taken back. */
  constructor(task, signal, { title, kind, limit = Infinity, onStep = () => {} }) {
    this.#task = task;
    this.#options = { kind, limit, onStep };
    this.element = Object.assign(card(title, this.#items), { hidden: true });
    this.#watch(signal);
  }

  /** Resolves when the list is at least as new as this call. */
  async refresh() {
    const turn = ++this.#asked;
    const signal = AbortSignal.timeout(MILLISECONDS_FOR_A_REPLY);
    try {
      const { jobs } = await call("GET", `${pathOf(this.#task)}/jobs`, { signal });
      const { kind, limit } = this.#options;
      if (turn < this.#answered) return;
      this.#answered = turn;
      this.#show(jobs.filter((job) => !kind || job.kind === kind).slice(0, limit));
    } catch (error) {
      if (turn === this.#asked) this.#views.forEach((view) => view.showOutage(error));
    }
  }

  async #watch(signal) {
    while (true) {
      await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_LOOKS));
      if (signal.aborted) return;
      await this.refresh();
    }
  }

  /** Elements stay in place while their job moves on, so that a button keeps the focus. */
  #show(jobs) {
    const known = this.#views;
    this.#views = new Map(
      jobs.map((job) => [job.id, known.get(job.id) ?? new JobView(this.#task, () => this.refresh())]),
    );
    const haveMovedOn = jobs.map((job) => this.#views.get(job.id).show(job));
    if (String([...known.keys()]) !== String([...this.#views.keys()])) {
      fill(
        this.#items,
        [...this.#views.values()].map((view) => view.element),
      );
    }
    this.element.hidden = !jobs.length;
    if (haveMovedOn.includes(true)) this.#options.onStep();
  }
}

class JobView {
  #task;
  #refresh;
  #job = null;
  #status = h("div");
  #buttons = row();

  constructor(task, refresh) {
    this.#task = task;
    this.#refresh = refresh;
    this.element = h("div.item.job", {}, this.#status, this.#buttons);
  }

  /** Returns whether the job has just begun a step, ended or been taken back. */
  show(job) {
    const before = this.#job;
    const stage = (one) => `${isActive(one) || one.state} ${one.is_undone} ${one.has_result} ${one.can_retry}`;
    const hasMovedOn = !before || stage(before) !== stage(job);
    this.#job = job;
    this.#showStatus(job.is_undone ? "taken back" : STATES[job.state], !job.is_undone && details(job));
    if (hasMovedOn) fill(this.#buttons, this.#actions(job));
    return Boolean(before) && (hasMovedOn || before.progress?.step !== job.progress?.step);
  }

  showOutage(error) {
    if (!isActive(this.#job)) return;
    const reason = error.status
      ? error.message
      : "The server has stopped answering. The work goes on when it is back.";
    this.#showStatus("interrupted", problem(reason));
  }

  #showStatus(state, ...more) {
    const { kind, upload } = this.#job;
    const shown = h(
      "div",
      {},
      h("p", {}, h("b", {}, TITLES[kind], upload && ` ${upload}`), `: ${state}`),
      more,
    );
    if (!shown.isEqualNode(this.#status.firstChild)) fill(this.#status, shown); // Or text could not be selected.
  }

  #actions(job) {
    const action = (text, act) => button(text, () => act().finally(this.#refresh), ".writes");
    if (isActive(job)) return action("Stop", () => this.#stop(job));
    return [
      job.has_result && button("Download", () => download(job), ".main"),
      job.can_retry &&
        !job.is_undone &&
        action(job.state === "done" ? "Choose more rows" : "Retry", () => post(`jobs/${job.id}/retry`)),
      job.change && !job.is_undone && action("Undo", () => this.#undo(job)),
      action("Remove", () => remove(job)),
    ];
  }

  async #stop(job) {
    const stored = `Its lessons are stored already: ${outcomesText(job.lessons ?? {})}.`;
    const choices = [
      ["undo", "Stop, and take them back"],
      ["keep", "Stop, and keep them"],
    ];
    const choice = job.change ? await choose("Stop learning?", stored, choices) : "keep";
    if (choice) await post(`jobs/${job.id}/stop`);
    if (choice === "undo") await undoChange(this.#task, job.change, this.#refresh);
  }

  async #undo(job) {
    const details = `The lessons go back to what they were before it (${outcomesText(job.lessons)}).`;
    if (await confirmed("Undo this upload?", details, "Undo it"))
      await undoChange(this.#task, job.change, this.#refresh);
  }
}

function details(job) {
  const { step, done, total } = job.progress ?? {};
  const isBytes = /^(Downloading|Converting)/.test(step);
  const amount =
    total && (isBytes ? percent(done / total) : `${done.toLocaleString()} of ${total.toLocaleString()}`);
  const hasTrouble = ["partial", "failed"].includes(job.state);
  return [
    job.lessons && soft(`Lessons: ${outcomesText(job.lessons) || "none"}.`),
    isActive(job) && h("progress", { value: total ? done / total : 0, "aria-label": "Progress" }),
    job.state === "running" &&
      soft(step ? `${STEPS[step] ?? step}: ${amount}` : "Getting ready for the next step…"),
    job.message && (hasTrouble ? problem(job.message) : job.kind !== "learn" && soft(job.message)),
    job.notices.map((notice) => soft(notice)),
  ];
}

async function download(job) {
  const response = await send("GET", `jobs/${job.id}/file`);
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** What goes with a job, as a question and its details. */
function lossOf(job) {
  const [result, work] = RESULTS[job.kind] ?? [];
  if (job.has_result || (job.kind === "test" && job.state === "done"))
    return [`Remove the ${result}?`, `It is deleted from the server. To have it again, you would have to ${work} again.`];
  if (job.change && !job.is_undone)
    return ["Remove this upload from the list?", "Its lessons stay. Its Undo button goes, but you can still undo it under History."];
  if (job.can_retry && job.upload)
    return ["Remove the uploaded rows?", "They are deleted from the server. To go on with them, you would have to upload them again."];
  return null;
}

async function remove(job) {
  const loss = lossOf(job);
  if (loss && !(await confirmed(...loss, "Remove it"))) return;
  await call("DELETE", `jobs/${job.id}`);
}
