import { get } from "../api.js";
import { textOf } from "../bytes.js";
import { h } from "../dom.js";
import { size } from "../format.js";

// exports has the buttons that copy and download all of a record's "key" or "value", or the "record" as JSON.
export function exports(topic, id, part) {
  const path = `download?${new URLSearchParams({ topic, id, part })}`;
  const file = `${topic}-${id.replace(":", "-")}.${part === "record" ? "json" : part}`;
  const outcome = h("span.muted", { role: "status" }); // a toast would lie behind the drawer
  const onclick = () => get(path).then(copy).catch((error) => `Not copied: ${error.message}`).then((said) => (outcome.textContent = said));
  return h("div.row",
    h("button.small", { "aria-label": `Copy the ${part}`, onclick }, part === "record" ? "Copy as JSON" : "Copy"),
    h("a.button.small", { "aria-label": `Download the ${part}`, href: `api/${path}`, download: file }, "Download"),
    outcome);
}

// copy uses base64 for what a clipboard would not keep: bytes that are not UTF-8, and NUL.
async function copy(bytes) {
  const text = bytes.includes(0) ? null : textOf(bytes);
  await toClipboard(text ?? btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")));
  return `Copied ${size(bytes.length)}${text == null ? ", as base64" : ""}`;
}

// A page has navigator.clipboard only under TLS or on loopback.
function toClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => (event.preventDefault(), event.clipboardData.setData("text/plain", text));
  addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  removeEventListener("copy", fill);
  if (!copied) throw new Error("the browser refused; use Download");
}
