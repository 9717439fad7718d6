import { post } from "../api.js";
import { line } from "../bytes.js";
import { h } from "../dom.js";
import { ask } from "../form.js";
import { count, plural, zoned } from "../format.js";
import { field, toast } from "../parts.js";
import { countColumn, grid } from "../table.js";

// seek asks where a group should go, shows the moves that this takes, and then makes exactly those.
export function seek(route, moved) {
  const plain = { autocomplete: "off", spellcheck: "false" };
  ask({
    title: "Move the group's offsets", action: "Preview",
    fields: [
      field("To", h("input", { ...plain, name: "to", required: true }), "start, end, an offset, an age such as 90m, or a time such as 2026-01-31 09:00."),
      h("div.pair",
        field("Topic", h("input", { ...plain, name: "topic", placeholder: "All that it has offsets in" })),
        field("Partition", h("input", { name: "partition", type: "number", min: 0, max: 2 ** 31 - 1, placeholder: "All" }))),
      h("p.muted", "The group's consumers must be stopped first."),
    ],
    async submit({ to, topic, partition }, isOpen) {
      const wanted = { to: zoned(to), topic: topic.trim(), partition: partition ? Number(partition) : null };
      const moves = await post(`group/plan?name=${route.encoded}`, wanted);
      if (!isOpen()) throw new Error("nothing was moved, since that needs a confirmation");
      preview(route, moves, moved);
    },
  });
}

const distance = (move) => (move.from == null ? 0n : BigInt(move.to) - BigInt(move.from));

function preview(route, moves, moved) {
  const total = (sign) => moves.reduce((sum, move) => (sign * distance(move) > 0n ? sum + sign * distance(move) : sum), 0n);
  const skipped = total(1n), repeated = total(-1n);
  ask({
    title: "Move these offsets?", action: "Move", destroys: true,
    fields: [
      h("div.panel.preview", grid([
        { label: "Partition", kind: "wide", cell: (m) => line(`${m.topic}-${m.partition}`) },
        countColumn("From", (m) => m.from),
        countColumn("To", (m) => m.to),
      ], moves)),
      skipped > 0n && h("p.warn", `Offsets that the group will skip: ${count(skipped)}.`),
      repeated > 0n && h("p.warn", `Offsets that the group will read again: ${count(repeated)}.`),
    ],
    async submit() {
      await post(`group/seek?name=${route.encoded}`, moves);
      toast(`Moved the offsets of ${plural(moves.length, "partition")}.`);
      moved();
    },
  });
}
