import { line } from "./bytes.js";
import { h } from "./dom.js";
import { href } from "./route.js";

const themes = ["system", "light", "dark"];

// A browser may forbid storage, and the theme then lasts until a reload.
function stored(theme) {
  try {
    return theme ? localStorage.setItem("raftwood-theme", theme) : localStorage.getItem("raftwood-theme");
  } catch {
    return null;
  }
}

const root = document.documentElement;
root.dataset.theme = stored() ?? themes[0];

function themeButton() {
  const label = () => `Theme: ${root.dataset.theme}`;
  const onclick = ({ target }) => {
    stored((root.dataset.theme = themes[(themes.indexOf(root.dataset.theme) + 1) % themes.length]));
    target.textContent = label();
  };
  return h("button.small", { id: "theme", onclick }, label());
}

export const brand = () => h("div.brand", h("img", { src: "assets/logo.svg", alt: "" }), "Raftwood");

export function sidebar(sections, user, logout) {
  const entry = ([section, { label, icon }]) =>
    h("a", { href: href(section) }, h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icon })), label);
  return h("aside.side", brand(),
    h("nav", { "aria-label": "Sections" }, [...sections].map(entry)),
    h("footer",
      user && [h("p.muted", "Logged in as ", h("b", line(user))), h("button.small", { id: "logout", onclick: logout }, "Log out")],
      themeButton()));
}
