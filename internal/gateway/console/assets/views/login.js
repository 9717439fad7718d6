import { post } from "../api.js";
import { h } from "../dom.js";
import { form } from "../form.js";
import { field } from "../parts.js";
import { brand } from "../shell.js";

export function login(notice, enter) {
  const fields = [
    brand(),
    h("p.muted", notice ?? "Log in as a user of this cluster."),
    field("User", h("input", { name: "user", required: true, autocomplete: "username", autocapitalize: "none", spellcheck: "false" })),
    field("Password", h("input", { name: "password", type: "password", required: true, autocomplete: "current-password" })),
  ];
  return form("form.panel.login", fields, h("button.primary", "Log in"), async (given) => enter(await post("login", given)));
}
