// The page of one dataset: its import's progress, any ambiguity to resolve, and its report.

import { DialogButton, Field, Form } from "../components/controls.js";
import {
  Card,
  Notice,
  Page,
  Placeholder,
  ProgressBar,
  RelativeTime,
} from "../components/display.js";
import { SchemaFields, parseFormValues, useSchema } from "../components/schema-fields.js";
import { callApi, encodePath } from "../lib/api.js";
import { formatBytes, formatHeading, formatRoundedPercent } from "../lib/format.js";
import { useResource } from "../lib/resource.js";
import { navigate } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { DatasetReport } from "../views/dataset-report.js";
import { DatasetBadge, isImporting } from "./datasets.js";

/** Renders `/#/datasets/ID`. */
export function DatasetPage({ id }) {
  const datasetPath = encodePath`datasets/${id}`;
  const { data: dataset, error, reload } = useResource(datasetPath, isImporting);
  if (!dataset)
    return html`
      <${Placeholder} error=${error} />
    `;
  const { state, waiting: pendingReason, question, options, report } = dataset;

  async function reimportDataset(json) {
    const reimported = await callApi("POST", `${datasetPath}/import`, { json });
    if (reimported.id === id) reload();
    else navigate(`#/datasets/${reimported.id}`);
  }

  const actions = html`
    <${DialogButton}
      label="Delete"
      title="Delete this dataset?"
      tone="danger"
      subtle
      onSubmit=${() => callApi("DELETE", datasetPath).then(() => navigate("#/datasets"))}
    >
      <p>Its images are permanently removed from the service.</p>
    <//>
    ${
      state !== "failed" &&
      html`
        <a class="button primary" href="#/jobs/new?dataset=${id}">Train a model</a>
      `
    }
  `;
  return html`
    <${Page}
      title=${dataset.name}
      badge=${html`
        <${DatasetBadge} dataset=${dataset} />
      `}
      subtitle=${html`
        ${`${formatBytes(dataset.bytes)} · `}
        <${RelativeTime} time=${dataset.created_at} />
      `}
      actions=${actions}
    >
      ${
        pendingReason &&
        html`
          <${Notice} tone="info" title="Waiting to start">${pendingReason}<//>
        `
      }
      ${
        state === "importing" &&
        !pendingReason &&
        html`
          <${Card}
            title="Importing the images"
            subtitle="${formatRoundedPercent(dataset.done)} done"
          >
            <${ProgressBar} value=${dataset.done} label="Import" />
          <//>
        `
      }
      ${
        question &&
        html`
          <${AmbiguityForm}
            ...${question}
            message=${dataset.error}
            onSubmit=${(values) => reimportDataset({ ...options, ...values })}
          />
        `
      }
      ${
        state === "failed" &&
        !question &&
        html`
          <${Notice} title="The import failed"><p class="error-detail">${dataset.error}</p><//>
        `
      }
      ${
        report &&
        html`
          <${DatasetReport} id=${id} report=${report} />
        `
      }
      ${
        state !== "importing" &&
        html`
          <${ReimportForm} options=${options} onSubmit=${reimportDataset} />
        `
      }
    <//>
  `;
}

/** Asks for the value of the import option `option`, as one of `candidates` or as free text. */
function AmbiguityForm({ option, candidates, message, onSubmit }) {
  const renderTextInput = (inputProps) => html`
    <input name=${option} required ...${inputProps} />
  `;
  return html`
    <${Card} title="This dataset's layout is ambiguous">
      <${Form} submitLabel="Import" onSubmit=${onSubmit}>
        <p class="error-detail">${message}</p>
        ${
          candidates.length
            ? html`
                <fieldset>
                  <legend>${formatHeading(option)}</legend>
                  ${candidates.map(
                    (value) => html`
                      <label>
                        <input type="radio" name=${option} value=${value} required />
                        ${value}
                      </label>
                    `,
                  )}
                </fieldset>
              `
            : html`
                <${Field} label=${formatHeading(option)}>${renderTextInput}<//>
              `
        }
      <//>
    <//>
  `;
}

function ReimportForm({ options, onSubmit }) {
  const properties = useSchema("ImportRequest").data;
  if (!properties) return null;
  return html`
    <${Card}>
      <details>
        <summary>Import the same upload with other options</summary>
        <${Form}
          submitLabel="Import again"
          onSubmit=${(values) => onSubmit(parseFormValues(properties, values))}
        >
          <${SchemaFields} properties=${properties} initialValues=${options} />
        <//>
      </details>
    <//>
  `;
}
