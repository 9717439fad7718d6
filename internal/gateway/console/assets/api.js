// The routes that these call are internal to the console. An integer of more
// than 15 digits comes as a string, so that it stays exact.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch {
    throw new Refusal(0, "the broker that serves this console does not answer");
  }
  if (response.ok && response.headers.has("Content-Disposition")) return new Uint8Array(await response.arrayBuffer());
  const body = await response.json().catch(() => null);
  // An answer that lacks rows or figures keeps the reason in its property incomplete.
  if (response.ok && body) return body.incomplete ? Object.assign(body.partial, { incomplete: body.incomplete }) : body;
  if (response.status === 401 && path !== "login") {
    dispatchEvent(new Event("loggedout"));
    throw new Refusal(401, "the session had ended, so this was not done");
  }
  const unworded = response.status === 503 ? "the broker is starting, or has stopped" : `the broker answered with status ${response.status}`;
  throw new Refusal(response.status, body?.error ?? unworded);
}

export const get = (path, signal) => call(path, { signal });

export const post = (path, body, signal) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal });
