// An imported dataset's statistics, warnings, samples and skipped files.

import { Card, Legend, Notice, Stats, Table } from "../components/display.js";
import { Thumbnail } from "../components/images.js";
import { encodePath, getAuthenticatedUrl } from "../lib/api.js";
import {
  SPLIT_ORIGIN_LABELS,
  formatCompact,
  formatCount,
  formatHeading,
  formatInteger,
  formatName,
  formatPercent,
} from "../lib/format.js";
import { sum } from "../lib/math.js";
import { html } from "../lib/ui.js";
import { getTask } from "../tasks/registry.js";

const SPLITS = ["train", "val", "test"];
const SKIPPED_FILE_COLUMNS = [
  ["File", (row) => row.file, "name"],
  ["Reason", (row) => row.reason, "name"],
];

const formatImageSize = ([height, width]) => `${width}×${height}`;
const getSplitColor = (index) => `var(--series-${index})`;

/** Renders the import report of the dataset `id`. */
export function DatasetReport({ id, report }) {
  const sizeRange = [...new Set(report.size_range?.map(formatImageSize))];
  const items = [
    ["Classes", formatInteger(report.classes.length), formatHeading(report.task)],
    ...SPLITS.map((split) => [
      `${split === "train" ? "Training" : formatHeading(split)} images`,
      formatInteger(report.splits[split]),
      SPLIT_ORIGIN_LABELS[report.split_origins[split]],
    ]),
    report.unlabelled > 0 && [
      "Unlabelled",
      formatInteger(report.unlabelled),
      "Predicted, not scored",
    ],
    [
      "Typical size",
      formatImageSize(report.usual_size),
      sizeRange.length > 1 && sizeRange.join(" to "),
    ],
  ];
  return html`
    <${Card}>
      <${Stats} items=${items} />
      <p class="footnote">${report.layout} ${report.mask_reading}</p>
    <//>
    ${report.warnings.map(
      (warning) => html`
        <${Notice} tone="warning">${warning}<//>
      `,
    )}
    <div class="grid">
      <${SampleGallery} id=${id} report=${report} />
      <${ClassBalance} report=${report} />
      ${
        report.skipped.length > 0 &&
        html`
          <${Card}
            title="Skipped files"
            subtitle="${formatCount(report.skipped.length, "file")} not imported"
          >
            <${Table}
              columns=${SKIPPED_FILE_COLUMNS}
              rows=${report.skipped}
              initialRowCount=${10}
            />
          <//>
        `
      }
    </div>
  `;
}

function SampleGallery({ id, report }) {
  const { sampleCaption, sampleSize } = getTask(report.task);
  return html`
    <${Card} title="Samples" span="7" subtitle=${sampleCaption}>
      <div class="gallery ${sampleSize}">
        ${report.samples.map(
          ({ file, label, thumbnail }) => html`
            <figure title=${file}>
              <${Thumbnail}
                src=${getAuthenticatedUrl(encodePath`datasets/${id}/thumbnails/${thumbnail}`)}
                alt=${file}
              />
              ${
                label &&
                html`
                  <figcaption><span>${label}</span></figcaption>
                `
              }
            </figure>
          `,
        )}
      </div>
    <//>
  `;
}

function ClassBalance({ report }) {
  const rows = report.classes.map((name, index) => {
    const counts = SPLITS.map((split) => report.class_counts[split]?.[index] ?? 0);
    return { name, counts, total: sum(counts) };
  });
  rows.sort((a, b) => b.total - a.total);
  const grandTotal = sum(rows.map((row) => row.total));
  const renderStackedBar = ({ counts }) => {
    const label = counts
      .map((count, index) => `${formatName(SPLITS[index])} ${formatInteger(count)}`)
      .join(", ");
    const getSegmentStyle = (count, index) => ({
      width: `${(100 * count) / rows[0].total}%`,
      background: getSplitColor(index),
    });
    return html`
      <div class="stacked-bar" role="img" aria-label=${label} title=${label}>
        ${counts.map(
          (count, index) => html`
            <i style=${getSegmentStyle(count, index)} />
          `,
        )}
      </div>
    `;
  };
  const columns = [
    ["Class", (row) => row.name, "name"],
    ["Splits", renderStackedBar, "fill"],
    [formatHeading(getTask(report.task).countUnit), (row) => formatCompact(row.total), "number"],
    ["Fraction", (row) => formatPercent(row.total / grandTotal), "number wide-only"],
  ];
  return html`
    <${Card} title="Class balance" subtitle="Largest first" span="5">
      <${Table} columns=${columns} rows=${rows} initialRowCount=${14} />
      <${Legend} items=${SPLITS.map((split, index) => [formatName(split), getSplitColor(index)])} />
    <//>
  `;
}
