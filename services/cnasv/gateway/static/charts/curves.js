// Training curves: score, loss and throughput by step.

import { EmptyState } from "../components/display.js";
import {
  formatAxisPercent,
  formatCompact,
  formatDecimal,
  formatInteger,
  formatPercent,
} from "../lib/format.js";
import { getScoreCurve } from "../lib/history.js";
import { resolveColor } from "../lib/theme.js";
import { html } from "../lib/ui.js";
import { Chart, createLineSeries } from "./chart.js";

/** `getPoints` and `getDependencies` take a job's history. */
export const CURVE_METRICS = {
  score: {
    label: "Score",
    axis: { format: formatAxisPercent, formatTooltip: formatPercent },
    getPoints: getScoreCurve,
    getDependencies: (history) => [history.candidateEvents, history.validationEvents],
    colorName: "series-0",
  },
  loss: {
    label: "Loss",
    axis: { format: formatDecimal },
    getPoints: (history) => history.progressEvents.map((event) => [event.step, event.loss]),
    getDependencies: (history) => [history.progressEvents],
    colorName: "series-1",
  },
  throughput: {
    label: "Throughput",
    axis: { format: formatCompact, formatTooltip: (rate) => `${formatInteger(rate)} images/s` },
    getPoints: (history) =>
      history.progressEvents.map((event) => [event.step, event.images_per_second]),
    getDependencies: (history) => [history.progressEvents],
    colorName: "series-2",
  },
};

/** Plots one of `CURVE_METRICS` for one job, with the search phase shaded. */
export function MetricCurve({ metric, history, children: emptyMessage }) {
  const points = metric.getPoints(history);
  if (!points.length)
    return html`
      <div class="chart"><${EmptyState}>${emptyMessage}<//></div>
    `;
  const [lastStep, lastValue] = points.at(-1);
  const { searchEndStep } = history;

  function getSeries() {
    const labelFits = searchEndStep > lastStep / 6;
    const markArea = {
      silent: true,
      itemStyle: { color: resolveColor("shade") },
      label: {
        show: labelFits,
        color: resolveColor("muted"),
        fontSize: 11,
        position: "insideBottom",
      },
      data: searchEndStep ? [[{ name: "search", xAxis: 0 }, { xAxis: searchEndStep }]] : [],
    };
    return [createLineSeries(metric.label, points, metric.colorName, { markArea })];
  }

  const lastValueText = (metric.axis.formatTooltip ?? formatDecimal)(lastValue);
  return html`
    <${Chart}
      yAxis=${metric.axis}
      dependencies=${[...metric.getDependencies(history), searchEndStep]}
      label="${metric.label}: ${points.length} points, the last ${lastValueText} at step ${lastStep}"
      getSeries=${getSeries}
    />
  `;
}
