import { get } from "../api.js";
import { line } from "../bytes.js";
import { h } from "../dom.js";
import { dueIn, size, span, time } from "../format.js";
import { heading, link } from "../parts.js";
import { poll } from "../poll.js";
import { table } from "../table.js";

const exactly = (ms) => (ms % 1000 ? `${ms / 1000}s` : span(ms, Infinity));
const rule = (s) => (s.cron ? [h("span.mono", line(s.cron)), " ", h("span.muted", line(s.zone || "UTC"))] : `every ${exactly(s.everyMs)}`);

export function schedules({ signal }) {
  const list = table({
    search: (s) => `${s.topic} ${s.name}`,
    empty: ["No schedules", "A schedule appears once a producer declares it, if you may read its topic."],
    columns: [
      { label: "Schedule", kind: "wide", key: (s) => s.name, cell: (s) => line(s.name) },
      { label: "Topic", kind: "clip", key: (s) => s.topic, cell: (s) => link("topics", s.topic) },
      { label: "Ticks", kind: "clip", cell: rule },
      { label: "Last", key: (s) => s.last, cell: (s) => h("span.mono.muted", time(s.last)) },
      { label: "Next", key: (s) => s.next, cell: (s) => h("span", { title: time(s.next) }, dueIn(s.next)) },
      { label: "Key", kind: "clip", cell: (s) => h("span.mono", line(s.key)) },
      { label: "Size", kind: "number", cell: (s) => h("span.muted", size(s.valueBytes)) },
    ],
  });
  return [heading("Schedules"), poll(signal, list.node, async () => {
    const rows = await get("schedules", signal);
    list.set(rows.map(({ topic, schedule }) => ({ topic, ...schedule })), rows.incomplete);
    return rows.incomplete;
  }, 5000).node];
}
