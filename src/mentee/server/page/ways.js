// How long a big file will take to label, and how accurately, before it is begun.

import { fill, h, soft, turns } from "./dom.js";
import { counted, percent } from "./text.js";

const BIG_FILE = 200;
const TITLES = { no_llm: "Quickly, by the classifier alone" };

/** `ask` resolves to the server's ways of labelling the file. `query()` has the one that is chosen. */
export function waysChooser(rows, ask) {
  const element = h("div", { "aria-live": "polite" });
  const nextTurn = turns();

  async function estimate() {
    const isLatest = nextTurn();
    fill(element, soft("Working out how long it will take…"));
    const [usual, ...others] = await ask().catch(() => []);
    const quick = others.filter((way) => way.strategy in TITLES);
    if (isLatest()) fill(element, usual && h("fieldset.outcome", {}, [usual, ...quick].map(choice)));
  }

  const query = () => ({ strategy: element.querySelector(":checked")?.value });
  return { element, query, estimate: () => rows >= BIG_FILE && estimate() };
}

function choice({ strategy, seconds, accuracy, usage }, position) {
  const figures = [
    seconds === null ? "time unknown" : duration(seconds),
    accuracy === null ? "accuracy unknown" : `about ${percent(accuracy)} right`,
    usage.cost === null ? "price unknown" : usage.cost > 0 && `about $${Math.max(usage.cost, 0.01).toFixed(2)}`,
  ];
  const box = h("input", { type: "radio", name: "way", value: position ? strategy : "", checked: !position });
  const title = position ? TITLES[strategy] : "As well as it can";
  return h("div", {}, h("label.tick", {}, box, `${title}: ${figures.filter(Boolean).join(", ")}`));
}

function duration(seconds) {
  if (seconds < 60) return "under a minute";
  const minutes = Math.round(seconds / 60);
  return `about ${minutes < 120 ? counted(minutes, "minute") : counted(Math.round(minutes / 60), "hour")}`;
}
