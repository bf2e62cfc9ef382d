// Hooks that load API resources and run asynchronous actions.

import { getJson } from "./api.js";
import { useCallback, useEffect, useState } from "./ui.js";

export const POLL_INTERVAL_MS = 2000;

/**
 * Fetches `path`, unless it is falsy, and returns `{data, error, reload}`.
 * It retries after an outage, and polls while `shouldPoll(data)` is true and the tab is visible.
 * Meanwhile `data` is the last successful response.
 */
export function useResource(path, shouldPoll = () => false) {
  const [state, setState] = useState({});
  const [reloadCount, setReloadCount] = useState(0);
  const reload = useCallback(() => setReloadCount((count) => count + 1), []);

  useEffect(() => {
    if (!path) return;
    const controller = new AbortController();
    let timer;
    const scheduleReload = () => {
      timer = setTimeout(() => (document.hidden ? scheduleReload() : reload()), POLL_INTERVAL_MS);
    };
    getJson(path, controller.signal).then(
      (data) => {
        setState({ path, data });
        if (shouldPoll(data)) scheduleReload();
      },
      (error) => {
        if (controller.signal.aborted) return;
        const isTransient = error.isTransient ?? true;
        setState((previous) => {
          const hasStaleData = previous.path === path && previous.data;
          return isTransient && hasStaleData ? previous : { path, error };
        });
        if (isTransient) scheduleReload();
      },
    );
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [path, reloadCount]);

  return { ...(state.path === path && state), reload };
}

/** Makes `useResource` poll indefinitely, when passed as `shouldPoll`. */
export const pollAlways = () => true;

/** Returns `{run, busy, error}`, where `run(action)` awaits `action` and tracks its state. */
export function useAction() {
  const [state, setState] = useState({ busy: false });
  async function run(action) {
    setState({ busy: true });
    try {
      await action();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error });
    }
  }
  return { ...state, run };
}
