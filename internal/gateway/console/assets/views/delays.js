import { get, post } from "../api.js";
import { line } from "../bytes.js";
import { h, patch } from "../dom.js";
import { ask } from "../form.js";
import { count, dueIn, size, time } from "../format.js";
import { heading, link, state, stats, tally, toast } from "../parts.js";
import { poll } from "../poll.js";
import { keep, kept } from "../route.js";
import { countColumn, grid, table } from "../table.js";
import { inspect } from "./record.js";

const counts = [["Pending", "pending"], ["Overdue", "overdue", "warn"], ["Released", "released"], ["Cancelled", "cancelled"]];

export function delays({ signal }) {
  const list = table({
    search: (d) => d.topic,
    empty: ["No delayed records", "A topic appears here once a record is sent to it with a delay, or while its delay.ms holds one back, if you may see it."],
    columns: [
      { label: "Topic", kind: "wide", key: (d) => d.topic, cell: (d) => link("topics", d.topic, "delays") },
      { label: "Next due", key: (d) => d.counts?.nextDue ?? "never", cell: (d) => dueIn(d.counts?.nextDue) },
      countColumn("Held by delay.ms", (d) => d.held, (d) => tally(d.held)),
      ...counts.map(([label, key, tone]) => countColumn(label, (d) => d.counts?.[key], (d) => tally(d.counts?.[key], tone))),
    ],
  });
  return [heading("Delays"), poll(signal, list.node, async () => {
    const rows = await get("delays", signal);
    list.set(rows);
    return rows.incomplete;
  }).node];
}

// pending lists a topic's pending records by due time.
export function pending(route) {
  const { signal, name, query } = route;
  const topic = name.replace(/^__delay\./, ""), staging = `__delay.${topic}`;
  const node = h("div.stack"), tokens = kept("tokens") ?? [""];
  const cancel = (r) => ask({
    title: `Cancel record ${r.id}?`, action: "Cancel record", dismiss: "Keep it", destroys: true,
    fields: [h("p", `It is due at ${time(r.due)}. Once cancelled, it is never delivered to ${topic}.`), h("p.content.mono", "Key: ", line(r.key))],
    async submit() {
      await post(`cancel?${route.pin}`, { topic, id: r.id });
      toast(`Cancelled ${r.id}.`);
      loaded.refresh();
    },
  });
  const columns = [
    { label: "Id", cell: (r) => r.id },
    { label: "Due", cell: (r) => h("span.mono.muted", time(r.due)) },
    { label: "When", cell: (r) => dueIn(r.due) },
    { label: "Key", kind: "wide", cell: (r) => h("span.mono", line(r.key)) },
    { label: "Size", kind: "number", cell: (r) => h("span.muted", size(r.valueBytes)) },
    {
      label: h("span.unseen", "Actions"),
      cell: (r) => [
        h("button.small", { "aria-label": `View ${r.id}`, onclick: () => inspect(staging, r.id) }, "View"), " ",
        h("button.small", { "aria-label": `Cancel ${r.id}`, onclick: () => cancel(r) }, "Cancel"),
      ],
    },
  ];
  const loaded = poll(signal, node, async () => {
    const depth = tokens.length, after = tokens.at(-1);
    const page = await get(`pending?${new URLSearchParams({ topic, after })}`, signal);
    const turn = (...to) => () => (tokens.splice(depth - 1, Infinity, ...to), keep("tokens", tokens), loaded.refresh());
    patch(node,
      stats(...counts.map(([label, key, tone]) => [label, count(page.counts?.[key]), page.counts?.[key] && tone])),
      h("section.panel",
        page.records.length ? grid(columns, page.records) : page.incomplete ? state("Nothing could be listed") : state("No record waits for a time of its own", "Records sent with a delay are listed here until they are due."),
        h("footer", (page.next || depth > 1) && [
          h("button.small.push", { disabled: depth === 1, onclick: turn() }, "Sooner"),
          h("button.small", { disabled: !page.next, onclick: turn(after, page.next) }, "Later"),
        ])));
    return page.incomplete;
  }, 2000);
  if (query.has("record")) queueMicrotask(() => inspect(staging, query.get("record")));
  return loaded;
}
