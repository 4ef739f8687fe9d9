// Calls the server. The token lives only as long as the tab, and is never a cookie.

export class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? `The server answered ${status}. Try again.`);
    this.status = status;
    this.body = body;
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);
export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const pathOf = (task) => `tasks/${encodeURIComponent(task.task ?? task)}`;

let signIn = async () => false;

/** `ask` resolves to whether the person has given a new token, with which the request is then sent again. */
export const whenTokenExpires = (ask) => (signIn = ask);

export async function send(method, path, options = {}) {
  const { json, file, query = {}, signal } = options;
  const type = file ? "application/octet-stream" : "application/json";
  const headers = { "Content-Type": type, ...authorization() };
  const body = file ?? JSON.stringify(json);
  let response;
  try {
    response = await fetch(`v1/${path}?${queryString(query)}`, { method, headers, body, signal });
  } catch {
    throw new Error("The server cannot be reached. Check that it is running, and try again.");
  }
  if (response.ok) return response;
  if (response.status === 401 && (await signIn())) return send(method, path, { ...options, signal: undefined });
  if (response.status === 401) throw new Refusal(401, { error: { message: "You are signed out. Sign in again." } });
  throw new Refusal(response.status, await response.json().catch(() => null));
}

export const call = async (...request) => (await send(...request)).json();
export const get = (path, query) => call("GET", path, { query });
/** With the `revision` that the screen shows, the server refuses to overwrite what has changed since. */
export const post = (path, json = {}, revision = null) => call("POST", path, { json, query: { revision } });

/** No token has characters beyond ASCII, and a browser would refuse to send some of them. */
function authorization() {
  const token = sessionStorage.getItem("token") ?? "";
  return /^[ -~]+$/.test(token) ? { Authorization: `Bearer ${token}` } : {};
}

function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  );
  return new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== ""));
}
