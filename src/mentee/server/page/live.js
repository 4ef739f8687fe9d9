// How a task is doing on the inputs that it is served.

import { get, pathOf } from "./api.js";
import { bars, rangeChart } from "./charts.js";
import { card, caution, h, link, soft } from "./dom.js";
import { counted, inputText, nameOf, percent, shortened } from "./text.js";

const LABELS_SHOWN = 8;
const TOPICS_SHOWN = 5;
// One in twenty is unfamiliar even where nothing has changed.
const MANY_UNFAMILIAR = 0.1;

export const figure = (value, title) => h("div", {}, h("b", {}, value), h("span.soft", {}, title));

export async function liveCards(task) {
  const report = await get(`${pathOf(task)}/report`);
  const { volume, before, cost } = report;
  const was = (name, show = percent) => (before ? ` (${show(before[name])} the week before)` : "");
  const figures = h(
    "div.figures",
    {},
    figure(volume.toLocaleString(), `inputs served${was("volume", (count) => count.toLocaleString())}`),
    volume > 0 && figure(percent(report.unfamiliar), `unfamiliar${was("unfamiliar")}`),
    report.abstained > 0 && figure(percent(report.abstained), `abstained on${was("abstained")}`),
    report.failed > 0 && figure(percent(report.failed), `failed${was("failed")}`),
    report.disputes > 0 && figure(report.disputes.toLocaleString(), "in dispute"),
    figure(spending(cost), `for ${counted(cost.calls, "call")} to a model`),
  );
  return [
    card("The last 7 days", h("div", { id: "live" }, volume > 0 && accuracyView(task, report)), figures),
    topicsCard(report),
    labelsCard(task, report),
    daysCard(report),
  ];
}

function accuracyView(task, { live_accuracy: live, audits_waiting: waiting, unfamiliar }) {
  const review = waiting > 0 && [" ", link(task, "review", `Check ${counted(waiting, "audit")}`), "."];
  if (!live) {
    const unknown = "Nobody has checked an audit yet, so its accuracy in use is unknown.";
    if (unfamiliar < MANY_UNFAMILIAR) return h("p", {}, unknown, review);
    return caution(unknown, " Many inputs are unlike the lessons, so expect less than the figure below.", review);
  }
  const [low, high] = live.interval.map(percent);
  return [
    h("p.large", {}, `${percent(live.accuracy)} of its answers were right, probably between ${low} and ${high}.`),
    rangeChart(live),
    soft(
      `People checked ${counted(live.n, "answer")} drawn at random.`,
      live.skipped > 0 && ` They skipped ${live.skipped.toLocaleString()}, which widens the range.`,
      review,
    ),
  ];
}

function topicsCard({ topics }) {
  const topic = ({ keywords, size, typical }) =>
    h(
      "div.item",
      {},
      h("b", {}, keywords.slice(0, 3).join(", ")),
      ` ${counted(size, "input")}`,
      soft(shortened(inputText(typical[0]), 120)),
    );
  return topics.length > 0 && card("New topics", topics.slice(0, TOPICS_SHOWN).map(topic));
}

/** The labels that have moved most. */
function labelsCard(task, { labels }) {
  const usual = (entry) => entry.share_before ?? entry.share_of_lessons;
  const moved = (entry) => Math.abs(entry.share - usual(entry));
  const shown = [...labels].sort((a, b) => moved(b) - moved(a)).slice(0, LABELS_SHOWN);
  const most = Math.max(0.01, ...shown.map((entry) => entry.share));
  const bar = (entry) => [
    nameOf(task, entry.label),
    entry.share / most,
    `${percent(entry.share)}, against ${percent(usual(entry))} ${entry.share_before === null ? "of the lessons" : "before"}`,
  ];
  const title = shown.length < labels.length ? "Answers by label: the largest changes" : "Answers by label";
  return shown.length > 0 && card(title, bars(shown.map(bar)));
}

function daysCard({ days }) {
  const entries = Object.entries(days);
  const most = Math.max(1, ...entries.map(([, day]) => day.volume));
  const bar = ([name, { volume, unfamiliar }]) => [
    name,
    volume / most,
    volume ? `${volume.toLocaleString()} (${percent(unfamiliar)} unfamiliar)` : "none",
  ];
  return entries.some(([, day]) => day.volume) && entries.length > 1 && card("Inputs by day", bars(entries.map(bar)));
}

function spending({ dollars, unpriced_calls: unpriced }) {
  if (dollars < 0.01 && unpriced) return "Price unknown";
  if (dollars < 0.01) return dollars ? "Under $0.01" : "No charge";
  return `${unpriced ? "At least " : ""}$${dollars.toFixed(2)}`;
}
