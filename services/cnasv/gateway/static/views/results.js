// The final model's metrics and error analysis.

import { ConfusionMatrix } from "../charts/confusion-matrix.js";
import { Card, EmptyState, Notice, ProgressBar, Stats, Table } from "../components/display.js";
import {
  SPLIT_ORIGIN_LABELS,
  formatCompact,
  formatCount,
  formatDuration,
  formatHeading,
  formatInteger,
  formatMilliseconds,
  formatName,
  formatPercent,
} from "../lib/format.js";
import { sum } from "../lib/math.js";
import { html } from "../lib/ui.js";
import { getTask } from "../tasks/registry.js";
import { ModelComparison, ParetoFront } from "./comparison.js";

/** The standard normal quantile for a two-sided 95% confidence interval. */
const Z_95 = 1.96;

/** Renders the key figures, and warns if the model does not beat the majority-class baseline. */
export function ResultSummary({ report }) {
  const { test, plan } = report;
  const { primaryMetric } = getTask(report.task);
  const { metric, baselineScore, modelLowerBound } = compareWithBaseline(report, primaryMetric);
  const [height, width] = report.latency_image_size;
  const createScoreItem = (name, note) => [
    `Test ${formatName(name)}`,
    formatPercent(test[name]),
    note,
  ];
  const items = [
    plan.metric !== primaryMetric && createScoreItem(plan.metric, "The job's objective"),
    createScoreItem(primaryMetric, `95% CI ${test.interval.map(formatPercent).join(" to ")}`),
    ["Test images", formatInteger(test.images), SPLIT_ORIGIN_LABELS[test.origin]],
    ["Majority-class baseline", formatPercent(baselineScore), `Test ${formatName(metric)}`],
    [
      "Parameters",
      formatCompact(report.parameters),
      `${formatCompact(report.multiply_adds)} multiply-adds`,
    ],
    ["Latency", formatMilliseconds(report.latency_ms), `${width}×${height}, one CPU thread`],
    ["Running time", formatDuration(report.seconds), formatCount(report.steps, "step")],
  ];
  return html`
    <${Card}>
      <${Stats} items=${items} />
      <p class="footnote">${formatFootnote(report)}</p>
    <//>
    ${
      modelLowerBound <= baselineScore &&
      html`
        <${Notice}
          tone="warning"
          title="This model is not significantly better than the majority-class baseline"
        >
          Give the job a larger budget or more images, and check the labels.
        <//>
      `
    }
  `;
}

/**
 * Returns the majority-class baseline and the lower bound of the model's 95% confidence interval.
 * A job that maximizes balanced accuracy trades away plain accuracy, so the former is compared.
 */
function compareWithBaseline({ test, plan: { metric } }, primaryMetric) {
  if (metric !== "balanced_accuracy") {
    return {
      metric: primaryMetric,
      baselineScore: test[`constant_${primaryMetric}`],
      modelLowerBound: test.interval[0],
    };
  }
  const presentClasses = test.per_class.filter((row) => row.images);
  // Laplace smoothing gives a recall of 0 or 1 a non-zero variance.
  const variances = presentClasses.map(({ recall, images }) => {
    const smoothedRecall = (recall * images + 1) / (images + 2);
    return (smoothedRecall * (1 - smoothedRecall)) / (images + 2);
  });
  const standardError = Math.sqrt(sum(variances)) / presentClasses.length;
  return {
    metric,
    baselineScore: 1 / presentClasses.length,
    modelLowerBound: test[metric] - Z_95 * standardError,
  };
}

function formatFootnote(report) {
  const { plan, validation } = report;
  const score = `${formatName(plan.metric)} is ${formatPercent(validation[plan.metric])}`;
  const sentences = [
    `Validation ${score} on ${formatCount(validation.images, "image")} (${report.validated}).`,
    `Latency was measured with ONNX Runtime on ${report.latency_processor}.`,
  ];
  if (report.snapshot_step) {
    sentences.push(
      `The weights are from step ${report.snapshot_step}, which validated better than the last.`,
    );
  }
  if (report.finished_early) sentences.push("The job finished early on request.");
  return sentences.join(" ");
}

/** Renders the confusion matrix, per-class metrics, comparisons and, if given, `mistakes`. */
export function ResultDetails({ report, mistakes }) {
  const { classes, test } = report;
  const task = getTask(report.task);
  return html`
    <${ConfusionMatrix}
      span="6"
      classes=${classes}
      confusion=${test.confusion}
      unit=${task.countUnit}
    />
    <${ClassMetrics} rows=${test.per_class} task=${task} />
    ${
      mistakes &&
      html`
        <${mistakes.examined ? task.Mistakes : ImagesUnavailable}
          mistakes=${mistakes}
          classes=${classes}
        />
      `
    }
    <${ModelComparison} comparison=${report.comparison} />
    <${ParetoFront} networks=${report.front} />
  `;
}

const ImagesUnavailable = () => html`
  <${Card} title="Worst mistakes">
    <${EmptyState}>The test images have been deleted with their dataset, or cannot be read.<//>
  <//>
`;

function ClassMetrics({ rows, task: { classMetrics, countUnit } }) {
  const [mainMetric, ...otherMetrics] = classMetrics;
  const renderBar = (row) => html`
    <div class="bar">
      <${ProgressBar} value=${row[mainMetric.key]} label=${row.name} />
      ${formatPercent(row[mainMetric.key])}
    </div>
  `;
  const columns = [
    ["Class", (row) => row.name, "name"],
    [mainMetric.label, renderBar],
    ...otherMetrics.map(({ key, label }) => [
      label,
      (row) => formatPercent(row[key]),
      "number wide-only",
    ]),
    ["Precision", (row) => formatPercent(row.precision), "number"],
    ["Recall", (row) => formatPercent(row.recall), "number"],
    [formatHeading(countUnit), (row) => formatCompact(row[countUnit]), "number wide-only"],
  ];
  // Scores are at most 1, so classes without a score are sorted last.
  const getSortKey = (row) => row[mainMetric.key] ?? 2;
  const sortedRows = rows.toSorted((a, b) => getSortKey(a) - getSortKey(b));
  return html`
    <${Card} title="Scores by class" subtitle="On the test set, lowest first" span="6">
      <${Table} columns=${columns} rows=${sortedRows} initialRowCount=${14} />
    <//>
  `;
}
