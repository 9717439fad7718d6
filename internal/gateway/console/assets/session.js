// Keeps the page in step with the login, which all tabs share. When a session ends, the
// views and their dialogs are set aside, and come back if the same user logs in.

import { get, post } from "./api.js";
import { failure, sentence, toast } from "./parts.js";
import { login } from "./views/login.js";

const app = document.getElementById("app"), otherTabs = new BroadcastChannel("session");
let build, user = null, aside = null;

// startSession shows what shell(user) returns, once there is a user or none is needed.
// The event "loggedin" says that the views are on the page, for the first time or again.
export function startSession(shell) {
  build = shell;
  check();
}

const check = () => get("session").then(follow, (error) => app.hasChildNodes() || app.append(failure(error)));

function follow(session) {
  if (session.login && !session.user) return askLogin();
  // Reloading leaves nothing of the last user in the page.
  if (user != null && user !== session.user) return location.reload();
  if (user == null) app.replaceChildren(build(session.user));
  else if (aside) restore();
  else if (!session.login) return;
  user = session.user;
  dispatchEvent(new Event("loggedin"));
}

function askLogin() {
  if (app.querySelector(".login")) return;
  if (user != null) aside = { shell: app.firstChild, dialogs: [...document.querySelectorAll("dialog")], title: document.title };
  aside?.dialogs.forEach((dialog) => dialog.remove());
  document.title = "Log in · Raftwood";
  app.replaceChildren(login(aside && "Your session has ended. Log in again to go on where you were.", (session) => {
    otherTabs.postMessage("login");
    follow(session);
  }));
  app.querySelector("input").focus();
}

function restore() {
  app.replaceChildren(aside.shell);
  for (const dialog of aside.dialogs.filter((each) => each.open)) {
    dialog.removeAttribute("open"); // it stopped being modal when it left the page
    document.body.appendChild(dialog).showModal();
  }
  [document.title, aside] = [aside.title, null];
}

export async function logout() {
  try {
    await post("logout", {});
  } catch (error) {
    return toast(`Still logged in. ${sentence(error.message)}`);
  }
  otherTabs.postMessage("logout");
  location.reload();
}

otherTabs.onmessage = ({ data }) => (data === "logout" ? location.reload() : check());
// The refusal may be that of an earlier session, so the broker is asked about the present one.
addEventListener("loggedout", check);
