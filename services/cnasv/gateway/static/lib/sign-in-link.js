// Signs in with the token of a link: /#token=…. A URL fragment is never sent to a server.

import { retryOnOutage, signIn } from "./api.js";
import { useAction } from "./resource.js";
import { replaceRoute } from "./router.js";
import { tabStorage } from "./store.js";
import { useLayoutEffect } from "./ui.js";

/**
 * Signs in if the URL has a token, and returns the `useAction` state of that request.
 * The token is removed from the address bar and the history at once. It stays in session storage
 * until the gateway responds, so that it survives a reload or an outage.
 */
export function useSignInLink() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  const action = useAction();

  async function signInWithToken(encodedToken) {
    tabStorage.set("link", encodedToken);
    try {
      await retryOnOutage(() => signIn(decodeURIComponent(encodedToken)));
    } finally {
      tabStorage.set("link", null);
    }
  }

  useLayoutEffect(() => {
    const pendingToken = token ?? (!action.busy && tabStorage.get("link"));
    if (pendingToken) action.run(() => signInWithToken(pendingToken));
    if (token) replaceRoute("#/");
  }, [token]);

  return { ...action, busy: action.busy || Boolean(token) };
}
