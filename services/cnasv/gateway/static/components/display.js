// Presentational components.

import { formatHeading, formatInteger, formatRelativeTime } from "../lib/format.js";
import { html, useLayoutEffect, useState } from "../lib/ui.js";

const ROWS_PER_EXPANSION = 500;

/** Renders a page's header and content, and sets the document's title. */
export function Page({ title, subtitle, actions, badge, children }) {
  useLayoutEffect(() => {
    document.title = `${title} · CNASV`;
    return () => (document.title = "CNASV");
  }, [title]);
  return html`
    <header class="page-header">
      <div>
        <div class="row">
          <h1>${title}</h1>
          ${badge}
        </div>
        ${
          subtitle &&
          html`
            <p class="muted">${subtitle}</p>
          `
        }
      </div>
      ${
        actions &&
        html`
          <div class="row">${actions}</div>
        `
      }
    </header>
    ${children}
  `;
}

/** Renders a titled section. `span` is its width in the 12-column grid of a wide screen. */
export function Card({ title, subtitle, toolbar, span = 12, children }) {
  return html`
    <section class="card span-${span}" aria-label=${title}>
      ${
        title &&
        html`
          <header>
            <div>
              <h2>${title}</h2>
              ${
                subtitle &&
                html`
                  <p class="muted">${subtitle}</p>
                `
              }
            </div>
            ${toolbar}
          </header>
        `
      }
      ${children}
    </section>
  `;
}

/** Renders a status label in the color of `state`. */
export const Badge = ({ state, label = formatHeading(state) }) => html`
  <span class="badge ${state}">${label}</span>
`;

/** Renders key figures. Each of `items` is `[label, value, note]`; falsy items are skipped. */
export function Stats({ items }) {
  return html`
    <dl class="stats">
      ${items.filter(Boolean).map(
        ([label, value, note]) => html`
          <div>
            <dt>${label}</dt>
            <dd>${value}</dd>
            ${
              note &&
              html`
                <dd class="note">${note}</dd>
              `
            }
          </div>
        `,
      )}
    </dl>
  `;
}

/** Renders `value`, from 0 to 1, as a bar. */
export function ProgressBar({ value, label }) {
  return html`
    <progress max="1" value=${value ?? 0} aria-label=${label} />
  `;
}

/** Renders a message box. `tone` is "error", "warning" or "info". */
export function Notice({ tone = "error", title, children }) {
  return html`
    <div class="notice ${tone}" role=${tone === "error" ? "alert" : "status"}>
      ${
        title &&
        html`
          <strong>${title}</strong>
        `
      }
      <div>${children}</div>
    </div>
  `;
}

/** Renders the message of `error`, if there is one. */
export const ErrorNotice = ({ error }) =>
  error &&
  html`
    <${Notice}>${error.message}<//>
  `;

/** Explains why there is no content, with an optional call to action. */
export function EmptyState({ title, action, children }) {
  return html`
    <div class="empty">
      ${
        title &&
        html`
          <h2>${title}</h2>
        `
      }
      <p class="muted">${children}</p>
      ${action}
    </div>
  `;
}

/** Renders a spinner, an error or a not-found message for a resource that has no data. */
export function Placeholder({ error }) {
  if (!error)
    return html`
      <div class="loading" role="status" aria-label="Loading" />
    `;
  if (![404, 422].includes(error.status))
    return html`
      <${ErrorNotice} error=${error} />
    `;
  return html`
    <${EmptyState}
      title="Not found"
      action=${html`
        <a class="button" href="#/">See your jobs</a>
      `}
    >
      The link may be mistyped, or lead to something that was deleted or is another user's.
    <//>
  `;
}

/** Renders a timestamp relative to now, with the absolute time as its tooltip. */
export const RelativeTime = ({ time }) => html`
  <time datetime=${time} title=${new Date(time).toLocaleString()}>${formatRelativeTime(time)}</time>
`;

/** Renders rows. Each of `columns` is `[heading, renderCell, className]`, or falsy to skip it. */
export function Table({ columns, rows, initialRowCount = 50 }) {
  const [visibleCount, setVisibleCount] = useState(initialRowCount);
  columns = columns.filter(Boolean);
  return html`
    <div class="scroll">
      <table class="list">
        <thead>
          <tr>
            ${columns.map(
              ([heading, , className]) => html`
                <th class=${className}>${heading}</th>
              `,
            )}
          </tr>
        </thead>
        <tbody>
          ${rows.slice(0, visibleCount).map(
            (row) => html`
              <tr key=${row.id}>
                ${columns.map(
                  ([, renderCell, className]) => html`
                    <td class=${className}>${renderCell(row)}</td>
                  `,
                )}
              </tr>
            `,
          )}
        </tbody>
      </table>
    </div>
    ${
      rows.length > visibleCount &&
      html`
        <button
          class="show-more"
          onClick=${() => setVisibleCount(visibleCount + ROWS_PER_EXPANSION)}
        >
          Show more (${formatInteger(rows.length - visibleCount)} left)
        </button>
      `
    }
  `;
}

/** Renders a color legend. Each of `items` is `[label, color]`. */
export function Legend({ items }) {
  return html`
    <ul class="legend">
      ${items.map(
        ([label, background]) => html`
          <li>
            <i style=${{ background }} />
            ${label}
          </li>
        `,
      )}
    </ul>
  `;
}
