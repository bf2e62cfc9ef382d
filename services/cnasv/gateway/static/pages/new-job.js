// The form that submits a job.

import { Field, Form } from "../components/controls.js";
import { Card, EmptyState, Notice, Page, Placeholder } from "../components/display.js";
import { SchemaFields, parseFormValues, useSchema } from "../components/schema-fields.js";
import { callApi, encodePath } from "../lib/api.js";
import { formatCount } from "../lib/format.js";
import { useResource } from "../lib/resource.js";
import { navigate } from "../lib/router.js";
import { html, useMemo } from "../lib/ui.js";

const BASIC_OPTIONS = ["budget", "max_params", "max_latency_ms"];

/** Renders `/#/jobs/new`. `?dataset=ID` selects a dataset, and `?like=ID` copies job options. */
export function NewJobPage({ query }) {
  const schema = useSchema("JobRequest");
  const datasets = useResource("datasets");
  const templateJob = useResource(query.has("like") && encodePath`jobs/${query.get("like")}`);
  const requestedId = templateJob.data?.dataset_id ?? query.get("dataset");
  const requestedDataset = useResource(requestedId && encodePath`datasets/${requestedId}`);
  const isUnavailable =
    requestedDataset.error?.status === 404 || requestedDataset.data?.state === "failed";
  const usesRequestedDataset = requestedId && !isUnavailable;

  const requiredResources = [schema, datasets];
  if (query.has("like")) requiredResources.push(templateJob);
  if (usesRequestedDataset) requiredResources.push(requestedDataset);
  const pendingResource = requiredResources.find((resource) => !resource.data);
  if (pendingResource)
    return html`
      <${Placeholder} error=${pendingResource.error} />
    `;

  const usableDatasets = datasets.data.filter(
    ({ id, state }) => id !== requestedId && state !== "failed",
  );
  if (usesRequestedDataset) usableDatasets.unshift(requestedDataset.data);
  const uploadLink = html`
    <a class="button primary" href="#/datasets">Upload a dataset</a>
  `;
  return html`
    <div class="narrow stack">
      <${Page} title="New job" subtitle="Set a time budget. CNASV chooses the other options.">
        ${
          isUnavailable &&
          html`
            <${Notice} tone="warning">
              That dataset was deleted or failed to import. Select another one.
            <//>
          `
        }
        <${Card}>
          ${
            usableDatasets.length
              ? html`
                  <${JobForm}
                    properties=${schema.data}
                    datasets=${usableDatasets}
                    templateJob=${templateJob.data}
                  />
                `
              : html`
                  <${EmptyState} action=${uploadLink}>A job needs a dataset of labelled images.<//>
                `
          }
        <//>
      <//>
    </div>
  `;
}

function JobForm({ properties, datasets, templateJob }) {
  // With this key, resubmitting after a lost response does not start a second job.
  const idempotencyKey = useMemo(() => crypto.getRandomValues(new Uint32Array(4)).join("-"), []);
  async function submitJob(values) {
    const job = await callApi("POST", "jobs", {
      json: parseFormValues(properties, values),
      headers: { "Idempotency-Key": idempotencyKey },
    });
    navigate(`#/jobs/${job.id}`);
  }
  const basicNames = BASIC_OPTIONS.filter((name) => name in properties);
  const visibleNames = [...basicNames, "dataset_id", "name"];
  const advancedNames = Object.keys(properties).filter((name) => !visibleNames.includes(name));
  const initialValues = templateJob?.options;
  const hasAdvancedValues = advancedNames.some(
    (name) => (initialValues?.[name] ?? null) !== (properties[name].default ?? null),
  );
  return html`
    <${Form} submitLabel="Start the job" onSubmit=${submitJob}>
      <div class="fields">
        <${Field} label="Dataset">
          ${(inputProps) => html`
            <select name="dataset_id" ...${inputProps}>
              ${datasets.map(
                (dataset) => html`
                  <option value=${dataset.id}>${describeDataset(dataset)}</option>
                `,
              )}
            </select>
          `}
        <//>
        <${Field} label="Name">
          ${(inputProps) => html`
            <input name="name" maxlength="200" placeholder="Optional" ...${inputProps} />
          `}
        <//>
      </div>
      <${SchemaFields}
        properties=${properties}
        names=${basicNames}
        initialValues=${initialValues}
      />
      <details open=${templateJob && hasAdvancedValues}>
        <summary>More options</summary>
        <${SchemaFields}
          properties=${properties}
          names=${advancedNames}
          initialValues=${initialValues}
        />
      </details>
    <//>
  `;
}

function describeDataset({ name, report, waiting: pendingReason }) {
  if (report) return `${name} (${formatCount(report.classes.length, "class", "classes")})`;
  return pendingReason ? `${name} (waiting to import: ${pendingReason})` : `${name} (importing)`;
}
