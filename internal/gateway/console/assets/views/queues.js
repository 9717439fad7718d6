import { get } from "../api.js";
import { line, searchable, textOf } from "../bytes.js";
import { h, patch } from "../dom.js";
import { absent, count } from "../format.js";
import { heading, link, state, stats, tally, trail } from "../parts.js";
import { poll } from "../poll.js";
import { href } from "../route.js";
import { countColumn, table } from "../table.js";
import { bindings } from "./bindings.js";
import { records } from "./records.js";
import { redrive } from "./redrive.js";
import { queueSettings } from "./settings.js";

const states = [["Waiting", "waiting"], ["In flight", "inFlight"], ["Retrying", "retrying", "warn"], ["Dead", "dead", "bad"], ["Lost", "lost", "bad"]];
const stateColumns = states.map(([label, key, tone]) => countColumn(label, (q) => q[key], (q) => tally(q[key], tone)));

export function queues({ signal }) {
  const list = table({
    search: (q) => searchable(q.queue),
    empty: ["No queues", "A queue appears once a worker joins it, if you may see it."],
    columns: [
      { label: "Queue", kind: "wide", key: (q) => searchable(q.queue), cell: (q) => link("queues", q.queue) },
      countColumn("Workers", (q) => q.workers),
      ...stateColumns,
    ],
  });
  return [heading("Queues"), poll(signal, list.node, async () => {
    const rows = await get("queues", signal);
    list.set(rows);
    return rows.incomplete;
  }).node];
}

// A tab that has set is given each report of the queue.
const tabs = new Map([
  ["", ["Partitions", partitions]],
  ["dead", ["Dead letters", deadLetters]],
  ["redrive", ["Redrive", redrive]],
  ["bindings", ["Bindings", bindings]],
  ["settings", ["Settings", queueSettings]],
]);

export function queue(route) {
  const chosen = tabs.has(route.tab) ? route.tab : "", figures = h("div");
  const body = tabs.get(chosen)[1](route);
  const tab = ([id, [label]]) => h("a", { href: href("queues", route.bytes, id), "aria-current": id === chosen && "page" }, label);
  const nav = h("nav.tabs", { "aria-label": "Queue" }, [...tabs].map(tab));
  return [heading(trail("Queues", route)), poll(route.signal, [figures, nav, body.node], async () => {
    const q = await get(`queue?name=${route.encoded}`, route.signal);
    patch(figures, stats(
      ["Workers", count(q.workers)],
      ...states.map(([label, key, tone]) => [label, count(q[key]), q[key] && tone]),
      ...(q.dead && q.settings["queue.dead.letter.topic"] ? [["Outstanding", count(q.outstanding), q.outstanding && "bad"]] : []),
      ...(q.deadLettersOwed ? [["Letters not yet written", count(q.deadLettersOwed), "warn"]] : [])));
    body.set?.(q);
    return q.incomplete;
  }).node];
}

function partitions() {
  const list = table({
    empty: ["No partitions", "The queue has read from none yet, or from none that you may see."],
    columns: [
      { label: "Topic", kind: "wide", key: (p) => p.topic, cell: (p) => link("topics", p.topic) },
      countColumn("Partition", (p) => p.partition),
      countColumn("Start", (p) => p.start),
      ...stateColumns,
    ],
  });
  return { node: list.node, set: (q) => list.set(q.partitions, q.incomplete) };
}

const mayNotConfigure = ["Not allowed", "This needs the right DescribeConfigs on the group."];

// Whoever may write to the topic can write these headers, so none is trusted.
const note = (r, name) => r.headers.findLast(({ key }) => textOf(key) === `x-dead-${name}`)?.value;
const noted = (r, name) => (note(r, name) ? line(note(r, name)) : absent);

function origin(r) {
  const [topic, partition, offset] = ["topic", "partition", "offset"].map((name) => note(r, name) && textOf(note(r, name)));
  return topic ? h("a", { href: href("topics", topic, "", { record: `${partition}:${offset}` }) }, line(`${topic} ${partition}:${offset}`)) : absent;
}

function deadLetters(route) {
  const node = h("div.stack");
  // Queues may share a dead-letter topic.
  const stranger = (r) => note(r, "queue") && searchable(note(r, "queue")) !== route.name && h("span.muted", " by ", noted(r, "queue"));
  const columns = [
    { label: "From", kind: "clip", cell: origin },
    { label: "Cause", kind: "clip", cell: (r) => [noted(r, "cause"), stranger(r)] },
    { label: "Attempts", kind: "number", cell: (r) => noted(r, "attempts") },
  ];
  let shown, letters;
  function set(q) {
    const topic = q.settings["queue.dead.letter.topic"];
    if (topic && topic === shown) return letters.refresh();
    shown = topic;
    if (topic == null) patch(node, h("div.panel", state(...mayNotConfigure)));
    else if (!topic) patch(node, h("div.panel", state("No dead-letter topic", "This queue only counts its dead records.")));
    else {
      letters = records(route, topic, { columns, empty: ["No dead letters"], mayBeMissing: true });
      node.replaceChildren(h("p.muted", "Letters are kept in ", link("topics", topic), ". ", h("a", { href: href("queues", route.bytes, "redrive") }, "Send them back"), " under Redrive."), letters.node);
    }
  }
  return { node, set };
}
