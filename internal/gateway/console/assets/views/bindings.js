import { get } from "../api.js";
import { line } from "../bytes.js";
import { h } from "../dom.js";
import { link } from "../parts.js";
import { poll } from "../poll.js";
import { table } from "../table.js";

const any = () => h("span.muted", "any");

function headers(b) {
  const terms = b.headers.map(([name, value], i) => [i > 0 && h("span.muted", b.any ? " or " : " and "), h("span.mono", line(name), "=", line(value))]);
  return terms.length ? terms : any();
}

export function bindings({ signal, encoded }) {
  const list = table({
    empty: ["No bindings", "The queue takes every record of its topics."],
    columns: [
      { label: "Topic", kind: "clip", cell: (b) => (b.topic ? link("topics", b.topic) : any()) },
      { label: "Routing key", kind: "clip", cell: (b) => (b.key ? h("span.mono", line(b.key)) : any()) },
      { label: "Headers", kind: "wide", cell: headers },
    ],
  });
  const rule = h("p.muted", "The queue takes a record that matches any binding, and all of a topic to which none applies. Edit them under Settings, as queue.bindings.");
  return poll(signal, [rule, list.node], async () => list.set(await get(`queue/bindings?name=${encoded}`, signal)), 10000);
}
