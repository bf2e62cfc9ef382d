// The list of datasets, and the upload form.

import { DropZone } from "../components/controls.js";
import {
  Badge,
  Card,
  ErrorNotice,
  Page,
  Placeholder,
  ProgressBar,
  RelativeTime,
  Table,
} from "../components/display.js";
import { formatBytes, formatHeading, formatInteger } from "../lib/format.js";
import { sum } from "../lib/math.js";
import { useResource } from "../lib/resource.js";
import { html } from "../lib/ui.js";
import { resetUpload, startUpload, uploadStore } from "../lib/upload.js";

/** Returns whether the dataset's import is queued or running. */
export const isImporting = (dataset) => dataset.state === "importing";

/** Renders a dataset's state. */
export function DatasetBadge({ dataset: { state, question } }) {
  if (question)
    return html`
      <${Badge} state="paused" label="Needs input" />
    `;
  return html`
    <${Badge} state=${state} />
  `;
}

const COLUMNS = [
  [
    "Dataset",
    ({ id, name, report }) => html`
      <a href="#/datasets/${id}">${name}</a>
      <small>${report && formatHeading(report.task)}</small>
    `,
    "name",
  ],
  [
    "State",
    (dataset) => html`
      <${DatasetBadge} dataset=${dataset} />
      ${
        dataset.waiting &&
        html`
          <small class="reason" title=${dataset.waiting}>${dataset.waiting}</small>
        `
      }
    `,
  ],
  ["Images", ({ report }) => formatInteger(report && sum(Object.values(report.splits))), "number"],
  ["Classes", ({ report }) => formatInteger(report?.classes.length), "number wide-only"],
  ["Size", (dataset) => formatBytes(dataset.bytes), "number wide-only"],
  [
    "Uploaded",
    (dataset) => html`
      <${RelativeTime} time=${dataset.created_at} />
    `,
    "number wide-only",
  ],
];

/** Renders `/#/datasets`. */
export function DatasetsPage() {
  const { data, error } = useResource("datasets?limit=1000", (datasets) =>
    datasets.some(isImporting),
  );
  return html`
    <${Page} title="Datasets">
      <${Uploader} />
      ${
        !data &&
        html`
          <${Placeholder} error=${error} />
        `
      }
      ${
        data?.length > 0 &&
        html`
          <${Card}><${Table} columns=${COLUMNS} rows=${data} /><//>
        `
      }
    <//>
  `;
}

function Uploader() {
  const { name, totalBytes, sentBytes, skippedBytes, abort, error } = uploadStore.use() ?? {};
  if (!abort) {
    return html`
      <${ErrorNotice} error=${error} />
      <${DropZone}
        title="Drop an archive or a folder"
        buttonLabel="Choose an archive"
        allowDirectories
        onFiles=${startUpload}
      >
        A zip, tar or npz file, or a folder: one folder per class, a table of labels, or images with
        masks. To resume an interrupted upload, drop the same files again.
      <//>
    `;
  }
  const skippedNote = skippedBytes
    ? `, of which ${formatBytes(skippedBytes)} were already uploaded`
    : "";
  return html`
    <${Card}
      title=${name}
      subtitle=${totalBytes > 0 && `${formatBytes(sentBytes)} of ${formatBytes(totalBytes)}${skippedNote}`}
      toolbar=${html`
        <button onClick=${resetUpload}>Stop</button>
      `}
    >
      <${ProgressBar} value=${totalBytes && sentBytes / totalBytes} label="Upload" />
    <//>
  `;
}
