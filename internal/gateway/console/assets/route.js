// A view's URL is #/SECTION/NAME/TAB?QUERY. The name stays percent-encoded, as a
// group's need not be UTF-8.

import { bytesOf } from "./bytes.js";

export function current() {
  const [path, query] = location.hash.slice(2).split(/\?(.*)/s);
  const [section, encoded = "", tab = ""] = path.split("/");
  const bytes = Uint8Array.from(encoded.match(/%[0-9a-f]{2}|./gis) ?? [], (s) => (s.length > 1 ? parseInt(s.slice(1), 16) : s.charCodeAt(0)));
  return { section, tab, bytes, encoded: encode(bytes), name: new TextDecoder().decode(bytes), query: new URLSearchParams(query) };
}

function encode(bytes) {
  const plain = (byte) => /[\w.-]/.test(String.fromCharCode(byte));
  return Array.from(bytes, (byte) => (plain(byte) ? String.fromCharCode(byte) : `%${byte.toString(16).padStart(2, "0")}`)).join("");
}

export function href(section, name, tab, query) {
  const path = [section, name != null && encode(bytesOf(name)), tab].filter(Boolean).join("/");
  return `#/${path}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

// changed returns a URL's fragment with changes to its query. An empty value removes its name.
export function changed(changes, hash = location.hash) {
  const [path, text] = hash.split(/\?(.*)/s), query = new URLSearchParams(text);
  for (const [name, value] of Object.entries(changes)) value ? query.set(name, value) : query.delete(name);
  return (path || "#/") + (query.size ? `?${query}` : "");
}

let shown = null; // the fragment that the page stands for

// arrive says what differs between the page and the URL: the "view", only that a "record" has closed, or nothing.
export function arrive() {
  const before = shown;
  shown = changed({});
  if (before === shown) return null;
  return before && changed({ record: null }, before) === shown ? "record" : "view";
}

// remember notes part of a view's state in its URL, without leaving the view.
export const remember = (changes) => history.replaceState(history.state, "", (shown = changed(changes)));

// keep notes state that is too large or too slight for the URL. It lasts through a reload, and Back finds it again.
export const keep = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");
export const kept = (name) => history.state?.[name];

// enterRecord makes an open record a step in the history, so that Back closes it.
export function enterRecord(id) {
  if (current().query.get("record") !== id) history.pushState({ ...history.state, stepped: true }, "", (shown = changed({ record: id })));
}

// leaveRecord undoes that step. A record that was reached by a link has none.
export function leaveRecord() {
  if (current().query.has("record")) kept("stepped") ? history.back() : remember({ record: null });
}
