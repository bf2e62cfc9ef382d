// A table of jobs, and a job's state badge.

import { Badge, ProgressBar, RelativeTime, Table } from "../components/display.js";
import { sessionStore } from "../lib/api.js";
import {
  formatCompact,
  formatDuration,
  formatJobTitle,
  formatMilliseconds,
  formatName,
  formatPercent,
} from "../lib/format.js";
import { html } from "../lib/ui.js";

const REQUEST_LABELS = { pause: "Pausing", cancel: "Cancelling", requeue: "Requeuing" };

/** Renders a job's state, or the transition that is in progress. */
export function JobBadge({ job }) {
  const finishingLabel = job.finishing && job.state === "running" ? "Finishing" : undefined;
  return html`
    <${Badge} state=${job.state} label=${REQUEST_LABELS[job.request] ?? finishingLabel} />
  `;
}

/** Renders `jobs`. `datasets` adds dataset names, and `renderCheckbox(job)` adds a first column. */
export function JobTable({ jobs, datasets, renderCheckbox }) {
  const datasetNames = new Map(datasets?.map((dataset) => [dataset.id, dataset.name]));
  const hasOtherUsers = jobs.some((job) => job.user !== sessionStore.get()?.user);
  function renderTitle(job) {
    const details = [datasetNames.get(job.dataset_id), job.options.preset ?? job.options.strategy];
    if (hasOtherUsers) details.push(job.user);
    return html`
      <a href="#/jobs/${job.id}">${formatJobTitle(job)}</a>
      <small>${details.filter(Boolean).join(" · ")}</small>
    `;
  }
  const columns = [
    renderCheckbox && [
      html`
        <span class="visually-hidden">Selected</span>
      `,
      renderCheckbox,
      "checkbox",
    ],
    ["Job", renderTitle, "name"],
    [
      "State",
      (job) => html`
        <${JobBadge} job=${job} />
      `,
    ],
    ["Result", renderResult],
    ["Parameters", (job) => formatCompact(job.outcome?.parameters), "number wide-only"],
    ["Latency", (job) => formatMilliseconds(job.outcome?.latency_ms), "number wide-only"],
    [
      "Created",
      (job) => html`
        <${RelativeTime} time=${job.created_at} />
      `,
      "number wide-only",
    ],
  ];
  return html`
    <${Table} columns=${columns} rows=${jobs} />
  `;
}

function renderResult({ state, outcome, done, seconds_left: secondsLeft, waiting, error }) {
  if (outcome) {
    return html`
      <strong>${formatPercent(outcome.test_score)}</strong>
      <small>test ${formatName(outcome.metric)}</small>
    `;
  }
  if (state === "running" || state === "paused") {
    return html`
      <${ProgressBar} value=${done} label="Progress" />
      ${
        secondsLeft !== null &&
        html`
          <small>${formatDuration(secondsLeft)} left</small>
        `
      }
    `;
  }
  const reason = waiting ?? error;
  return html`
    <small class="reason" title=${reason}>${reason ?? "–"}</small>
  `;
}
