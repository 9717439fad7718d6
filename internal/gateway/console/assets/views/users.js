import { get } from "../api.js";
import { line, searchable } from "../bytes.js";
import { h } from "../dom.js";
import { badge, heading } from "../parts.js";
import { poll } from "../poll.js";
import { table } from "../table.js";

const named = (name, all) => (name === "*" || !name ? h("span.muted", all) : line(name));

const resource = (a) => (a.resource === "cluster" ? "cluster" : [`${a.resource} `, a.prefix ? [h("span.muted", "starting with "), line(a.name)] : named(a.name, "(all)")]);

export function users({ signal }) {
  const passwords = table({
    title: "Users with a password", empty: ["No users", "None has a stored password."],
    columns: [
      { label: "User", kind: "wide", key: (u) => searchable(u.name), cell: (u) => line(u.name) },
      { label: "Mechanisms", cell: (u) => u.mechanisms.join(", ") },
    ],
  });
  const acls = table({
    title: "ACLs", search: (a) => [a.user, a.operation, a.resource, a.name].join(" "), empty: ["No ACLs"],
    columns: [
      { label: "User", kind: "clip", key: (a) => a.user, cell: (a) => named(a.user, "everyone") },
      { label: "Operation", key: (a) => a.operation, cell: (a) => [a.deny ? badge("deny", "bad") : badge("allow", "good"), " ", a.operation] },
      { label: "On", kind: "wide", key: (a) => `${a.resource} ${a.name}`, cell: resource },
      { label: "From", kind: "clip", key: (a) => a.host, cell: (a) => named(a.host, "anywhere") },
    ],
  });
  const unlisted = h("p.muted", "Not listed are admin, and users who log in by certificate or token.");
  return [heading("Users"), poll(signal, [unlisted, passwords.node, acls.node], async () => {
    const report = await get("users", signal);
    passwords.set(report.users);
    acls.set(report.acls);
    return report.warning;
  }, 10000).node];
}
