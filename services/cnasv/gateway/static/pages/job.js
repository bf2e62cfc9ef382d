// The page of one job: live progress while it runs, then its results.

import {
  Card,
  ErrorNotice,
  Notice,
  Page,
  Placeholder,
  ProgressBar,
  RelativeTime,
  Stats,
} from "../components/display.js";
import { encodePath, getAuthenticatedUrl } from "../lib/api.js";
import {
  formatDecimal,
  formatDuration,
  formatHeading,
  formatInteger,
  formatJobTitle,
  formatName,
  formatPercent,
  formatRoundedPercent,
} from "../lib/format.js";
import { getScoreCurve } from "../lib/history.js";
import { hasEnded, useJobHistory } from "../lib/job-events.js";
import { useAction, useResource } from "../lib/resource.js";
import { hasLineage, hasSearchPhase } from "../lib/strategies.js";
import { html, useEffect } from "../lib/ui.js";
import { Downloads } from "../views/downloads.js";
import { JobActions } from "../views/job-actions.js";
import { JobBadge } from "../views/job-table.js";
import { JobProgress } from "../views/progress.js";
import { ResultDetails, ResultSummary } from "../views/results.js";
import { TryModel } from "../views/try-model.js";
import { UsageExamples } from "../views/usage.js";

const TABS = { results: "Results", training: "Search and training" };

/** Renders `/#/jobs/ID`. */
export function JobPage({ id, query }) {
  const jobPath = encodePath`jobs/${id}`;
  const { data: job, error, reload } = useResource(jobPath, ({ state }) => !hasEnded(state));
  const history = useJobHistory(id, { stream: true });
  const hasSucceeded = job?.state === "succeeded";
  const dataset = useResource(job && encodePath`datasets/${job.dataset_id}`);
  const report = useResource(hasSucceeded && `${jobPath}/artifacts/report.json`);
  const architecture = useResource(hasSucceeded && `${jobPath}/artifacts/architecture.json`).data;
  const action = useAction();
  // The event stream or the poll may see a state change first, and an ended job is not polled.
  useEffect(() => {
    if (job && history && history.state !== job.state) reload();
  }, [history?.state, job?.state]);
  if (!job || !history)
    return html`
      <${Placeholder} error=${error} />
    `;

  const activeTab = hasSucceeded && query.get("tab") !== "training" ? "results" : "training";
  const subtitle = html`
    ${history.plan && `${formatHeading(history.plan.strategy)} on `}
    ${
      dataset.error?.status === 404
        ? "a deleted dataset"
        : html`
            <a href="#/datasets/${job.dataset_id}">${dataset.data?.name}</a>
          `
    }
    ${job.options.devices > 1 && ` · ${job.options.devices} devices`}${` · ${job.user} · `}
    <${RelativeTime} time=${job.created_at} />
  `;
  const actions = html`
    <${JobActions} job=${job} plan=${history.plan} action=${action} onChange=${reload} />
  `;
  return html`
    <${Page}
      title=${formatJobTitle(job)}
      badge=${html`
        <${JobBadge} job=${job} />
      `}
      subtitle=${subtitle}
      actions=${actions}
    >
      <${ErrorNotice} error=${action.error} />
      <${StateNotice} job=${job} />
      ${
        job.has_model &&
        !hasSucceeded &&
        html`
          <${Notice} tone="info" title="A model is ready">
            <a href=${getAuthenticatedUrl(`${jobPath}/artifacts/bundle.zip`)} download>
              Download the best so far
            </a>
            ${hasEnded(job.state) ? "." : ". Better ones will replace it."}
          <//>
        `
      }
      ${
        !hasEnded(job.state) &&
        html`
          <${StatusCard} job=${job} history=${history} />
        `
      }
      ${
        hasSucceeded &&
        !report.data &&
        html`
          <${Placeholder} error=${report.error} />
        `
      }
      ${
        report.data &&
        html`
          <${ResultSummary} report=${report.data} />
          <nav class="tabs" aria-label="Views of the job">
            ${Object.entries(TABS).map(
              ([name, label]) => html`
                <a href="#/jobs/${id}?tab=${name}" aria-current=${name === activeTab}>${label}</a>
              `,
            )}
          </nav>
        `
      }
      ${
        activeTab === "results"
          ? report.data &&
            html`
              <${ResultsTab} id=${id} report=${report.data} />
            `
          : html`
              <${JobProgress}
                history=${history}
                report=${report.data}
                architecture=${architecture}
              />
            `
      }
    <//>
  `;
}

