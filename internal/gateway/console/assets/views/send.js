import { post } from "../api.js";
import { h } from "../dom.js";
import { ask, pairs } from "../form.js";
import { field, toast } from "../parts.js";

export function send(topic, sent) {
  const plain = { autocomplete: "off", spellcheck: "false" };
  const value = h("textarea", { ...plain, name: "value", rows: 6 });
  const tombstone = h("input", { type: "checkbox", onchange: () => (value.disabled = tombstone.checked) });
  ask({
    title: `Send a record to ${topic}`, action: "Send",
    fields: [
      field("Key", h("input", { ...plain, name: "key", placeholder: "None" })),
      field("Value", value),
      h("label", tombstone, "Send a null value (a tombstone)"),
      field("Headers", h("textarea", { ...plain, name: "headers", rows: 2, placeholder: "One NAME=VALUE a line" })),
      h("div.pair",
        field("Partition", h("input", { name: "partition", type: "number", min: 0, max: 2 ** 31 - 1, placeholder: "By key" })),
        field("Delay", h("input", { ...plain, name: "delay", placeholder: "None, or such as 90s or 7d" }))),
    ],
    async submit(given) {
      const { partition, offset, delayed } = await post("send", {
        topic, key: given.key || null, value: tombstone.checked ? null : value.value, delay: given.delay.trim(),
        headers: pairs(given.headers, "headers").map(([key, value]) => ({ key, value })),
        partition: given.partition ? Number(given.partition) : null,
      });
      toast(delayed ? `The record is pending as ${partition}:${offset}.` : `Sent to partition ${partition}, at offset ${offset}.`);
      sent();
    },
  });
}
