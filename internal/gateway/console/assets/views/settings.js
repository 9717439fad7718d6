import { get, post } from "../api.js";
import { line } from "../bytes.js";
import { h } from "../dom.js";
import { ask } from "../form.js";
import { size, span } from "../format.js";
import { badge, field, toast } from "../parts.js";
import { poll } from "../poll.js";
import { table } from "../table.js";
import { deleteTopic } from "./topic_changes.js";

// settingValue also says a duration or a size as people do.
function settingValue(name, value) {
  const n = Number(value), gloss = n < 1000 || !Number.isSafeInteger(n) ? null : name.endsWith(".ms") ? span(n) : name.endsWith(".bytes") ? size(n) : null;
  return [h("span.mono", line(value)), gloss && h("span.muted", `  ·  ${gloss}`)];
}

// editSetting changes the setting s through the route at path. The server names the risks of
// a change, and makes one that has any only once it is confirmed.
function editSetting(path, s, changed) {
  const input = h("input.mono", { name: "value", value: s.value, autocomplete: "off", spellcheck: "false" });
  const reset = h("input", { name: "reset", type: "checkbox", onchange: () => (input.disabled = reset.checked) });
  async function save(value, confirmed, isOpen) {
    const { risks } = await post(path, { setting: s.name, value, confirmed });
    if (!risks) return toast(`${value == null ? "Reset" : "Changed"} ${s.name}.`), changed();
    if (!isOpen()) throw new Error("nothing was changed, since that needs a confirmation");
    ask({
      title: `Change ${s.name}?`, action: "Change it", dismiss: "Keep it", destroys: true,
      fields: [h("p", "From ", settingValue(s.name, s.value), " to ", value == null ? "its default" : settingValue(s.name, value)), risks.map((risk) => h("p.warn", risk))],
      submit: (_, isOpen) => save(value, true, isOpen),
    });
  }
  ask({
    title: `Edit ${s.name}`, action: "Save",
    fields: [
      field("Value", input, s.doc),
      s.worker != null && h("p.muted", "The workers' code asks for ", settingValue(s.name, s.worker), ". A value saved here overrides that until it is reset."),
      ["topic", "operator"].includes(s.source) && h("label", reset, "Reset it, so that the default applies"),
    ],
    submit: (_, isOpen) => save(reset.checked ? null : input.value.trim(), false, isOpen),
  });
}

// settings lists what load returns. path returns the route that edits one, if they can be edited.
function settings(signal, path, load, below) {
  const edit = (s) => h("button.small", { "aria-label": `Edit ${s.name}`, onclick: () => editSetting(path(), s, loaded.refresh) }, "Edit");
  const list = table({
    empty: ["Not allowed", "Settings need the right DescribeConfigs."],
    columns: [
      { label: "Setting", key: (s) => s.name, cell: (s) => h("span.mono", s.name) },
      { label: "Value", kind: "clip", cell: (s) => settingValue(s.name, s.value) },
      { label: "Source", key: (s) => (s.source === "default" ? "z" : s.source), cell: (s) => (s.source === "default" ? h("span.muted", "default") : badge(s.source, "good")) },
      { label: "Meaning", kind: "prose", cell: (s) => s.doc ?? "No effect." },
      ...(path ? [{ label: h("span.unseen", "Actions"), cell: edit }] : []),
    ],
  });
  const loaded = poll(signal, [list.node, below], async () => list.set(await load()), 10000);
  return loaded;
}

export function topicSettings(route, editable) {
  const { signal, encoded } = route;
  const deleter = editable && h("div.row", h("button.danger", { onclick: () => deleteTopic(route) }, "Delete topic"));
  return settings(signal, editable && (() => `topic/setting?${route.pin}`), async () => {
    const { settings, docs } = await get(`topic?name=${encoded}`, signal);
    return (settings ?? []).map((s) => ({ ...s, doc: docs[s.name] })).filter((s) => s.doc || !s.default);
  }, deleter);
}

export const queueSettings = ({ signal, encoded }) => settings(signal, () => `queue/setting?name=${encoded}`, () => get(`queue/settings?name=${encoded}`, signal));
