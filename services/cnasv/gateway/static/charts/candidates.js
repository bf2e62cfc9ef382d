// A scatter plot of the candidates' scores against their cost, with the Pareto front.

import { ToggleGroup } from "../components/controls.js";
import { Card } from "../components/display.js";
import { describeOrigin, describeResult, isScored } from "../lib/candidates.js";
import { formatAxisPercent, formatCompact, formatMilliseconds } from "../lib/format.js";
import { resolveColor } from "../lib/theme.js";
import { html, useState } from "../lib/ui.js";
import { Chart, createLineSeries } from "./chart.js";
import { createFitnessScale } from "./fitness-colors.js";

const SIZE_AXIS = {
  name: "parameters",
  format: formatCompact,
  getValue: (candidate) => candidate.parameters,
};
const MULTIPLY_ADDS_AXIS = {
  name: "multiply-adds",
  format: formatCompact,
  getValue: (candidate) => candidate.multiply_adds,
};
const PARETO_FRONT_STYLE = {
  step: "end",
  showSymbol: false,
  silent: true,
  lineStyle: { type: "dashed" },
};

/** Few candidates are profiled, so their latency is scaled from the final model's. */
const createLatencyAxis = (report) => ({
  name: "latency, estimated from multiply-adds",
  format: formatMilliseconds,
  getValue: (candidate) => (candidate.multiply_adds / report.multiply_adds) * report.latency_ms,
});

/** Plots score against size or compute. With a `report`, compute is shown as latency. */
export function CandidateScatter({ candidates, selected, report, onSelect, span }) {
  const [costType, setCostType] = useState("size");
  const computeAxis = report ? createLatencyAxis(report) : MULTIPLY_ADDS_AXIS;
  const costAxis = costType === "size" ? SIZE_AXIS : computeAxis;
  // The selected candidate is sorted last, so that it is drawn on top.
  const scoredCandidates = candidates
    .filter(isScored)
    .sort((a, b) => (a === selected) - (b === selected));

  function getSeries() {
    const scale = createFitnessScale(candidates);
    const textColor = resolveColor("text");
    const surfaceColor = resolveColor("surface");
    const symbolSize = scoredCandidates.length > 100 ? 7 : 11;
    const data = scoredCandidates.map((candidate) => ({
      id: candidate.id,
      value: [costAxis.getValue(candidate), candidate.fitness],
      symbol: candidate.origin === "crossover" ? "diamond" : "circle",
      symbolSize: candidate === selected ? 16 : symbolSize,
      itemStyle: {
        color: scale.getFillColor(candidate.fitness),
        borderColor: candidate === selected ? textColor : surfaceColor,
        borderWidth: candidate === selected ? 2 : 0.5,
        opacity: 1,
      },
    }));
    const paretoFront = findParetoFront(data.map((point) => point.value));
    return [
      createLineSeries("Pareto front", paretoFront, "line-strong", PARETO_FRONT_STYLE),
      { type: "scatter", data, z: 4 },
    ];
  }

  function getTooltipLines({ id }) {
    const candidate = candidates.find((other) => other.id === id);
    const compute = `${computeAxis.format(computeAxis.getValue(candidate))} ${computeAxis.name}`;
    return [`#${id} is ${describeOrigin(candidate)}`, describeResult(candidate), compute];
  }

  const options = { size: "Size", compute: report ? "Latency" : "Compute" };
  const toolbar = html`
    <${ToggleGroup} label="Cost" options=${options} value=${costType} onChange=${setCostType} />
  `;
  return html`
    <${Card} title="Candidates" subtitle="Score against cost" span=${span} toolbar=${toolbar}>
      <${Chart}
        tall
        label="Score against ${costAxis.name} for ${scoredCandidates.length} candidates"
        xAxis=${costAxis}
        yAxis=${{ format: formatAxisPercent }}
        getSeries=${getSeries}
        getTooltipLines=${getTooltipLines}
        dependencies=${[candidates, selected, costType, report]}
        onPointClick=${(point) => onSelect(point.id)}
      />
    <//>
  `;
}

/** Returns the `[cost, score]` points that score higher than every cheaper point. */
function findParetoFront(points) {
  const front = [];
  let bestScore = -1;
  for (const [cost, score] of points.toSorted((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if (score > bestScore) {
      bestScore = score;
      front.push([cost, score]);
    }
  }
  return front;
}
