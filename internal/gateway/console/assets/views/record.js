import { get } from "../api.js";
import { bytesOf, hexDump, indented, isCut, line, textOf, visible } from "../bytes.js";
import { h, patch } from "../dom.js";
import { modal } from "../form.js";
import { count, size, time } from "../format.js";
import { failure, state } from "../parts.js";
import { enterRecord, leaveRecord } from "../route.js";
import { exports } from "./export.js";

// inspect opens the record at PARTITION:OFFSET in a drawer.
export async function inspect(topic, id) {
  const body = h("div.stack", state("Loading…"));
  const top = h("div.row", h("h2", "Record ", line(id)), h("button.small.push", { onclick: () => drawer.close() }, "Close"));
  const drawer = modal("dialog.drawer", "Record", h("div.stack", top, body));
  enterRecord(id);
  drawer.addEventListener("close", leaveRecord);
  let r;
  try {
    r = await get(`record?${new URLSearchParams({ topic, id })}`);
  } catch (error) {
    if (error.status === 401) addEventListener("loggedin", () => drawer.isConnected && (drawer.remove(), inspect(topic, id)), { once: true });
    return body.replaceChildren(failure(error));
  }
  const facts = (pairs) => h("dl.facts", pairs.map(([name, value]) => [h("dt", name), h("dd", value)]));
  body.replaceChildren(
    facts([["Topic", line(topic)], ["Partition", r.partition], ["Offset", r.offset], ["Time", time(r.time)]]),
    exports(topic, id, "record"),
    content("Key", r.key, exports(topic, id, "key")),
    content("Value", r.value, exports(topic, id, "value")),
    h("h2", "Headers"),
    h("div.mono", r.headers.length ? facts(r.headers.map(({ key, value }) => [line(key), line(value)])) : h("span.muted", "none")),
    h("p.muted", r.headerCount > r.headers.length && `The first ${count(r.headers.length)} of ${count(r.headerCount)}.`));
}

// content offers the forms that the bytes can be read in.
function content(title, value, tools) {
  if (!value?.size) return h("div.row", h("h2", title), h("span.mono", line(value)));
  const node = h("div.stack"), bytes = bytesOf(value), text = textOf(value), json = text && indented(text);
  const forms = Object.entries({ JSON: json, Text: text, Hex: hexDump(bytes) }).filter(([, shown]) => shown);
  const draw = ([chosen, shown]) => patch(node,
    h("div.row", h("h2", title), h("span.muted", isCut(value) ? `the first ${size(bytes.length)} of ${size(value.size)}` : size(value.size)),
      h("div.row.push", forms.map((form) => h("button.small", { "aria-pressed": String(form[0] === chosen), onclick: () => draw(form) }, form[0])))),
    h(chosen === "Hex" ? "pre.content.hex" : "pre.content", { tabindex: 0, "aria-label": title }, visible(shown, true)));
  draw(forms[0]);
  return h("div.stack", node, tools);
}
