// A task at a glance.

import { describedFields } from "./answers.js";
import { get, pathOf } from "./api.js";
import { bars } from "./charts.js";
import { card, fill, h, problem, soft, turns } from "./dom.js";
import { JobList } from "./jobs.js";
import { figure, liveCards } from "./live.js";
import { qualityCards } from "./quality.js";

const LABELS_SHOWN = 200;
const MILLISECONDS_BETWEEN_LOOKS = 1500;

export async function overview(task, signal) {
  const quality = h("div", {}, card("How good it is", soft("Testing it on its own lessons…")));
  const counts = h("div", {}, countCards(task));
  const live = h("div");
  const nextTurn = turns();

  async function measure() {
    const isLatest = nextTurn();
    try {
      const current = await get(pathOf(task));
      fill(counts, countCards(current));
      fill(live, await liveCards(current));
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
    live,
    quality,
    counts,
  ];
}

function countCards(task) {
  const most = Math.max(1, ...task.labels.map((label) => label.lessons));
  const labelBar = (label) => [label.name, label.lessons / most, label.lessons.toLocaleString()];
  return [
    card(
      null,
      h(
        "div.figures",
        {},
        figure(task.lessons.toLocaleString(), "lessons"),
        figure(task.to_review.toLocaleString(), "answers to review"),
      ),
    ),
    task.fields && card("Fields", describedFields(task.fields)),
    task.labels.length > 0 &&
      card("Lessons by label", bars(task.labels.slice(0, LABELS_SHOWN).map(labelBar))),
  ];
}
