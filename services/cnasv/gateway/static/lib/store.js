// Global state: observable stores, and JSON wrappers for web storage.

import { useLayoutEffect, useState } from "./ui.js";

/** Creates an observable value. Components that call `use` render again when it changes. */
export function createStore(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(newValue) {
      if (newValue === value) return;
      value = newValue;
      listeners.forEach((listener) => listener({}));
    },
    use() {
      const [, forceUpdate] = useState();
      useLayoutEffect(() => {
        listeners.add(forceUpdate);
        return () => listeners.delete(forceUpdate);
      }, []);
      return value;
    },
  };
}

/** Wraps a web storage as JSON. If the browser blocks it, reads give null and writes are lost. */
const createJsonStorage = (storageName) => ({
  get(key) {
    try {
      return JSON.parse(window[storageName].getItem(`cnasv ${key}`));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      if (value === null) window[storageName].removeItem(`cnasv ${key}`);
      else window[storageName].setItem(`cnasv ${key}`, JSON.stringify(value));
    } catch {
      // The quota is exceeded, or storage is blocked.
    }
  },
});

export const persistentStorage = createJsonStorage("localStorage");
export const tabStorage = createJsonStorage("sessionStorage");
