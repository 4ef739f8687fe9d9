// Small charts. Positions are percentages of the width, so that their text keeps its size on a phone.

import { fill, h } from "./dom.js";
import { percent } from "./text.js";

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

const chart = (description, height, ...marks) =>
  svg("svg", { class: "chart", role: "img", "aria-label": description, height }, marks);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const dot = (cx, cy) => svg("circle", { cx, cy, r: 6 });
const caption = (x, y, text, kind = "") => svg("text", { x, y, class: kind }, text);

/** `rows` hold a name, a share from 0 to 1, and a text. */
export function bars(rows) {
  const bar = ([name, share, text]) => [
    h("span", {}, name),
    h("progress", { value: share, "aria-label": name }),
    h("span", {}, text),
  ];
  return h("div.bars", {}, rows.map(bar));
}

/** An accuracy and its interval on an axis from 0 to 100%, beside that of guessing if there is one. */
export function rangeChart({ accuracy, interval: [low, high], baseline }) {
  const x = (share) => `${7 + 86 * share}%`;
  const canGuess = baseline !== undefined;
  return chart(
    `${percent(accuracy)} right, between ${percent(low)} and ${percent(high)}`,
    canGuess ? 88 : 70,
    line("axis", x(0), 36, x(1), 36),
    line("range", x(low), 36, x(high), 36),
    canGuess && [line("mark", x(baseline), 26, x(baseline), 50), caption(x(baseline), 82, "guessing")],
    dot(x(accuracy), 36),
    caption(x(accuracy), 18, percent(accuracy), "value"),
    [0, 0.25, 0.5, 0.75, 1].map((share) => caption(x(share), 64, percent(share))),
  );
}

/** Accuracy against the number of lessons. The points are evenly spaced. */
export function trendChart(points) {
  const x = (position) => `${20 + (72 * position) / (points.length - 1)}%`;
  const y = (share) => 164 - 140 * share;
  const description = points
    .map((point) => `${percent(point.accuracy)} with ${point.lessons} lessons`)
    .join(", ");
  const gridLine = (share) => [
    line("grid", "12%", y(share), "100%", y(share)),
    caption("6%", y(share) + 4, percent(share)),
  ];
  const marks = ({ lessons, accuracy, interval: [low, high] }, position) => [
    position > 0 &&
      line("trend", x(position - 1), y(points[position - 1].accuracy), x(position), y(accuracy)),
    line("range", x(position), y(low), x(position), y(high)),
    dot(x(position), y(accuracy)),
    caption(x(position), y(high) - 11, percent(accuracy), "value"),
    caption(x(position), 186, lessons.toLocaleString()),
  ];
  return chart(
    description,
    208,
    [0, 0.5, 1].map(gridLine),
    points.map(marks),
    caption("56%", 204, "lessons"),
  );
}
