import { get } from "../api.js";
import { line, searchable } from "../bytes.js";
import { h, patch } from "../dom.js";
import { absent, count } from "../format.js";
import { badge, bar, heading, link, most, stats, trail } from "../parts.js";
import { poll } from "../poll.js";
import { href } from "../route.js";
import { countColumn, table } from "../table.js";
import { seek } from "./seek.js";

const groupState = (name) => badge(name || "Unknown", { Stable: "good", Empty: "muted" }[name] ?? "warn");
const optional = (name) => (name ? line(name) : h("span.muted", absent));

export function groups({ signal }) {
  let worst;
  const list = table({
    search: (g) => searchable(g.name),
    empty: ["No consumer groups", "A group appears once a consumer joins it or commits an offset, if you may see it."],
    columns: [
      { label: "Group", kind: "wide", key: (g) => searchable(g.name), cell: (g) => link("groups", g.name) },
      { label: "State", key: (g) => g.state, cell: (g) => groupState(g.state) },
      countColumn("Members", (g) => g.members),
      countColumn("Lag", (g) => g.lag, (g) => bar(g.lag, worst)),
    ],
  });
  return [heading("Groups"), poll(signal, list.node, async () => {
    const rows = await get("groups", signal);
    worst = most(rows, (g) => g.lag);
    list.set(rows);
    return rows.incomplete;
  }).node];
}

export function group(route) {
  let worst;
  const figures = h("div");
  const next = (o) => h("a", { href: href("topics", o.topic, "", { partition: o.partition, from: o.committed }), title: "Show the records from here" }, count(o.committed));
  const offsets = table({
    title: "Offsets", empty: ["No offsets", "The group has committed none, or none in a topic that you may see."],
    columns: [
      { label: "Topic", kind: "clip", key: (o) => searchable(o.topic), cell: (o) => link("topics", o.topic) },
      countColumn("Partition", (o) => o.partition),
      { label: "Member", kind: "wide", cell: (o) => h("span.mono", optional(o.member)) },
      countColumn("Committed", (o) => o.committed, (o) => (o.committed == null ? absent : next(o))),
      countColumn("End", (o) => o.end),
      countColumn("Lag", (o) => o.lag, (o) => bar(o.lag, worst)),
    ],
  });
  const members = table({
    title: "Members", empty: ["No members", "No consumer is running."],
    columns: [
      { label: "Member", kind: "wide", cell: (m) => h("span.mono", line(m.id)) },
      { label: "Instance", kind: "clip", cell: (m) => optional(m.instance) },
      { label: "Client", kind: "clip", cell: (m) => optional(m.client) },
      { label: "Host", cell: (m) => h("span.mono", optional(m.host)) },
    ],
  });
  const mover = h("button", { onclick: () => seek(route, loaded.refresh) }, "Move offsets");
  const loaded = poll(route.signal, [figures, offsets.node, members.node], async () => {
    const g = await get(`group?name=${route.encoded}`, route.signal);
    worst = most(g.offsets, (o) => o.lag);
    patch(figures, stats(["State", g.state], ["Lag", count(g.lag)], ["Members", count(g.members.length)], ["Assignor", optional(g.assignor)], ["Coordinator", `Broker ${g.coordinator}`]));
    offsets.set(g.offsets);
    members.set(g.members);
    return g.incomplete;
  }, 3000, [mover]);
  return [heading(trail("Groups", route), mover), loaded.node];
}
