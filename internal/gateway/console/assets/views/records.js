import { post } from "../api.js";
import { line } from "../bytes.js";
import { h, patch } from "../dom.js";
import { absent, count, plural, size, time } from "../format.js";
import { state } from "../parts.js";
import { poll } from "../poll.js";
import { changed, current, keep, kept, remember } from "../route.js";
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
export function records({ signal, query }, topic, { columns, empty = ["No records", "There is nothing to read here yet."], mayBeMissing } = {}) {
  const results = h("div");
  let reading, shown;

  function restart() {
    reading?.abort();
    reading = new AbortController();
    const { query } = current(), partition = query.get("partition");
    const asked = { topic, from: query.get("from") ?? "end", partition: partition ? Number(partition) : null };
    const view = {
      signal: AbortSignal.any([signal, reading.signal]),
      async read(more) {
        const page = await post("records", { ...asked, ...more, mayBeMissing }, view.signal);
        chooser.show(page.from);
        return page;
      },
      draw: (rows) => recordGrid(topic, rows, columns),
    };
    shown = query.has("live") ? tail(view) : pages(view, empty);
    results.replaceChildren(shown.node);
  }

  const chooser = controls(query, () => (keep("cursors", null), restart()));
  restart();
  if (query.has("record")) queueMicrotask(() => inspect(topic, query.get("record")));
  return { node: h("div.stack", chooser.node, results), refresh: () => shown.refresh() };
}

const permalink = (r) => changed({ record: `${r.partition}:${r.offset}` });

// kindOf takes a position as the server reports it, having read whatever form the URL has.
const kindOf = (from) => (from === "end" || from === "start" ? from : /^\d+$/.test(from) ? "offset" : "time");

function controls(query, chosen) {
  let touched = false;
  const start = h("select", { name: "start", onchange: () => (reveal(), start.value in inputs ? inputs[start.value].focus() : node.requestSubmit()) },
    Object.entries(starts).map(([value, label]) => h("option", { value }, label)));
  const inputs = {
    offset: h("input", { name: "offset", "aria-label": "Offset", inputmode: "numeric", pattern: "\\s*\\d{1,19}\\s*", required: true }),
    time: h("input", { name: "time", "aria-label": "Time", type: "datetime-local", step: 1, required: true, value: time(Date.now() - 900e3).slice(0, 19) }),
  };
  const partition = h("input", { name: "partition", type: "number", min: 0, max: 99999, placeholder: "All", value: query.get("partition") });
  const live = h("button.push", { type: "button", id: "live", onclick: () => partition.reportValidity() && apply(live.ariaPressed !== "true") }, "Live");
  const node = h("form.row", { oninput: () => (touched = true), onchange: () => (touched = true), onsubmit: (event) => (event.preventDefault(), apply(false)) },
    h("label", "Show", start), Object.values(inputs), h("label", "Partition", partition), h("button", "Load"), live);

  function reveal() {
    for (const [name, input] of Object.entries(inputs)) input.hidden = input.disabled = start.value !== name;
  }

  // show fills the fields in once, unless the user has begun to.
  function show(from) {
    if (touched) return;
    touched = true;
    start.value = kindOf(from);
    if (start.value in inputs) inputs[start.value].value = start.value === "time" ? time(from).slice(0, 19) : from;
    reveal();
  }

  function apply(isLive) {
    if (isLive) start.value = "end";
    const { value } = start;
    const from = value === "offset" ? inputs.offset.value.trim() : value === "time" ? new Date(inputs.time.value).toISOString() : value;
    remember({ from: from !== "end" && from, partition: partition.value, live: isLive && "1" });
    live.ariaPressed = isLive;
    reveal();
    chosen();
  }

  live.ariaPressed = query.has("live");
  reveal();
  return { node, show };
}

const gaps = (page) => h("p.banner", page.leaderless > 0 && `Left out for want of a leader: ${plural(page.leaderless, "partition")}.`);

function pages({ signal, read, draw }, empty) {
  const node = h("section.panel"), cursors = kept("cursors") ?? [null];
  const loaded = poll(signal, node, async () => {
    const depth = cursors.length, page = await read({ next: cursors.at(-1) });
    const turn = (...to) => () => (cursors.splice(depth - 1, Infinity, ...to), keep("cursors", cursors), loaded.refresh());
    const here = cursors[depth - 1], [back, on] = page.from === "end" ? ["Newer", "Older"] : ["Older", "Newer"];
    const none = page.from === "end" || page.from === "start" ? empty : ["No records", "There are none from there on."];
    patch(node,
      gaps(page),
      page.records.length ? draw(page.records) : page.next || page.leaderless ? state("Nothing to show here") : state(...none),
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
