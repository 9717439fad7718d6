import { line } from "./bytes.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { href } from "./route.js";

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export const link = (section, name, tab, query) => h("a", { href: href(section, name, tab, query) }, line(name));

export const heading = (title, ...actions) => h("div.heading", h("h1", title), actions);

// trail is the title of the one thing in a section that a route names.
export const trail = (label, route) => [h("a", { href: href(route.section) }, label), line(route.bytes)];

export const state = (title, text) => h("div.state", h("h2", title), text && h("p", text));

export function failure(error) {
  const title = { 400: "That cannot be shown", 401: "Not logged in", 403: "Not allowed", 404: "Not found" }[error.status] ?? "No answer from the cluster";
  return h("div", { role: "alert" }, state(title, sentence(error.message)));
}

// tone is good, warn, bad or muted.
export const badge = (text, tone) => h(`span.badge.${tone}`, text);

export function health(leaderless, underReplicated) {
  if (leaderless) return badge(`${count(leaderless)} leaderless`, "bad");
  return underReplicated ? badge(`${count(underReplicated)} under-replicated`, "warn") : badge("Healthy", "good");
}

// stats takes [label, value, tone] for each figure.
export const stats = (...figures) =>
  h("dl.panel.stats", figures.map(([label, value, tone]) => h("div", h("dt", label), h(`dd.${tone || ""}`, value))));

// tally is a count that draws the eye only if it is not zero.
export const tally = (n, tone = "") => h(`span.${n ? tone : "muted"}`, count(n));

export const bar = (n, most) => [
  h("svg.bar", { "aria-hidden": "true" }, h("rect", { height: "100%", width: `${n && most ? (100 * n) / most : 0}%` })),
  h("span.beside", tally(n)),
];

export const most = (rows, pick) => rows.reduce((top, row) => Math.max(top, pick(row) ?? 0), 0);

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

let toastTimer;

// toast shows text for a moment, or if it is lasting until the next toast or a click on it.
export function toast(text, lasting) {
  const node = document.getElementById("toast");
  node.textContent = text;
  clearTimeout(toastTimer);
  node.onclick = () => node.replaceChildren();
  if (!lasting) toastTimer = setTimeout(node.onclick, 5000);
}
