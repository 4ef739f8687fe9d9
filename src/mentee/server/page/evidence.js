// What a rule did on lessons that it did not come from.

import { get, pathOf } from "./api.js";
import { fill, h, soft } from "./dom.js";
import { lessonView } from "./lessons.js";
import { counted } from "./text.js";

export function evidenceView(task, { evidence, pinned, lessons, in_use: inUse }) {
  const overall = inUse ? "Together, these rules helped on other lessons." : "It has not been shown to help on other lessons.";
  if (!evidence) return lessons > 0 && !pinned && soft(overall);
  const { tested, fixed, broke } = evidence;
  const outcome = `Tested on ${counted(tested.length, "other lesson")}: it fixed ${fixed.length} and broke ${broke.length}.`;
  const isLeftOut = !pinned && fixed.length <= broke.length;
  const summary = isLeftOut ? `${outcome} So it is left out, unless you pin it.` : outcome;
  if (!fixed.length && !broke.length) return soft(summary);

  const body = h("div");
  async function group(title, ids) {
    const found = await Promise.all(ids.map((id) => get(`${pathOf(task)}/lessons/${id}`)));
    const view = (lesson) => h("div.item", {}, lessonView(task, { ...lesson, critique: null }));
    return found.length > 0 && h("div.outcome", {}, h("h3", {}, title), found.map(view));
  }
  async function load() {
    if (body.hasChildNodes()) return;
    const groups = [group("Right only with this rule", fixed), group("Right only without it", broke)];
    fill(body, await Promise.all(groups));
  }
  return h("details", { ontoggle: load }, h("summary", {}, summary), body);
}
