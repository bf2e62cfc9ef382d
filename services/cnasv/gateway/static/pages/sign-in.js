// The sign-in form.

import { Field, Form } from "../components/controls.js";
import { Card, ErrorNotice } from "../components/display.js";
import { signIn } from "../lib/api.js";
import { html } from "../lib/ui.js";

/** Asks for a token or a whole sign-in link. `error` is the failure of a sign-in link, if any. */
export function SignInPage({ error }) {
  const submitToken = ({ token }) => signIn(token.trim().replace(/^.*#token=/, ""));
  const help = "From the link that “cnasv up” prints, or from your admin.";
  return html`
    <div class="sign-in">
      <h1>Sign in</h1>
      <p class="muted">Turn labelled images into a small, fast model.</p>
      <${Card}>
        <${ErrorNotice} error=${error} />
        <${Form} submitLabel="Sign in" onSubmit=${submitToken}>
          <${Field} label="Token" help=${help}>
            ${(inputProps) => html`
              <input
                name="token"
                type="password"
                autocomplete="current-password"
                required
                autofocus
                ...${inputProps}
              />
            `}
          <//>
        <//>
      <//>
    </div>
  `;
}
