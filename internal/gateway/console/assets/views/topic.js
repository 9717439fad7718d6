import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { absent, count, plural, size } from "../format.js";
import { badge, heading, health, stats, trail } from "../parts.js";
import { poll } from "../poll.js";
import { href } from "../route.js";
import { countColumn, table } from "../table.js";
import { pending } from "./delays.js";
import { records } from "./records.js";
import { search } from "./search.js";
import { send } from "./send.js";
import { topicSettings } from "./settings.js";
import { addPartitions } from "./topic_changes.js";

const tabs = new Map([
  ["", ["Records", (route) => records(route, route.name)]],
  ["search", ["Search", search]],
  ["partitions", ["Partitions", partitions]],
  ["settings", ["Settings", (route) => topicSettings(route, !brokersOwn.test(route.name))]],
  ["delays", ["Delayed", pending]],
]);

const brokersOwn = /^__(delay\..*|consumer_offsets|transaction_state|share_group_state)$/;

// topic's page stays with the topic that it first finds. route.pin is the query that names that one, and no successor.
export function topic(route) {
  route.pin = `name=${route.encoded}`;
  const chosen = tabs.has(route.tab) ? route.tab : "";
  const body = tabs.get(chosen)[1](route);
  const tab = ([id, [label]]) => h("a", { href: href("topics", route.bytes, id), "aria-current": id === chosen && "page" }, label);
  const sender = h("button.primary", { onclick: () => send(route.name, () => (body.refresh?.(), page.refresh())) }, "Send record");
  const notice = h("p.banner.note"), tools = brokersOwn.test(route.name) ? [] : [sender];
  let held = 0;
  const page = poll(route.signal, [h("nav.tabs", { "aria-label": "Topic" }, [...tabs].map(tab)), notice, body.node], async () => {
    const before = held, found = await get(`held?topic=${route.encoded}&${route.pin}`, route.signal);
    held = found.held;
    route.pin = `name=${route.encoded}&topicId=${found.topicId}`;
    patch(notice, held > 0 && `The topic's delay.ms holds back ${plural(held, "record")}, which consumers cannot read yet.`);
    if (held < before) body.refresh?.();
  }, 3000, tools);
  return [heading(trail("Topics", route), tools), page.node];
}

const held = (p) => (p.start == null || p.end == null ? null : BigInt(p.end) - BigInt(p.start));
const leaderless = (p) => Number(p.leader == null);
const behind = (p) => Number(p.leader != null && p.in_sync.length < p.replicas.length);

function replica(p, id) {
  const [tone, title] = id === p.leader ? ["good", "leader"] : p.in_sync.includes(id) ? ["muted", "in sync"] : ["bad", "out of sync"];
  return h(`span.chip.${tone}`, { title }, id, h("span.unseen", ` ${title}`));
}

function tierFigures(tiered) {
  if (tiered.length === 0) return [];
  const bytes = (field) => size(tiered.reduce((total, p) => total + Number(p[field]), 0));
  const stuck = tiered.filter((p) => p.problem).length;
  return [["Local, one replica", bytes("local_bytes")], ["In the object store", bytes("tiered_bytes")], ["Uploads stuck", count(stuck), stuck && "bad"]];
}

function partitions(route) {
  const { signal, bytes, encoded } = route, figures = h("div");
  const adder = !brokersOwn.test(route.name) && h("button", "Add partitions");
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
  const loaded = poll(signal, [figures, list.node, h("div.row", adder)], async () => {
    const { partitions: rows, incomplete } = await get(`topic?name=${encoded}`, signal);
    const sum = (pick, zero) => (rows.some((p) => pick(p) == null) ? null : rows.reduce((total, p) => total + pick(p), zero));
    patch(figures, stats(
      ["Partitions", count(rows.length)],
      ["Offsets held", count(sum(held, 0n))],
      ["Under-replicated", count(sum(behind, 0)), sum(behind, 0) && "warn"],
      ["Leaderless", count(sum(leaderless, 0)), sum(leaderless, 0) && "bad"],
      ...tierFigures(rows.flatMap((p) => p.tiered ?? []))));
    list.set(rows);
    if (adder) adder.onclick = () => addPartitions(route, rows.length, loaded.refresh);
    return incomplete;
  });
  return loaded;
}
