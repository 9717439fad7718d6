import { h, patch } from "./dom.js";
import { failure, sentence, state } from "./parts.js";

const isFinal = (error) => [400, 401, 403, 404].includes(error.status);

// poll calls refresh now, and then after each pause while the page is visible,
// until signal aborts or a refusal is final; a new login starts it again.
// node holds body, or says why not. After a passing failure it shows the last
// result, dimmed. refresh may return the reason why its result is incomplete.
// tools are nodes elsewhere that are offered only while body is shown.
export function poll(signal, body, refresh, pause = 3000, tools = []) {
  for (const tool of tools) tool.hidden = true;
  const notice = h("div.stack", h("div.panel", state("Loading…")));
  const content = h("div.stack", { hidden: true }, body);
  let timer, running, again;

  async function run() {
    clearTimeout(timer);
    if (signal.aborted) return;
    if (running) return void (again = true);
    [running, again] = [true, false];
    const began = performance.now();
    let error, gap;
    try {
      gap = await refresh();
    } catch (caught) {
      if (!("status" in caught)) reportError(caught);
      error = caught;
    }
    running = false;
    if (signal.aborted) return;
    show(error, gap);
    if (error?.status === 401) addEventListener("loggedin", run, { once: true, signal });
    if (again) run();
    // A cluster that answers slowly is asked less often.
    else if (error ? !isFinal(error) : pause) timer = setTimeout(runIfSeen, Math.max(pause || 3000, 2 * (performance.now() - began)));
  }

  function runIfSeen() {
    if (document.hidden) document.addEventListener("visibilitychange", run, { once: true, signal });
    else run();
  }

  function show(error, gap) {
    content.hidden = error ? content.hidden || isFinal(error) : false;
    for (const tool of tools) tool.hidden = content.hidden;
    content.classList.toggle("stale", !!error);
    if (!error) patch(notice, gap && h("p.banner", { role: "alert" }, sentence(gap)));
    else if (content.hidden) patch(notice, h("div.panel", failure(error)));
    else patch(notice, h("p.banner", { role: "alert" }, `Out of date. ${sentence(error.message)}`));
  }

  queueMicrotask(run);
  return { node: h("div.stack", notice, content), refresh: run };
}
