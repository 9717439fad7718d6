import { post } from "../api.js";
import { line } from "../bytes.js";
import { h, patch } from "../dom.js";
import { absent, count, plural, size, time } from "../format.js";
import { state } from "../parts.js";
import { poll } from "../poll.js";
import { current, remember } from "../route.js";
import { grid } from "../table.js";
import { inspect } from "./record.js";

const liveRows = 200;
const starts = { end: "Newest", start: "Oldest", offset: "From offset", time: "From time" };

// recordGrid draws records that open on a click, with any more columns.
export function recordGrid(topic, rows, more = []) {
  const open = (r) => inspect(topic, `${r.partition}:${r.offset}`);
  const columns = [
    { label: "Time", cell: (r) => h("span.mono.muted", time(r.time)) },
    { label: "Partition", kind: "number", cell: (r) => r.partition },
    { label: "Offset", kind: "number", cell: (r) => h("a", { href: permalink(r), onclick: (event) => (event.preventDefault(), open(r)) }, r.offset) },
    ...more,
    { label: "Key", kind: "clip", cell: (r) => h("span.mono", line(r.key)) },
    { label: "Value", kind: "wide", cell: (r) => h("span.mono", line(r.value)) },
    { label: "Size", kind: "number", cell: (r) => h("span.muted", r.value ? size(r.value.size) : absent) },
  ];
  return grid(columns, rows, { open });
}

// records browses a topic. The URL holds from, partition, live and the open record.
// With mayBeMissing, a topic that does not exist is one without records.
export function records({ signal, query }, topic, { columns, empty = ["No records", "Nothing is stored here yet."], mayBeMissing } = {}) {
  const results = h("div");
  let reading, shown;

  function restart() {
    reading?.abort();
    reading = new AbortController();
    const { query } = current(), partition = query.get("partition");
    const asked = { topic, from: query.get("from") ?? "end", partition: partition ? Number(partition) : null };
    const view = {
      signal: AbortSignal.any([signal, reading.signal]),
      from: asked.from,
      read: (more) => post("records", { ...asked, ...more, mayBeMissing }, view.signal),
      draw: (rows) => recordGrid(topic, rows, columns),
    };
    shown = query.has("live") ? tail(view) : pages(view, asked.from === "end" || asked.from === "start" ? empty : ["No records", "There are none from there on."]);
    results.replaceChildren(shown.node);
  }

  restart();
  if (query.has("record")) queueMicrotask(() => inspect(topic, query.get("record")));
  return { node: h("div.stack", controls(query, restart), results), refresh: () => shown.refresh() };
}

function permalink(r) {
  const { query } = current();
  query.set("record", `${r.partition}:${r.offset}`);
  return `${location.hash.split("?")[0]}?${query}`;
}

function controls(query, changed) {
  const from = query.get("from") ?? "end", kind = from === "end" || from === "start" ? from : /^\d+$/.test(from) ? "offset" : "time";
  const start = h("select", { name: "start", onchange: () => (reveal(), start.value in inputs ? inputs[start.value].focus() : node.requestSubmit()) },
    Object.entries(starts).map(([value, label]) => h("option", { value, selected: value === kind }, label)));
  const inputs = {
    offset: h("input", { name: "offset", "aria-label": "Offset", inputmode: "numeric", pattern: "\\s*\\d{1,19}\\s*", required: true, value: kind === "offset" && from }),
    time: h("input", { name: "time", "aria-label": "Time", type: "datetime-local", step: 1, required: true, value: time(kind === "time" ? from : Date.now() - 900e3).slice(0, 19) }),
  };
  const partition = h("input", { name: "partition", type: "number", min: 0, max: 99999, placeholder: "All", value: query.get("partition") });
  const live = h("button.push", { type: "button", id: "live", onclick: () => node.reportValidity() && apply(live.ariaPressed !== "true") }, "Live");
  const node = h("form.row", { onsubmit: (event) => (event.preventDefault(), apply(false)) },
    h("label", "Show", start), Object.values(inputs), h("label", "Partition", partition), h("button", "Load"), live);

  function reveal() {
    for (const [name, input] of Object.entries(inputs)) input.hidden = input.disabled = start.value !== name;
  }

  function apply(isLive) {
    if (isLive) start.value = "end";
    const { value } = start;
    const from = value === "offset" ? inputs.offset.value.trim() : value === "time" ? new Date(inputs.time.value).toISOString() : value;
    remember({ from: from !== "end" && from, partition: partition.value, live: isLive && "1" });
    live.ariaPressed = isLive;
    reveal();
    changed();
  }

  live.ariaPressed = query.has("live");
  reveal();
  return node;
}

const gaps = (page) => h("p.banner", page.leaderless > 0 && `Left out for want of a leader: ${plural(page.leaderless, "partition")}.`);

function pages({ signal, from, read, draw }, empty) {
  const node = h("section.panel"), cursors = [null];
  const [back, on] = from === "end" ? ["Newer", "Older"] : ["Older", "Newer"];
  const loaded = poll(signal, node, async () => {
    const depth = cursors.length, page = await read({ next: cursors.at(-1) });
    const turn = (...to) => () => (cursors.splice(depth - 1, Infinity, ...to), loaded.refresh());
    const here = cursors[depth - 1];
    patch(node,
      gaps(page),
      page.records.length ? draw(page.records) : page.next || page.leaderless ? state("Nothing to show here") : state(...empty),
      h("footer", (page.next || depth > 1) && [
        h("span", `${plural(page.records.length, "record")}${page.left ? `, and ${count(page.left)} offsets to go` : ""}`),
        page.partial && h("span.warn", "Too much to read at once: some partitions come on later pages."),
        h("button.small.push", { disabled: depth === 1, onclick: turn() }, back),
        h("button.small", { disabled: !page.next, onclick: turn(here, page.next) }, on),
      ]));
  }, 0);
  return loaded;
}

// tail shows the newest records of each second, and counts what it passes over.
function tail({ signal, read, draw }) {
  const node = h("section.panel");
  let rows = [], since = null, passed = 0n;
  return poll(signal, node, async () => {
    const page = await read({ from: "end", since });
    if (since) passed += BigInt(page.left);
    since = page.ends;
    rows = [...page.records, ...rows].slice(0, liveRows);
    patch(node,
      h("header", h("span.good", "● Live"), h("span.muted", passed ? `Too fast to show all: ${count(passed)} offsets passed over.` : "New records appear at the top.")),
      gaps(page),
      rows.length ? draw(rows) : state("Waiting for records"));
  }, 1000);
}
