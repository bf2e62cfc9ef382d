// The classes that rank highest in a prediction.

import { formatPercent } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { ProgressBar } from "./display.js";

const MAX_CLASSES = 5;

/** Renders the largest of `fractions`, which maps class names to values from 0 to 1. */
export function TopClasses({ label, fractions, getClassColor }) {
  const rankedEntries = Object.entries(fractions).sort((a, b) => b[1] - a[1]);
  return html`
    <ol class="bar-list" aria-label=${label}>
      ${rankedEntries.slice(0, MAX_CLASSES).map(
        ([className, fraction]) => html`
          <li style=${getClassColor && { "--accent": getClassColor(className) }}>
            <span>${className}</span>
            <span>${formatPercent(fraction)}</span>
            <${ProgressBar} value=${fraction} label=${className} />
          </li>
        `,
      )}
    </ol>
  `;
}
