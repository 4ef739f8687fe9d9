// How good a task is, and what to do next.

import { get, pathOf } from "./api.js";
import { bars, rangeChart } from "./charts.js";
import { card, caution, h, link, soft } from "./dom.js";
import { stepsAfterTest, testCards, testView } from "./held-out.js";
import { counted, isGenerated, listed, nameOf, percent } from "./text.js";
import { trend } from "./trend.js";

const WEAKEST_SHOWN = 5;
const LESSONS_FOR_A_LABEL = 5;
const GOOD_ENOUGH = 0.9;

/** Resolves to the cards, and to whether they are only waiting for the lessons to be read. */
export async function qualityCards(task, onTestStart) {
  const quality = await get(`${pathOf(task)}/quality`);
  const isPending = quality.verdict === "pending";
  const isMeasured = "accuracy" in quality;
  const cards = [
    card(
      "How good it is",
      quality.tests ? testView(task, quality, onTestStart) : h("div", { id: "quality" }, verdict(quality)),
      isMeasured && [rangeChart(quality), method(task, quality)],
    ),
    !isPending &&
      card(
        "What to do next",
        h(
          "ul",
          {},
          nextSteps(task, quality).map((step) => h("li", {}, step)),
        ),
      ),
    isMeasured && weakestLabels(task, quality),
    isMeasured && trend(task),
    quality.tests && testCards(quality),
  ];
  return { cards, isPending };
}

function verdict(quality) {
  const { lessons, lessons_needed: needed, accuracy, interval, baseline } = quality;
  const range = interval && `probably between ${percent(interval[0])} and ${percent(interval[1])}`;
  switch (quality.verdict) {
    case "pending":
      return soft("It is still reading the lessons.");
    case "too_few_lessons":
      return caution(
        `It is too early to say. The task has ${counted(lessons, "lesson")}, and it takes ${needed} to tell.`,
      );
    case "no_estimate":
      return caution(
        "There is no estimate yet. Near-copies and rows that were picked for being hard say little about new rows. ",
        `It takes ${quality.tests_needed} other lessons, and the task has ${quality.tested}.`,
      );
    case "one_label":
      return caution("Every lesson has the same label, so that will be every answer.");
    case "no_better_than_guessing":
      return caution(
        "Do not rely on it yet: it cannot be shown to beat guessing. ",
        `It gets about ${percent(accuracy)} right (${range}), and guessing gets ${percent(baseline)}.`,
      );
    default:
      return h(
        "p.large",
        {},
        `Expect ${accuracy > 0.99 ? "nearly all" : `about ${percent(accuracy)} of`} new rows to be right, ${range}.`,
      );
  }
}

function method(task, { tested, lessons, asks_model: asksModel }) {
  const strictness = {
    tags: " A row counts only if all its tags are right.",
    scale: " Only the exact score counts.",
  };
  const guessing =
    task.kind === "options" ? "picking an option at random" : "always giving the commonest answer";
  return soft(
    `Each of ${counted(tested, "lesson")} was hidden in turn and answered from the others.`,
    tested < lessons && " Near-copies count once, and rows that were picked for being hard do not count.",
    strictness[task.kind],
    asksModel && " Where it is unsure it also asks the language model, which this test leaves out.",
    ` Rows that are unlike the lessons will do worse. Guessing means ${guessing}.`,
  );
}

function nextSteps(task, quality) {
  const teach = () => link(task, "files", "Teach it more");
  const suspects = () => link(task, "suspects", "suspect labels");
  const review = task.to_review > 0 && [
    link(task, "review", `Review ${counted(task.to_review, "answer")}`),
    ". Each becomes a lesson.",
  ];
  const scarce = task.labels
    .filter((label) => label.lessons < LESSONS_FOR_A_LABEL)
    .map((label) => label.name);
  const fillGaps = scarce.length > 0 && [
    teach(),
    `. These labels have fewer than ${LESSONS_FOR_A_LABEL} lessons: ${listed(scarce)}.`,
  ];
  const weakest = quality.labels?.find((label) => label.right < GOOD_ENOUGH * label.lessons);
  const steps = {
    too_few_lessons: () => [
      review,
      [
        teach(),
        `: at least ${counted(quality.lessons_needed - quality.lessons, "more row")}`,
        isGenerated(task) ? "." : ", with five to ten for each label.",
      ],
    ],
    untested: () => [review, ...stepsAfterTest(task, quality)],
    tested: () => [review, ...stepsAfterTest(task, quality)],
    changed_since_test: () => [review, ...stepsAfterTest(task, quality)],
    no_estimate: () => [[teach(), ", from rows that are drawn at random."], review],
    one_label: () => [review, [teach(), ", with examples of the other labels."]],
    no_better_than_guessing: () => [
      [
        "Look at a few ",
        link(task, "lessons", "lessons"),
        ". If the wrong column was read, undo that under ",
        link(task, "history", "History"),
        ".",
      ],
      ["Check the ", suspects(), ". Similar rows need the same label."],
      fillGaps || [teach(), ", if the labels are right."],
      review,
    ],
    better_than_guessing: () => [
      quality.interval[0] >= GOOD_ENOUGH && [
        link(task, "files", "Label a file"),
        ", and check the answers that it is least sure of.",
      ],
      review,
      fillGaps,
      weakest && [teach(), `, above all about “${nameOf(task, weakest.label)}”, and check the `, suspects(), "."],
      !fillGaps && !weakest && quality.interval[0] < GOOD_ENOUGH && [teach(), " to narrow the range."],
    ],
  };
  return steps[quality.verdict]().filter(Boolean);
}

function weakestLabels(task, { labels }) {
  const weakest = labels.filter((label) => label.right < label.lessons).slice(0, WEAKEST_SHOWN);
  const bar = ({ label, right, lessons, mistaken_for: other }) => [
    nameOf(task, label) + (other === null ? "" : `, taken for ${nameOf(task, other)}`),
    right / lessons,
    `${right} of ${lessons} right`,
  ];
  return weakest.length > 0 && card("Weakest labels", bars(weakest.map(bar)));
}
