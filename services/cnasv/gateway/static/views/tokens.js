// Token management for admins.

import { CodeBlock, DialogButton, Field } from "../components/controls.js";
import { Card, Notice, RelativeTime, Table } from "../components/display.js";
import { callApi, encodePath } from "../lib/api.js";
import { useResource } from "../lib/resource.js";
import { html, useState } from "../lib/ui.js";

/** Lists, creates and revokes API tokens. */
export function TokenManager() {
  const tokens = useResource("tokens");
  const [newToken, setNewToken] = useState(null);

  async function createToken({ user, admin }) {
    setNewToken(await callApi("POST", "tokens", { json: { user, admin: Boolean(admin) } }));
    tokens.reload();
  }
  async function revokeToken({ id }) {
    await callApi("DELETE", encodePath`tokens/${id}`);
    if (id === newToken?.id) setNewToken(null);
    tokens.reload();
  }

  const createButton = html`
    <${DialogButton}
      label="New token"
      title="New token"
      submitLabel="Create"
      onSubmit=${createToken}
    >
      <${Field} label="User" help="Letters, digits, spaces and . _ @ -. A new name adds a user.">
        ${(inputProps) => html`
          <input name="user" required maxlength="64" ...${inputProps} />
        `}
      <//>
      <label class="row">
        <input type="checkbox" name="admin" />
        Admin, with access to everything
      </label>
    <//>
  `;
  const renderRevokeButton = (token) => html`
    <${DialogButton}
      label="Revoke"
      title="Revoke this token of ${token.user}?"
      tone="danger"
      subtle
      onSubmit=${() => revokeToken(token)}
    >
      <p>Its sessions end immediately. The user's jobs keep running.</p>
    <//>
  `;
  const columns = [
    [
      "User",
      (token) => html`
        ${token.user}
        <small>${token.id}</small>
      `,
      "name",
    ],
    ["Role", (token) => (token.admin ? "Admin" : "User")],
    [
      "Created",
      (token) => html`
        <${RelativeTime} time=${token.created_at} />
      `,
      "wide-only",
    ],
    [
      html`
        <span class="visually-hidden">Actions</span>
      `,
      renderRevokeButton,
      "number",
    ],
  ];
  return html`
    <${Card}
      title="Tokens"
      subtitle="Users see only their own datasets and jobs"
      toolbar=${createButton}
    >
      ${
        newToken &&
        html`
          <${Notice} tone="info" title="Give ${newToken.user} this link. It is shown only once.">
            <${CodeBlock} text="${location.origin}${location.pathname}#token=${newToken.token}" />
          <//>
        `
      }
      <${Table} columns=${columns} rows=${tokens.data ?? []} />
    <//>
  `;
}
