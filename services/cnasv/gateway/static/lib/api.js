// A client for the public REST API, and the browser session that authenticates it.

import { createStore, persistentStorage } from "./store.js";

const API_ROOT = "api/v1/";
const RETRY_DELAY_MS = 2000;
/** No response (0), or a status which means that the gateway or its database is unavailable. */
const OUTAGE_STATUSES = [0, 502, 503, 504];

/** Holds `{user, admin, key}`, or null. The key is valid only with the gateway's cookie. */
export const sessionStore = createStore(persistentStorage.get("session"));
/** Holds whether the latest request reached the service. */
export const reachabilityStore = createStore(true);

// Tabs share one cookie, so they must share its session key.
addEventListener("storage", () => {
  const storedSession = persistentStorage.get("session");
  if (storedSession?.key !== sessionStore.get()?.key) sessionStore.set(storedSession);
});

/** A failed request. `status` is the HTTP status, or 0 if there was no response. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return OUTAGE_STATUSES.includes(this.status);
  }
}

/** Percent-encodes each value of a path. Use it as a template tag: encodePath`jobs/${id}`. */
export function encodePath(strings, ...values) {
  return String.raw(strings, ...values.map(encodeURIComponent));
}

/** Returns a URL that carries the session key, for images and downloads, which send no headers. */
export function getAuthenticatedUrl(path, parameters = {}) {
  const query = new URLSearchParams({ ...parameters, session_key: sessionStore.get()?.key });
  return `${API_ROOT}${path}?${query}`;
}

/** Sends an authenticated request and returns its `Response`, or throws `ApiError`. */
export async function sendRequest(method, path, { json, body, headers, signal } = {}) {
  const sessionKey = sessionStore.get()?.key ?? "";
  headers = {
    "X-Session-Key": sessionKey,
    ...(json && { "Content-Type": "application/json" }),
    ...headers,
  };
  body ??= JSON.stringify(json);
  const response = await fetch(API_ROOT + path, { method, body, headers, signal }).catch(
    (error) => {
      if (error.name === "AbortError") throw error;
      reachabilityStore.set(false);
      throw new ApiError(0, "The service cannot be reached.");
    },
  );
  reachabilityStore.set(!OUTAGE_STATUSES.includes(response.status));
  if (response.ok) return response;
  // Another tab may have started a new session while this request was in flight.
  const latestSession = persistentStorage.get("session") ?? sessionStore.get();
  if (response.status === 401 && sessionKey === latestSession?.key) saveSession(null);
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, detail ?? `The service returned HTTP ${response.status}.`);
}

/** Sends a request and returns its parsed JSON body, or "" for status 204. */
export async function callApi(method, path, options) {
  const response = await sendRequest(method, path, options);
  return response.status === 204 ? response.text() : response.json();
}

/** Sends a GET request and returns its parsed JSON body. */
export const getJson = (path, signal) => callApi("GET", path, { signal });

/** Exchanges an API token for a session. */
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new ApiError(401, "A token must be printable ASCII text.");
  saveSession(await callApi("POST", "session", { headers: { Authorization: `Bearer ${token}` } }));
}

/** Ends the session on the server, and clears it locally even if that request fails. */
export async function signOut() {
  await callApi("DELETE", "session").finally(() => saveSession(null));
}

function saveSession(session) {
  persistentStorage.set("session", session);
  sessionStore.set(session);
}

/** Resolves after `milliseconds`. */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Calls `operation` until it succeeds or throws an error that is not transient. */
export async function retryOnOutage(operation) {
  while (true) {
    try {
      return await operation();
    } catch (error) {
      if (!error.isTransient) throw error;
      await sleep(RETRY_DELAY_MS);
    }
  }
}
