import { post } from "../api.js";
import { h, patch } from "../dom.js";
import { count, plural, zoned } from "../format.js";
import { field, sentence, state } from "../parts.js";
import { current, remember } from "../route.js";
import { inspect } from "./record.js";
import { recordGrid } from "./records.js";

// A search pauses after each so many matches, so that a loose one cannot fill the page's memory.
const matchesPerRun = 100;

// search has the server scan a topic's records, oldest first. The URL holds the fields.
export function search(route) {
  const { signal, query, name: topic } = route;
  const input = (name, more) => h("input", { name, value: query.get(name), autocomplete: "off", spellcheck: "false", ...more });
  const results = h("section.panel", state("No search yet", "A record must meet all that you fill in."));
  const form = h("form.terms", { onsubmit: (event) => (event.preventDefault(), remember(Object.fromEntries(new FormData(form))), start()) },
    field("Text", input("text", { placeholder: "In any letter case" })),
    field("Key", input("key", { placeholder: "The whole key" })),
    field("Header", input("header", { placeholder: "NAME[=VALUE]" })),
    field("From", input("from", { placeholder: "start, 90m, a date" })),
    field("Partition", input("partition", { type: "number", min: 0, max: 99999, placeholder: "All" })),
    h("button.primary", "Search"));
  let replaced;

  function start() {
    replaced?.abort();
    replaced = new AbortController();
    const given = Object.fromEntries(current().query);
    scan(results, route, AbortSignal.any([signal, replaced.signal]), {
      topic, from: given.from || "start", partition: given.partition ? Number(given.partition) : null,
      search: { text: given.text, key: given.key || null, headers: given.header ? [given.header] : [] },
    });
  }

  if (["text", "key", "header"].some((term) => query.has(term))) start();
  if (query.has("record")) queueMicrotask(() => inspect(topic, query.get("record")));
  return { node: h("div.stack", form, results), refresh() {} };
}

// scan asks for one step after another, up to the ends that the first one found, and draws each into node.
function scan(node, route, signal, asked) {
  const matches = [];
  let first, last, searched = 0, running, halt;

  async function run() {
    const mine = (running = new AbortController()), enough = matches.length + matchesPerRun;
    halt = null;
    try {
      do {
        draw();
        last = await post(`records?${route.pin}`, { ...asked, from: zoned(asked.from), next: last?.next, until: first?.ends }, AbortSignal.any([signal, mine.signal]));
        first ??= last;
        searched += Number(last.searched ?? 0);
        matches.push(...last.records);
        matches.sort((a, b) => a.time - b.time);
      } while (last.left && matches.length < enough);
      halt = { title: last.left ? "Paused" : "Done" };
    } catch (error) {
      halt = mine.signal.aborted ? { title: "Cancelled" } : { title: "Failed", error };
    }
    if (!signal.aborted) draw();
  }

  function draw() {
    const total = searched + Number(last?.left ?? 0), done = last && !last.left;
    const leftOut = last && Math.max(first.leaderless, last.leaderless);
    patch(node,
      h("header",
        h("h2", { role: "status" }, halt?.title ?? "Searching…"),
        h("progress", { "aria-label": "Progress", max: total || 1, value: done ? total || 1 : searched }),
        last && h("span.muted", `${count(matches.length)} found in ${count(searched)} of ${plural(total, "offset")}`),
        !done && h("button.small.push", { onclick: halt ? run : () => running.abort() }, halt ? "Continue" : "Cancel")),
      h("p.banner", { role: "alert" }, halt?.error && sentence(halt.error.message)),
      h("p.banner", leftOut > 0 && `Not searched to the end, for want of a leader: ${plural(leftOut, "partition")}.`),
      matches.length ? recordGrid(asked.topic, matches) : done && state("Nothing was found"));
  }

  run();
}
