// Hash-based routing. Every view has a URL, so it can be shared or reloaded.

import { createStore } from "./store.js";

function parseCurrentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { segments: path.split("/").filter(Boolean), query: new URLSearchParams(search) };
}

/** Holds the current route as `{segments, query}`. */
export const routeStore = createStore(parseCurrentRoute());
addEventListener("hashchange", () => routeStore.set(parseCurrentRoute()));

/** Changes the route, and adds an entry to the browser's history. */
export function navigate(hash) {
  location.hash = hash;
}

/** Changes the route without adding an entry to the browser's history. */
export function replaceRoute(hash) {
  history.replaceState(null, "", hash);
  routeStore.set(parseCurrentRoute());
}

/** Sets one query parameter of the current route. */
export function setQueryParameter(name, value) {
  const { segments, query } = parseCurrentRoute();
  query.set(name, value);
  replaceRoute(`#/${segments.join("/")}?${String(query).replaceAll("%2C", ",")}`);
}
