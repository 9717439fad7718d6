import { get, post } from "../api.js";
import { line } from "../bytes.js";
import { h, patch } from "../dom.js";
import { ask } from "../form.js";
import { count, plural, time } from "../format.js";
import { badge, state, toast } from "../parts.js";
import { poll } from "../poll.js";
import { href, remember } from "../route.js";
import { grid } from "../table.js";

const states = {
  outstanding: ["Outstanding", "bad"], redriven: ["Sent back", "good"], unknown: ["Unknown", "warn"],
  omitted: ["Lacks the record", "muted"], orphaned: ["Topic deleted", "muted"],
};

function outcome({ sent, omitted, orphaned }) {
  const stuck = omitted + orphaned;
  return (sent ? `Sent ${plural(sent, "letter")} back.` : "No letter was left to send back.") + (stuck ? ` ${count(stuck)} cannot be, for want of the record or its topic.` : "");
}

// redrive lists a queue's dead letters with their states, and sends one or all back.
export function redrive({ signal, bytes, encoded, query }) {
  const panel = h("section.panel"), tokens = [""];
  const sendBack = (title, which) => ask({
    title, action: "Send back",
    fields: h("p", "This queue's workers get each record again, with fresh attempts. Other readers of its topic do not."),
    async submit() {
      toast(outcome(await post(`queue/redrive?name=${encoded}`, which)));
      loaded.refresh();
    },
  });
  const sender = (l) => h("button.small", { "aria-label": `Send back ${l.id}`, onclick: () => sendBack(`Send letter ${l.id} back?`, { letter: l.id }) }, "Send back");
  const columns = [
    { label: "Letter", cell: (l) => h("a", { href: href("queues", bytes, "dead", { record: l.id }) }, l.id) },
    { label: "Died", cell: (l) => h("span.mono.muted", time(l.died)) },
    { label: "From", kind: "clip", cell: (l) => h("a", { href: href("topics", l.topic, "", { record: `${l.partition}:${l.offset}` }) }, line(`${l.topic} ${l.partition}:${l.offset}`)) },
    { label: "Key", kind: "clip", cell: (l) => h("span.mono", line(l.key)) },
    { label: "Cause", kind: "wide", cell: (l) => [line(l.cause), l.error ? [": ", line(l.error)] : null] },
    { label: "State", cell: (l) => badge(...states[l.state]) },
    { label: h("span.unseen", "Actions"), cell: (l) => l.state === "outstanding" && sender(l) },
  ];
  const all = h("input", {
    name: "all", type: "checkbox", checked: query.has("all"),
    onchange() {
      remember({ all: all.checked && "1" });
      tokens.length = 1;
      loaded.refresh();
    },
  });
  const tools = h("div.row", h("label", all, "Show also those that are not outstanding"),
    h("button.primary.push", { onclick: () => sendBack("Send all outstanding letters back?", { all: true }) }, "Send all back"));
  const loaded = poll(signal, [tools, panel], async () => {
    const depth = tokens.length, after = tokens.at(-1);
    const page = await get(`queue/letters?name=${encoded}&${new URLSearchParams({ after, all: all.checked ? "1" : "" })}`, signal);
    const turn = (...to) => () => (tokens.splice(depth - 1, Infinity, ...to), loaded.refresh());
    patch(panel,
      page.letters.length ? grid(columns, page.letters) : state(depth > 1 ? "No more letters" : all.checked ? "No dead letters" : "No outstanding letters"),
      h("footer", (page.next || depth > 1) && [
        h("button.small.push", { disabled: depth === 1, onclick: turn() }, "Previous"),
        h("button.small", { disabled: !page.next, onclick: turn(after, page.next) }, "Next"),
      ]));
    return page.incomplete;
  });
  return loaded;
}
