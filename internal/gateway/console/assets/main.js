import { h } from "./dom.js";
import { state } from "./parts.js";
import { arrive, current, href } from "./route.js";
import { logout, startSession } from "./session.js";
import { sidebar } from "./shell.js";
import { delays } from "./views/delays.js";
import { group, groups } from "./views/groups.js";
import { overview } from "./views/overview.js";
import { queue, queues } from "./views/queues.js";
import { quotas } from "./views/quotas.js";
import { schedules } from "./views/schedules.js";
import { topic } from "./views/topic.js";
import { topics } from "./views/topics.js";
import { transactions } from "./views/transactions.js";
import { users } from "./views/users.js";

// A view takes its route, with a signal that aborts when it is left, and returns its nodes.
const sections = new Map([
  ["", { label: "Overview", all: overview, icon: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3" }],
  ["topics", { label: "Topics", all: topics, one: topic, icon: "M2.5 4h9M2.5 8h11M2.5 12h7" }],
  ["groups", { label: "Groups", all: groups, one: group, icon: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z" }],
  ["queues", { label: "Queues", all: queues, one: queue, icon: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14" }],
  ["delays", { label: "Delays", all: delays, icon: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5" }],
  ["schedules", { label: "Schedules", all: schedules, icon: "M2.5 3.5h11v10h-11zM2.5 6.5h11M5.5 2v3M10.5 2v3" }],
  ["transactions", { label: "Transactions", all: transactions, icon: "M2.5 5.5h11L11 3M13.5 10.5h-11L5 13" }],
  ["users", { label: "Users", all: users, icon: "M8 2.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM3 13.5c.5-2.5 2.5-3.5 5-3.5s4.5 1 5 3.5" }],
  ["quotas", { label: "Quotas", all: quotas, icon: "M3 12.5a6 6 0 1110 0zM8 10l2.5-3.5" }],
]);

const app = document.getElementById("app");
const main = h("main", { tabindex: -1 });
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.remove();
    if (!dialog.matches(".drawer")) dialog.close(); // which tells a form that it was dismissed
  }
}

function show() {
  leave();
  const route = { ...current(), signal: leaving.signal }, section = sections.get(route.section);
  const view = route.encoded ? section?.one : section?.all;
  main.replaceChildren(h("div.stack", view ? view(route) : h("div.panel", state("Not found", "The console has no such page."))));
  document.title = [route.name.slice(0, 80), section?.label, "Raftwood"].filter(Boolean).join(" · ");
  for (const a of app.querySelectorAll(".side nav a")) a.ariaCurrent = a.hash === href(route.section) ? "page" : null;
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function follow() {
  // While a login is asked for, the view waits off the page.
  const change = main.isConnected && arrive();
  if (change === "view") show();
  else if (change === "record") document.querySelector("dialog.drawer")?.close();
}

addEventListener("hashchange", follow);
addEventListener("loggedin", follow);
addEventListener("keydown", (event) => {
  const filter = app.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  filter.focus();
});

startSession((user) => h("div.shell", sidebar(sections, user, logout), main));