/** Explains why a job is pending, requeued, paused with an error or failed. */
function StateNotice({ job }) {
  if (job.waiting)
    return html`
      <${Notice} tone="info" title="Waiting to start">${job.waiting}<//>
    `;
  if (job.request === "requeue") {
    return html`
      <${Notice} tone="info" title="Returning to the queue">
        Its devices were allocated for a shorter budget. It will resume from a checkpoint.
      <//>
    `;
  }
  if (job.state === "paused" && job.error) {
    return html`
      <${Notice} title="Paused without a new checkpoint">${job.error}<//>
    `;
  }
  if (job.state !== "failed") return null;
  const advice =
    job.fault === "input"
      ? "Use “Run again” to change the options."
      : "“Retry” resumes from the last checkpoint. If it fails again, contact your admin.";
  return html`
    <${Notice} title="The job failed">
      <p class="error-detail">${job.error}</p>
      ${advice}
    <//>
  `;
}

function listPhases(plan) {
  const phases = ["planning"];
  if (!plan || hasSearchPhase(plan)) phases.push("search");
  phases.push("training");
  if (plan?.baseline) phases.push("comparison");
  phases.push("export");
  return phases;
}

function StatusCard({ job, history }) {
  const { plan, phase, candidateEvents } = history;
  const isRunning = job.state === "running";
  const latestProgress = history.progressEvents.at(-1);
  const phases = listPhases(plan);
  const phaseIndex = phases.indexOf(phase ?? (isRunning ? "planning" : null));
  const score = getScoreCurve(history).at(-1)?.[1];
  // Events are more recent, but only the job reflects a budget that changed while it was paused.
  const { done, seconds_left: secondsLeft } = (isRunning && latestProgress) || job;
  const items = [
    ["Time left", formatDuration(secondsLeft), `${formatRoundedPercent(done)} done`],
    ["Score", formatPercent(score), plan && `Validation ${formatName(plan.metric)}`],
    ["Loss", formatDecimal(latestProgress?.loss), `Step ${formatInteger(history.step)}`],
    ["Throughput", formatInteger(latestProgress?.images_per_second), "Images per second"],
    hasLineage(plan) && ["Candidates", formatInteger(candidateEvents.length), "Trained and scored"],
  ];
  return html`
    <${Card}>
      <ol class="phases" aria-label="Phases" data-running=${isRunning}>
        ${phases.map(
          (name, index) => html`
            <li data-done=${index < phaseIndex} aria-current=${index === phaseIndex && "step"}>
              ${formatHeading(name)}
            </li>
          `,
        )}
      </ol>
      <${ProgressBar} value=${done} label="Progress" />
      <${Stats} items=${items} />
    <//>
  `;
}

function ResultsTab({ id, report }) {
  const mistakes = useResource(encodePath`jobs/${id}/mistakes`);
  return html`
    <div class="grid">
      <${TryModel}
        jobId=${id}
        taskName=${report.task}
        classes=${report.classes}
        classColors=${mistakes.data?.colours}
      />
      <${ResultDetails} report=${report} mistakes=${mistakes.data} />
      ${
        !mistakes.data &&
        html`
          <${Card} title="Worst mistakes"><${Placeholder} error=${mistakes.error} /><//>
        `
      }
      <${Downloads} id=${id} />
      <${UsageExamples} taskName=${report.task} span="7" />
    </div>
  `;
}
