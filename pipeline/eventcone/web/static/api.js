// HTTP requests, periodic tasks and page URLs.

/** Longer than any query takes. Without it, a silently dropped connection would block the page indefinitely. */
const REQUEST_TIMEOUT_MS = 15000;

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function buildUrl(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  return String(query) ? `${path}?${query}` : path;
}

export async function sendRequest(path, parameters, options = {}) {
  const response = await fetch(buildUrl(path, parameters), {
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    ...options,
  }).catch(() => Promise.reject(new HttpError(0, "eventcone does not answer")));
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  if (response.status < 400) return response;
  throw new HttpError(response.status, (await response.json().catch(() => ({}))).error ?? response.statusText);
}

/** An `options.signal` replaces the timeout, for a request that reads many tracks. */
export const getJson = async (path, parameters, options) => (await sendRequest(path, parameters, options)).json();

export async function postJson(path, parameters, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await sendRequest(path, parameters, options)).json();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `task` every `intervalMs` while the tab is visible, until `signal` aborts. Calls never overlap. */
export async function runPeriodically(signal, intervalMs, task) {
  while (!signal.aborted) {
    if (!document.hidden) await task().catch((error) => error instanceof HttpError || console.error(error));
    await sleep(document.hidden ? 300 : intervalMs);
  }
}

export const toPageUrl = (page, parameters) => buildUrl(`#${page}`, parameters);

/** Sets the URL to `page` with `parameters`, without rendering the page again. */
export const replacePageUrl = (page, parameters) => history.replaceState(null, "", toPageUrl(page, parameters));
