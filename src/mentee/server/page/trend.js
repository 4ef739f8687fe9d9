// Accuracy as lessons grow.

import { get, pathOf } from "./api.js";
import { trendChart } from "./charts.js";
import { button, card, fill, h, problem, soft } from "./dom.js";
import { percent } from "./text.js";

// Beyond this, the trend takes long enough to wait until it is asked for.
const LESSONS_FOR_A_QUICK_TREND = 300;

export function trend(task) {
  const body = h("div");
  async function measure() {
    fill(body, soft("Testing with fewer lessons…"));
    try {
      const { points } = await get(`${pathOf(task)}/curve`);
      fill(body, points.length > 1 ? trendView(points) : soft("There are too few lessons to show a trend."));
    } catch (error) {
      fill(body, problem(error.message));
    }
  }
  const isFree = task.embedder.startsWith("local");
  if (isFree && task.lessons <= LESSONS_FOR_A_QUICK_TREND) measure();
  else fill(body, button("Show the trend", measure));
  return card("As lessons grow", body);
}

function trendView(points) {
  const [before, last] = points.slice(-2);
  const [low, high] = last.gain.interval;
  let outlook = "It is too early to tell whether more would help.";
  if (low > 0) outlook = "More lessons will probably help.";
  else if (high < 0.03) outlook = "More of the same will probably add little.";
  return [
    h(
      "p",
      {},
      `With ${before.lessons.toLocaleString()} lessons it got ${percent(before.accuracy)} right, and with ${last.lessons.toLocaleString()} it got ${percent(last.accuracy)}. ${outlook}`,
    ),
    trendChart(points),
    soft(
      "This test sets some lessons aside and does without the language model, so it may be lower than the figure above.",
    ),
  ];
}
