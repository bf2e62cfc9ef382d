// Tables that compare networks: against reference models, and on the Pareto front.

import { Card, Table } from "../components/display.js";
import { formatCompact, formatHeading, formatMilliseconds, formatPercent } from "../lib/format.js";
import { html } from "../lib/ui.js";

const NAME_COLUMN = ["Network", (row) => formatHeading(row.name), "name"];
const COST_COLUMNS = [
  ["Parameters", (row) => formatCompact(row.parameters), "number"],
  ["Latency", (row) => formatMilliseconds(row.latency_ms), "number"],
];

/** Renders the comparison of the search's result with the reference models. */
export function ModelComparison({ comparison: { verdict, entrants: models } }) {
  const columns = [
    NAME_COLUMN,
    ["Validation", (row) => formatPercent(row.validation), "number wide-only"],
    ["Test", (row) => formatPercent(row.test), "number"],
    ...COST_COLUMNS,
  ];
  return html`
    <${Card} title="Did the search help?" span="6">
      <p>${verdict}</p>
      ${
        models.length > 0 &&
        html`
          <${Table} columns=${columns} rows=${models} />
        `
      }
    <//>
  `;
}

/** Renders the networks that are non-dominated in score, size and latency. */
export function ParetoFront({ networks }) {
  const columns = [
    NAME_COLUMN,
    ["Validation", (row) => formatPercent(row.score), "number"],
    ...COST_COLUMNS,
  ];
  return html`
    <${Card}
      title="Pareto front"
      subtitle="Non-dominated in score, size and latency. Candidates were scored during the search"
      span="6"
    >
      <${Table} columns=${columns} rows=${networks} />
    <//>
  `;
}
