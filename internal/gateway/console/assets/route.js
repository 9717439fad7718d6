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

// remember notes part of a view's state in its URL, without leaving the view.
export function remember(changes) {
  const { query } = current();
  for (const [name, value] of Object.entries(changes)) value ? query.set(name, value) : query.delete(name);
  history.replaceState(null, "", (location.hash.split("?")[0] || "#/") + (query.size ? `?${query}` : ""));
}
