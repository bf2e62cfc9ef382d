// A row-normalized confusion matrix.

import { Card } from "../components/display.js";
import { formatInteger, formatPercent } from "../lib/format.js";
import { sum } from "../lib/math.js";
import { html } from "../lib/ui.js";

const MAX_CLASSES = 24;

/** Renders `confusion`, which has `[trueIndex, predictedIndex, count]` for each non-zero entry. */
export function ConfusionMatrix({ classes, confusion, unit, span }) {
  const rows = classes.map(() => new Map());
  for (const [trueIndex, predictedIndex, count] of confusion) {
    rows[trueIndex].set(predictedIndex, count);
  }
  const rowTotals = rows.map((row) => sum([...row.values()]));
  const visibleIndices = findMostConfusedClasses(classes, confusion);

  function renderEntry(trueIndex, predictedIndex) {
    const count = rows[trueIndex].get(predictedIndex) ?? 0;
    const fraction = count / (rowTotals[trueIndex] || 1);
    // Off-diagonal fractions are small, and the square root keeps them visible.
    const intensity = trueIndex === predictedIndex ? fraction : Math.sqrt(fraction);
    const pair = `${classes[trueIndex]} predicted as ${classes[predictedIndex]}`;
    return html`
      <td
        class=${trueIndex !== predictedIndex && "off-diagonal"}
        data-intense=${intensity > 0.6}
        style=${{ "--intensity": intensity }}
        title="${pair}: ${formatInteger(count)} ${unit}, ${formatPercent(fraction)}"
      >
        ${fraction >= 0.005 && Math.round(100 * fraction)}
      </td>
    `;
  }

  const isTruncated = visibleIndices.length < classes.length;
  const truncationNote = isTruncated ? ` The ${visibleIndices.length} most confused classes.` : "";
  const renderClassName = (index) => html`
    <span title=${classes[index]}>${classes[index]}</span>
  `;
  return html`
    <${Card}
      title="Confusion matrix"
      span=${span}
      subtitle="Each row is a true class: the percentage of its ${unit} by predicted class.${truncationNote}"
    >
      <div class="scroll" tabindex="0">
        <table class="heatmap confusion">
          ${visibleIndices.map(
            (trueIndex) => html`
              <tr>
                <th scope="row">${renderClassName(trueIndex)}</th>
                ${visibleIndices.map((predictedIndex) => renderEntry(trueIndex, predictedIndex))}
              </tr>
            `,
          )}
          <tr>
            <td class="blank" />
            ${visibleIndices.map(
              (index) => html`
                <th scope="col">${renderClassName(index)}</th>
              `,
            )}
          </tr>
        </table>
      </div>
    <//>
  `;
}

function findMostConfusedClasses(classes, confusion) {
  if (classes.length <= MAX_CLASSES) return [...classes.keys()];
  const errors = confusion.filter(([trueIndex, predictedIndex]) => trueIndex !== predictedIndex);
  errors.sort((a, b) => b[2] - a[2]);
  const confusedIndices = errors.flatMap((entry) => entry.slice(0, 2));
  const rankedIndices = [...new Set([...confusedIndices, ...classes.keys()])];
  return rankedIndices.slice(0, MAX_CLASSES).sort((a, b) => a - b);
}
