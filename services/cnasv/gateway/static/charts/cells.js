// A cell search over time: the derived genotype, and the operation weights that determine it.

import { Slider } from "../components/controls.js";
import { Card } from "../components/display.js";
import { formatHeading, formatInteger, formatPercent } from "../lib/format.js";
import { getStrategy } from "../lib/strategies.js";
import { html, useMemo, useState } from "../lib/ui.js";
import { renderGraph } from "./graph.js";

const SKIP_OPERATIONS = ["identity", "skip_connect"];
/** A cell's first nodes are its inputs. The genotype lists only the nodes after them. */
const INPUT_COUNT = 2;

/** Renders one of `cellEvents`, selected by a slider. At its maximum it tracks the latest. */
export function CellSearch({ cellEvents, strategyName }) {
  const [pinnedIndex, setPinnedIndex] = useState(null);
  const lastIndex = cellEvents.length - 1;
  const index = Math.min(pinnedIndex ?? lastIndex, lastIndex);
  const { step, found: cells } = cellEvents[index];
  const maxExcess = useMemo(() => Math.max(...cellEvents.map(getMaxExcess)), [cellEvents]);
  const cellViews = useMemo(
    () =>
      Object.entries(cells.genotype).map(
        ([kind, cell]) => html`
          <div class="cell-kind">
            <h3>${formatHeading(kind)} cell</h3>
            ${renderCell(kind, cell)} ${renderWeights(kind, cell, cells.preferences, maxExcess)}
          </div>
        `,
      ),
    [cells, maxExcess],
  );
  const slider =
    lastIndex > 0 &&
    html`
      <${Slider}
        label="Step ${formatInteger(step)}"
        max=${lastIndex}
        value=${index}
        onChange=${(newIndex) => setPinnedIndex(newIndex < lastIndex ? newIndex : null)}
      />
    `;
  return html`
    <${Card} title="Cells" toolbar=${slider} subtitle=${getStrategy(strategyName).cellCaption}>
      <div class="cell-kinds">${cellViews}</div>
    <//>
  `;
}

function renderCell(kind, cell) {
  const nodes = Array.from({ length: INPUT_COUNT + cell.length }, (_, id) => ({
    id,
    name: id < INPUT_COUNT ? `in ${id}` : String(id),
    className: id < INPUT_COUNT ? "terminal" : "cell",
  }));
  const edges = cell.flatMap((choices, index) => [
    ...choices.map(({ operation, source }) => ({
      from: source,
      to: INPUT_COUNT + index,
      name: operation,
      className: SKIP_OPERATIONS.includes(operation) ? "skip" : "operation",
    })),
    { from: INPUT_COUNT + index, to: "out", className: "output" },
  ]);
  const namedEdges = edges.filter((edge) => edge.name);
  const label = namedEdges.map(({ name, from, to }) => `${name} from ${from} to ${to}`).join(", ");
  const outputNode = { id: "out", name: "out", className: "terminal" };
  return renderGraph(`The ${kind} cell: ${label}`, [...nodes, outputNode], edges);
}

/** Returns the relative excess over a uniform weight, since edges differ in operation count. */
const getExcess = (weight, weights) => weight * Object.keys(weights).length - 1;

function getMaxExcess(cellEvent) {
  const excesses = Object.values(cellEvent.found.preferences).map((weights) =>
    getExcess(Math.max(...Object.values(weights)), weights),
  );
  return Math.max(0.05, ...excesses);
}

function renderWeights(kind, cell, weightsByEdge, maxExcess) {
  const edges = Object.entries(weightsByEdge).flatMap(([edgeName, weights]) => {
    const [, edgeKind, source, node] = edgeName.match(/^(\w+) (\d+)>(\d+)$/) ?? [];
    return edgeKind === kind ? [{ source: Number(source), node: Number(node), weights }] : [];
  });
  if (!edges.length) return null;
  const operations = [...new Set(edges.flatMap((edge) => Object.keys(edge.weights)))];

  function renderWeight(operation, { source, node, weights }) {
    if (!Object.hasOwn(weights, operation))
      return html`
        <td class="blank" />
      `;
    const weight = weights[operation];
    const intensity = Math.max(-1, getExcess(weight, weights) / maxExcess);
    const isSelected = cell[node - INPUT_COUNT].some(
      (choice) => choice.source === source && choice.operation === operation,
    );
    return html`
      <td
        data-selected=${isSelected}
        data-intense=${intensity > 0.6}
        style=${{ "--intensity": Math.abs(intensity) }}
        class=${intensity < 0 && "below-uniform"}
        title="${operation}, ${source} to ${node}: ${formatPercent(weight)}"
      >
        ${Math.round(100 * weight)}
      </td>
    `;
  }

  return html`
    <div class="scroll" tabindex="0">
      <table class="heatmap weights" aria-label="Weights in the ${kind} cell">
        <tr>
          <td class="blank" />
          ${edges.map(
            (edge) => html`
              <th>${edge.source}›${edge.node}</th>
            `,
          )}
        </tr>
        ${operations.map(
          (operation) => html`
            <tr>
              <th scope="row">${operation}</th>
              ${edges.map((edge) => renderWeight(operation, edge))}
            </tr>
          `,
        )}
      </table>
    </div>
  `;
}
