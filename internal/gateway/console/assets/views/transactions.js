import { get } from "../api.js";
import { line, searchable } from "../bytes.js";
import { h } from "../dom.js";
import { absent, span } from "../format.js";
import { badge, heading, link } from "../parts.js";
import { poll } from "../poll.js";
import { table } from "../table.js";

const began = (t) => t.started && Date.parse(t.started);

export function transactions({ signal }) {
  const list = table({
    search: (t) => [t.id, ...t.topics.map(({ topic }) => topic)].map(searchable).join(" "),
    empty: ["No open transactions", "There are none at the moment, or none that you may see."],
    columns: [
      { label: "Transactional id", kind: "wide", key: (t) => searchable(t.id), cell: (t) => line(t.id) },
      { label: "State", key: (t) => t.state, cell: (t) => badge(t.state, t.token ? "warn" : "muted") },
      { label: "Open for", key: began, cell: (t) => (t.started ? span(Math.max(0, Date.now() - began(t))) : absent) },
      { label: "Timeout", cell: (t) => (t.token ? "never" : span(t.timeoutMs)) },
      { label: "Partitions", kind: "clip", cell: (t) => t.topics.map(({ topic, partitions }) => [link("topics", topic, "partitions"), h("span.muted", ` ${partitions.join(", ")} `)]) },
    ],
  });
  const effect = h("p.muted", "Until a transaction ends, readers of committed records stop at its first record in each partition.");
  return [heading("Open transactions"), poll(signal, [effect, list.node], async () => {
    const rows = await get("transactions", signal);
    list.set(rows);
    return rows.incomplete;
  }).node];
}
