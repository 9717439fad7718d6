import { get, post } from "../api.js";
import { h } from "../dom.js";
import { ask, pairs } from "../form.js";
import { badge, field, heading, health, link, toast } from "../parts.js";
import { poll } from "../poll.js";
import { href, remember } from "../route.js";
import { countColumn, table } from "../table.js";

export function topics({ signal, query }) {
  let all = [];
  const show = () => list.set(all.filter((t) => internal.checked || !t.internal));
  const internal = h("input", {
    type: "checkbox", checked: query.has("internal"),
    onchange() {
      remember({ internal: internal.checked && "1" });
      show();
    },
  });
  const list = table({
    search: (t) => t.name,
    tools: h("label.push", internal, "Show internal topics"),
    empty: ["No topics", "There are none yet, or none that you may see."],
    columns: [
      { label: "Topic", kind: "wide", key: (t) => t.name, cell: (t) => [link("topics", t.name, t.internal && "partitions"), " ", t.internal && badge("internal", "muted")] },
      { label: "State", key: (t) => -(t.leaderless * 1e6 + t.underReplicated), cell: (t) => health(t.leaderless, t.underReplicated) },
      countColumn("Partitions", (t) => t.partitions),
      countColumn("Replicas", (t) => t.replicas),
      countColumn("Offsets held", (t) => t.offsets),
    ],
  });
  const loaded = poll(signal, list.node, async () => {
    all = await get("topics", signal);
    show();
    return all.incomplete;
  }, 5000);
  return [heading("Topics", h("button.primary", { onclick: create }, "Create topic")), loaded.node];
}

function create() {
  ask({
    title: "Create a topic", action: "Create",
    fields: [
      field("Name", h("input", { name: "name", required: true, autocomplete: "off", spellcheck: "false" }), "Letters, digits, '.', '_' and '-'."),
      h("div.pair",
        field("Partitions", h("input", { name: "partitions", type: "number", min: 1, max: 2 ** 31 - 1, placeholder: "The cluster's default" })),
        field("Replicas", h("input", { name: "replicas", type: "number", min: 1, max: 2 ** 15 - 1, placeholder: "The cluster's default" }))),
      field("Settings", h("textarea", { name: "settings", rows: 3, spellcheck: "false", placeholder: "retention.ms=86400000" }), "One NAME=VALUE a line."),
    ],
    async submit(given, isOpen) {
      const name = given.name.trim(), settings = new Map();
      for (const [setting, value] of pairs(given.settings, "settings")) {
        if (settings.has(setting)) throw new Error(`the settings give ${setting} twice`);
        settings.set(setting, value.trim());
      }
      await post("topics", { name, partitions: given.partitions === "" ? -1 : Number(given.partitions), replicas: Number(given.replicas), settings: Object.fromEntries(settings) });
      toast(`Created topic ${name}.`);
      if (isOpen()) location.hash = href("topics", name);
    },
  });
}
