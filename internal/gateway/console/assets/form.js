import { h } from "./dom.js";
import { sentence, toast } from "./parts.js";

// Without an answer from the cluster, a change may have been made all the same.
function explain(error) {
  const unsure = [0, 502, 504].includes(error.status) && !error.message.includes("not written");
  return sentence(error.message) + (unsure ? " It may still take effect, so look before you try again." : "");
}

// form hands its fields' values to submit, one try at a time, and shows what that throws.
export function form(selector, fields, buttons, submit) {
  const problem = h("p.banner", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    problem.replaceChildren();
    try {
      await submit(Object.fromEntries(new FormData(node)));
    } catch (error) {
      problem.textContent = sentence(error.message);
    }
    node.ariaBusy = null;
  }
  const node = h(selector, { onsubmit }, fields, problem, buttons);
  return node;
}

// modal shows content until it is closed, or the view changes.
export function modal(selector, label, content) {
  const node = h(selector, { "aria-label": label }, content);
  node.addEventListener("close", () => node.remove());
  document.body.append(node);
  node.showModal();
  return node;
}

// ask shows a form in a dialog, which closes once submit has succeeded. One that destroys has a red button.
// submit takes the fields' values, and a function that says whether the dialog is still open.
export function ask({ title, fields, action, dismiss = "Cancel", destroys, submit }) {
  // The second half of a double click may land on a dialog that the first half opened, and must not confirm it.
  const submitter = h(destroys ? "button.primary.danger" : "button.primary", { onclick: (event) => event.detail < 2 }, action);
  const buttons = h("div.actions", h("button", { type: "button", onclick: () => node.close() }, dismiss), submitter);
  const node = modal("dialog", title, form("form.stack", [h("h2", title), fields], buttons, async (values) => {
    busy = true;
    try {
      await submit(values, () => node.isConnected);
      if (dismissed) toast(`"${title}" succeeded.`, true);
      node.close();
    } catch (error) {
      if (dismissed) toast(`"${title}" failed. ${explain(error)}`, true);
      throw new Error(explain(error));
    } finally {
      busy = false;
    }
  }));
  // Nothing takes a request back from the cluster, so its outcome is still told.
  let busy = false, dismissed = false;
  node.addEventListener("close", () => {
    if ((dismissed = busy)) toast(`"${title}" has gone to the cluster, and may still take effect. Its outcome will show here.`, true);
  });
}

// pairs reads lines of NAME=VALUE.
export function pairs(text, what) {
  return text.split(/\r?\n/).filter((line) => line.trim()).map((line) => {
    const [name, value] = line.split(/=(.*)/s);
    if (value === undefined || !name.trim()) throw new Error(`${what}: "${line.slice(0, 80)}" is not NAME=VALUE`);
    return [name.trim(), value];
  });
}
