// Calls the server. The token lives only as long as the tab, and is never a cookie.

export class SignInNeeded extends Error {}

export const setToken = (token) => sessionStorage.setItem("token", token);
export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const pathOf = (task) => `tasks/${encodeURIComponent(task.task ?? task)}`;

export async function send(method, path, { json, file, query = {} } = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().filter(Boolean).map((one) => [name, one]));
  const headers = { "Content-Type": file ? "application/octet-stream" : "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem("token")}`;
  let response;
  try {
    response = await fetch(`v1/${path}?${new URLSearchParams(pairs)}`, { method, headers, body: file ?? JSON.stringify(json) });
  } catch {
    throw new Error("The server cannot be reached. Check that it is running, and try again.");
  }
  if (response.ok) return response;
  const reason = (await response.json().catch(() => null))?.error?.message ?? `The server answered ${response.status}.`;
  throw new (response.status === 401 ? SignInNeeded : Error)(reason);
}

export const call = async (...request) => (await send(...request)).json();
export const get = (path, query) => call("GET", path, { query });
export const post = (path, json = {}) => call("POST", path, { json });
