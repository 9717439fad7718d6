import { post } from "../api.js";
import { h } from "../dom.js";
import { ask } from "../form.js";
import { plural } from "../format.js";
import { field, toast } from "../parts.js";
import { href } from "../route.js";

export function addPartitions({ name, pin }, present, added) {
  ask({
    title: `Add partitions to ${name}`, action: "Add",
    fields: [
      field("Partitions in all", h("input", { name: "partitions", type: "number", required: true, min: present + 1, max: 2 ** 31 - 1, value: present + 1 }), `It has ${plural(present, "partition")}.`),
      h("p.warn", "This cannot be undone. Most keys will go to another partition, so their new records may be read before their old ones."),
    ],
    async submit(given) {
      const partitions = Number(given.partitions);
      await post(`topic/partitions?${pin}`, { partitions });
      toast(`Topic ${name} has ${plural(partitions, "partition")}.`);
      added();
    },
  });
}

export function deleteTopic({ name, pin }) {
  ask({
    title: `Delete topic ${name}?`, action: "Delete", dismiss: "Keep it", destroys: true,
    fields: [
      h("p.warn", "All its records are deleted for good, and so are its delayed records and schedules."),
      field("Type its name to confirm", h("input", { name: "confirmation", required: true, autocomplete: "off", spellcheck: "false" })),
    ],
    async submit({ confirmation }) {
      await post(`topic/delete?${pin}`, { confirmation: confirmation.trim() });
      toast(`Deleted topic ${name}.`);
      location.hash = href("topics");
    },
  });
}
