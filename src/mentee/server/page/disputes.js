// Inputs that people have given different labels, for someone to settle.

import { labelView } from "./answers.js";
import { get, pathOf } from "./api.js";
import { h } from "./dom.js";
import { queueView } from "./queue-view.js";
import { teach } from "./reviewer.js";

export async function disputes(task, signal) {
  const voteView = ({ author, label, note }) =>
    h("li", {}, `${author ?? "Someone unnamed"}: `, labelView(task, label), note && ` “${note}”`);
  const { elements, queue } = queueView(task, signal, {
    title: "Disputes",
    noun: "dispute",
    order: "oldest first",
    empty: "Nobody disagrees. Inputs come here when people give them different labels.",
    accept: "Settle on it",
    lead: "For now it is ",
    remark: ({ votes }) => h("ul", {}, votes.map(voteView)),
    async load(limit) {
      const { disputes: found, total, revision } = await get(`${pathOf(task)}/disputes`, { limit });
      const likely = ({ votes }) => votes.flatMap((vote) => vote.label);
      return { items: found.map((one) => ({ ...one, key: one.id, revision, likely: likely(one) })), total };
    },
    save: ({ input, options, revision }, label, note) =>
      teach(task, `${pathOf(task)}/correct`, { input, options, label, note, settle: true }, revision),
  });
  await queue.load();
  return elements;
}
