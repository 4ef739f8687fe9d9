// How good a task of records or text is. Only the model can answer it, so a test has to be asked for.

import { pathOf, post } from "./api.js";
import { bars, rangeChart, trendChart } from "./charts.js";
import { button, card, caution, h, link, soft } from "./dom.js";
import { counted, percent } from "./text.js";

const GOOD_ENOUGH = 0.9;
const POOR = 0.5;
const WEAKEST_SHOWN = 8;
const TESTS_SHOWN = 6;

/** `onStart` is called when a test has been asked for. */
export function testView(task, { tests: [latest], calls_for_a_test: calls }, onStart) {
  const start = () => post(`${pathOf(task)}/test`).then(onStart);
  const isCurrent = latest?.is_current;
  return [
    h("div", { id: "quality" }, isCurrent ? verdict(task, latest) : caution(whyUntested(latest))),
    isCurrent && [rangeChart(latest), method(task, latest)],
    h(
      "div.row.writes",
      {},
      button(latest ? "Test it again" : "Test it", start, isCurrent ? "" : ".main"),
      h("span.soft", {}, `The model answers up to ${counted(calls, "lesson")} that are hidden from it.`),
    ),
  ];
}

const whyUntested = (latest) =>
  latest
    ? `The task has changed since its last test, in which it had ${counted(latest.lessons, "lesson")} and got ${percent(latest.accuracy)} right.`
    : "It has not been tested yet.";

function verdict(task, { accuracy, interval: [low, high], metrics }) {
  const share = accuracy > 0.99 ? "nearly all" : `about ${percent(accuracy)} of`;
  const range = `probably between ${percent(low)} and ${percent(high)}`;
  const isRecord = task.kind === "record";
  const closeness = isRecord ? metrics.field_f1 : metrics.chrf;
  return [
    h(
      "p.large",
      {},
      `Expect ${share} new rows to be ${isRecord ? "right in every field" : "word for word as you would write them"}, ${range}.`,
    ),
    !isRecord && h("p", {}, `Letter by letter, its texts overlap yours by ${percent(closeness)}.`),
    closeness < POOR && caution("Do not rely on it yet: most of what it writes differs from your lessons."),
  ];
}

function method(task, { tested }) {
  return soft(
    `${counted(tested, "lesson")} were hidden, a few at a time, and answered from the others.`,
    task.kind === "text" && " A text in other words may be good too, so read some of its answers.",
  );
}

export function stepsAfterTest(task, { tests: [latest] }) {
  const label = [link(task, "files", "Label a file"), ", and check its answers under Review."];
  if (!latest?.is_current) return [["Test it, or ", link(task, "try", "try a few inputs"), "."], label];
  const [weakest] = weakFields(latest);
  const isGood = latest.accuracy >= GOOD_ENOUGH;
  return [
    label,
    !isGood && [link(task, "files", "Teach it more"), weakest ? `, above all about “${weakest[0]}”.` : "."],
    !isGood && [link(task, "guidance", "Write a rule"), " for a mistake that it repeats."],
  ];
}

export function testCards({ tests }) {
  if (!tests.length) return null;
  const [{ tested }] = tests;
  const bar = ([name, { accuracy }]) => [
    name,
    accuracy,
    `${Math.round(accuracy * tested)} of ${tested} right`,
  ];
  const weakest = weakFields(tests[0]).slice(0, WEAKEST_SHOWN);
  const latestBySize = new Map([...tests].reverse().map((test) => [test.lessons, test]));
  const points = [...latestBySize.values()].sort((a, b) => a.lessons - b.lessons).slice(-TESTS_SHOWN);
  return [
    tests[0].is_current && weakest.length > 0 && card("Weakest fields", bars(weakest.map(bar))),
    points.length > 1 &&
      card("As lessons grow", trendChart(points), soft("These are the past week's tests.")),
  ];
}

const weakFields = ({ fields }) =>
  Object.entries(fields)
    .filter(([, scores]) => scores.accuracy < 1)
    .sort(([, a], [, b]) => a.accuracy - b.accuracy);
