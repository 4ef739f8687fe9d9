// A task at a glance.

import { describedFields } from "./answers.js";
import { get, pathOf } from "./api.js";
import { bars } from "./charts.js";
import { card, fill, h, problem, soft, turns } from "./dom.js";
import { JobList } from "./jobs.js";
import { qualityCards } from "./quality.js";
import { counted, isGenerated, percent } from "./text.js";

const LABELS_SHOWN = 200;
const DAYS_SHOWN = 30;
const MILLISECONDS_BETWEEN_LOOKS = 1500;

export async function overview(task, signal) {
  const quality = h("div", {}, card("How good it is", soft("Testing it on its own lessons…")));
  const counts = h("div", {}, countCards(task));
  const nextTurn = turns();

  async function measure() {
    const isLatest = nextTurn();
    try {
      const current = await get(pathOf(task));
      fill(counts, countCards(current));
      const { cards, isPending } = await qualityCards(current, () => jobs.refresh());
      if (!isLatest()) return;
      fill(quality, cards);
      if (isPending) setTimeout(() => signal.aborted || measure(), MILLISECONDS_BETWEEN_LOOKS);
    } catch (error) {
      if (isLatest()) fill(quality, card("How good it is", problem(error.message)));
    }
  }

  const jobs = new JobList(task, signal, { title: "Latest work", limit: 1, onStep: measure });
  await jobs.refresh();
  measure();
  return [
    h("h1", {}, task.task),
    task.instruction && h("p.text", {}, task.instruction),
    jobs.element,
    quality,
    counts,
  ];
}

function countCards(task) {
  const total = (name) => task.days.reduce((sum, day) => sum + day[name], 0);
  const figure = (value, title) => h("div", {}, h("b", {}, value), h("span.soft", {}, title));
  const most = Math.max(1, ...task.labels.map((label) => label.lessons));
  const labelBar = (label) => [label.name, label.lessons / most, label.lessons.toLocaleString()];
  const dayBar = (day) => [day.day, day.agreed / day.reviewed, `${day.agreed} of ${day.reviewed}`];
  const reviewed = task.days.filter((day) => day.reviewed).slice(-DAYS_SHOWN);
  return [
    card(
      null,
      h(
        "div.figures",
        {},
        figure(task.lessons.toLocaleString(), "lessons"),
        figure(task.to_review.toLocaleString(), "answers to review"),
        figure(
          spending(total("cost"), task.knows_prices || !total("calls")),
          `for ${counted(total("calls"), "call")} to a model`,
        ),
      ),
    ),
    task.fields && card("Fields", describedFields(task.fields)),
    task.labels.length > 0 &&
      card("Lessons by label", bars(task.labels.slice(0, LABELS_SHOWN).map(labelBar))),
    reviewed.length > 0 &&
      card(
        "Agreement on reviewed answers",
        bars(reviewed.map(dayBar)),
        soft(
          `You agreed with ${percent(total("agreed") / total("reviewed"))}.`,
          !isGenerated(task) && " The least sure are reviewed first, so this understates the accuracy.",
        ),
      ),
  ];
}

function spending(dollars, isComplete) {
  if (dollars < 0.01 && !isComplete) return "Price unknown";
  if (dollars < 0.01) return dollars ? "Under $0.01" : "No charge";
  return `${isComplete ? "" : "At least "}$${dollars.toFixed(2)}`;
}
