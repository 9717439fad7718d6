import { get } from "../api.js";
import { line } from "../bytes.js";
import { h, patch } from "../dom.js";
import { absent, count, size, span } from "../format.js";
import { badge, heading, health, stats, trail } from "../parts.js";
import { poll } from "../poll.js";
import { href } from "../route.js";
import { countColumn, table } from "../table.js";
import { pending } from "./delays.js";
import { records } from "./records.js";
import { send } from "./send.js";

const tabs = new Map([
  ["", ["Records", (route) => records(route, route.name)]],
  ["partitions", ["Partitions", partitions]],
  ["settings", ["Settings", settings]],
  ["delays", ["Delayed", pending]],
]);

const brokersOwn = /^__(delay\..*|consumer_offsets|transaction_state|share_group_state)$/;

export function topic(route) {
  const chosen = tabs.has(route.tab) ? route.tab : "";
  const body = tabs.get(chosen)[1](route);
  const tab = ([id, [label]]) => h("a", { href: href("topics", route.bytes, id), "aria-current": id === chosen && "page" }, label);
  const sender = !brokersOwn.test(route.name) && h("button.primary", { onclick: () => send(route.name, body.refresh) }, "Send record");
  return [heading(trail("Topics", route), sender), h("nav.tabs", { "aria-label": "Topic" }, [...tabs].map(tab)), body.node];
}

const held = (p) => (p.start == null || p.end == null ? null : BigInt(p.end) - BigInt(p.start));
const leaderless = (p) => Number(p.leader == null);
const behind = (p) => Number(p.leader != null && p.in_sync.length < p.replicas.length);

function replica(p, id) {
  const [tone, title] = id === p.leader ? ["good", "leader"] : p.in_sync.includes(id) ? ["muted", "in sync"] : ["bad", "out of sync"];
  return h(`span.chip.${tone}`, { title }, id, h("span.unseen", ` ${title}`));
}

function partitions({ signal, bytes, encoded }) {
  const figures = h("div");
  const list = table({
    empty: ["No partitions"],
    columns: [
      { label: "Partition", key: (p) => p.partition, cell: (p) => h("a", { href: href("topics", bytes, "", { partition: p.partition }) }, p.partition) },
      { label: "State", key: (p) => -2 * leaderless(p) - behind(p), cell: (p) => (leaderless(p) ? badge("Leaderless", "bad") : behind(p) ? badge("Under-replicated", "warn") : health(0, 0)) },
      { label: "Leader", key: (p) => p.leader, cell: (p) => p.leader ?? absent },
      { label: "Replicas", kind: "wide", cell: (p) => p.replicas.map((id) => replica(p, id)) },
      countColumn("Epoch", (p) => p.epoch),
      countColumn("Start", (p) => p.start),
      countColumn("End", (p) => p.end),
      countColumn("Offsets held", held),
    ],
  });
  return poll(signal, [figures, list.node], async () => {
    const { partitions: rows, incomplete } = await get(`topic?name=${encoded}`, signal);
    const sum = (pick, zero) => (rows.some((p) => pick(p) == null) ? null : rows.reduce((total, p) => total + pick(p), zero));
    patch(figures, stats(
      ["Partitions", count(rows.length)],
      ["Offsets held", count(sum(held, 0n))],
      ["Under-replicated", count(sum(behind, 0)), sum(behind, 0) && "warn"],
      ["Leaderless", count(sum(leaderless, 0)), sum(leaderless, 0) && "bad"]));
    list.set(rows);
    return incomplete;
  });
}

// settingValue also says a duration or a size as people do.
export function settingValue(name, value) {
  const n = Number(value), gloss = n < 1000 || !Number.isSafeInteger(n) ? null : name.endsWith(".ms") ? span(n) : name.endsWith(".bytes") ? size(n) : null;
  return [h("span.mono", line(value)), gloss && h("span.muted", `  ·  ${gloss}`)];
}

function settings({ signal, encoded }) {
  const list = table({
    empty: ["Not allowed", "Settings need the right DescribeConfigs on the topic."],
    columns: [
      { label: "Setting", key: (s) => s.name, cell: (s) => h("span.mono", s.name) },
      { label: "Value", kind: "clip", cell: (s) => settingValue(s.name, s.value) },
      { label: "Source", key: (s) => ["topic", "cluster", "default"].indexOf(s.source), cell: (s) => (s.source === "default" ? h("span.muted", "default") : badge(s.source, "good")) },
      { label: "Meaning", kind: "prose", cell: (s) => s.doc ?? "No effect." },
    ],
  });
  return poll(signal, list.node, async () => {
    const { settings, docs } = await get(`topic?name=${encoded}`, signal);
    list.set((settings ?? []).map((s) => ({ ...s, doc: docs[s.name] })).filter((s) => s.doc || !s.default));
  }, 10000);
}
