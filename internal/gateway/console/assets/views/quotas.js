import { get } from "../api.js";
import { line } from "../bytes.js";
import { h } from "../dom.js";
import { byteRate } from "../format.js";
import { heading } from "../parts.js";
import { poll } from "../poll.js";
import { countColumn, table } from "../table.js";

const entity = (name) => (!name ? h("span.muted", "all together") : name === "<default>" ? h("span.muted", "each by default") : line(name));

function limit(label, kind, format) {
  const of = (q) => q.quotas[kind] && Number(q.quotas[kind]);
  return countColumn(label, of, (q) => (of(q) ? format(of(q)) : h("span.muted", "not set")));
}

export function quotas({ signal }) {
  const list = table({
    search: (q) => [q.user, q.client_id].join(" "),
    empty: ["No quotas", "Every client may go as fast as it can."],
    columns: [
      { label: "User", kind: "wide", key: (q) => q.user, cell: (q) => entity(q.user) },
      { label: "Client id", kind: "clip", key: (q) => q.client_id, cell: (q) => entity(q.client_id) },
      limit("Produce", "producer_byte_rate", byteRate),
      limit("Consume", "consumer_byte_rate", byteRate),
      limit("Share of a core", "request_percentage", (percent) => `${percent}%`),
    ],
  });
  return [heading("Quotas"), poll(signal, [h("p.muted", "Each limit applies on each broker."), list.node], async () => list.set(await get("quotas", signal)), 10000).node];
}
