// Shows what clients wrote. A value is a string, or { base64, size } with
// perhaps only the first of its bytes, or null.

import { h } from "./dom.js";
import { size } from "./format.js";

export function bytesOf(value) {
  if (value instanceof Uint8Array) return value;
  if (typeof value === "string") return new TextEncoder().encode(value);
  return Uint8Array.from(atob(value.base64), (c) => c.charCodeAt(0));
}

export const isCut = (value) => value.size > bytesOf(value).length;

// textOf returns null for bytes that are not UTF-8.
export function textOf(value) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytesOf(value), { stream: isCut(value) });
  } catch {
    return null;
  }
}

// Controls, and whatever else is invisible or turns the writing around. The
// joiners stay, since emoji and several scripts need them.
const hidden = /((?:(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])+)/u;
const hiddenButLayout = new RegExp(hidden.source.replace("[", "[\\n\\t"), "u");
const escapes = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const hex = (n) => n.toString(16).padStart(2, "0");

function escape(c) {
  const code = c.codePointAt(0);
  return escapes[c] ?? (code < 0x80 ? `\\x${hex(code)}` : `\\u{${hex(code)}}`);
}

export function visible(text, multiline) {
  const parts = text.split(multiline ? hiddenButLayout : hidden);
  return h("bdi", parts.map((part, i) => (i % 2 ? h("span.escape", Array.from(part, escape).join("")) : part || null)));
}

// line shows a value, or a name, in a line of bounded length.
export function line(value) {
  const maxChars = 512, maxHex = 24;
  if (value == null) return h("span.muted", "null");
  const bytes = bytesOf(value), text = textOf(value), whole = value.size ?? bytes.length;
  if (whole === 0) return h("span.muted", "empty");
  if (text == null) {
    const start = Array.from(bytes.subarray(0, maxHex), hex).join(" ");
    return [h("span.chip.muted", "binary"), start, whole > maxHex && "…"];
  }
  return [visible(text.slice(0, maxChars).toWellFormed()), (text.length > maxChars || isCut(value)) && h("span.muted", `… (${size(whole)})`)];
}

// searchable is a name as a filter and a sort see it.
export const searchable = (name) => (typeof name === "string" ? name : new TextDecoder().decode(bytesOf(name)));

export function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const ascii = row.map((b) => (b >= 32 && b < 127 ? String.fromCharCode(b) : ".")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${row.map(hex).join(" ").padEnd(47)}  ${ascii}`);
  }
  return lines.join("\n");
}

// indented lays out a JSON object or array, or returns null. It works on the
// text, so that large numbers and repeated keys stay as they were written.
export function indented(text) {
  const maxDepth = 32;
  try {
    if (!(JSON.parse(text) instanceof Object)) return null;
  } catch {
    return null;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, maxDepth))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + newline();
    if (token === "}" || token === "]") return depth--, newline() + token;
    return token === "," ? `,${newline()}` : token === ":" ? ": " : token.trim();
  });
}
