// The comparison page: several jobs' curves and final models.

import { Chart, createLineSeries } from "../charts/chart.js";
import { CURVE_METRICS } from "../charts/curves.js";
import { ToggleGroup } from "../components/controls.js";
import { Card, EmptyState, Legend, Page, Placeholder } from "../components/display.js";
import {
  formatAxisPercent,
  formatCompact,
  formatCount,
  formatJobTitle,
  formatMilliseconds,
  formatName,
  formatPercent,
} from "../lib/format.js";
import { hasEnded, useJobHistory } from "../lib/job-events.js";
import { useResource } from "../lib/resource.js";
import { setQueryParameter } from "../lib/router.js";
import { resolveColor } from "../lib/theme.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { JobTable } from "../views/job-table.js";

const MAX_JOBS = 8;
const DEFAULT_JOB_COUNT = 4;
const COST_AXES = {
  parameters: { label: "Size", name: "parameters", format: formatCompact },
  latency_ms: { label: "Latency", name: "latency", format: formatMilliseconds },
};

const hasActiveJob = (jobs) => jobs.some((job) => !hasEnded(job.state));
const getLabels = (table) =>
  Object.fromEntries(Object.entries(table).map(([key, { label }]) => [key, label]));

/** Renders `/#/compare?jobs=ID,ID`. The default is the latest jobs on the latest job's dataset. */
export function ComparePage({ query }) {
  const { data: jobs, error } = useResource("jobs?limit=1000", hasActiveJob);
  const datasets = useResource("datasets").data;
  const [histories, setHistories] = useState({});
  if (!jobs)
    return html`
      <${Placeholder} error=${error} />
    `;

  const sameDatasetJobs = jobs.filter((job) => job.dataset_id === jobs[0].dataset_id);
  const defaultIds = sameDatasetJobs.slice(0, DEFAULT_JOB_COUNT).map((job) => job.id);
  const selectedIds = [...new Set(query.get("jobs")?.split(",") ?? defaultIds)];
  const selectedJobs = selectedIds
    .flatMap((id) => jobs.find((job) => job.id === id) ?? [])
    .slice(0, MAX_JOBS);

  function renderCheckbox(job) {
    const isChecked = selectedJobs.includes(job);
    const toggledJobs = isChecked
      ? selectedJobs.filter((other) => other !== job)
      : [...selectedJobs, job];
    const toggledIds = toggledJobs.map(({ id }) => id);
    return html`
      <input
        type="checkbox"
        checked=${isChecked}
        aria-label="Compare ${formatJobTitle(job)}"
        disabled=${!isChecked && selectedJobs.length === MAX_JOBS}
        style=${{ accentColor: isChecked ? `var(--series-${selectedJobs.indexOf(job)})` : "" }}
        onChange=${() => setQueryParameter("jobs", toggledIds)}
      />
    `;
  }
  const storeHistory = (id, history) => setHistories((others) => ({ ...others, [id]: history }));
  return html`
    <${Page}
      title="Compare"
      subtitle="Select up to ${MAX_JOBS} jobs. The URL stores the selection."
    >
      ${selectedJobs.map(
        (job) => html`
          <${HistoryLoader} key=${job.id} job=${job} onLoad=${storeHistory} />
        `,
      )}
      ${
        selectedJobs.length
          ? html`
              <div class="grid">
                <${CurvesCard}
                  jobs=${selectedJobs}
                  histories=${histories}
                  requestedMetric=${query.get("measure")}
                />
                <${FinalModelsCard} jobs=${selectedJobs} />
              </div>
            `
          : html`
              <${Card}><${EmptyState}>The curves of the selected jobs appear here.<//><//>
            `
      }
      ${
        jobs.length > 0 &&
        html`
          <${Card}>
            <${JobTable} jobs=${jobs} datasets=${datasets} renderCheckbox=${renderCheckbox} />
          <//>
        `
      }
    <//>
  `;
}

/** Polls a job's history. One stream per job would exhaust the browser's six connections. */
function HistoryLoader({ job, onLoad }) {
  const history = useJobHistory(job.id, { stream: false });
  useEffect(() => {
    if (history) onLoad(job.id, history);
  }, [history]);
  return null;
}

function CurvesCard({ jobs, histories, requestedMetric }) {
  const metricKey = Object.hasOwn(CURVE_METRICS, requestedMetric) ? requestedMetric : "score";
  const { label, axis, getPoints } = CURVE_METRICS[metricKey];
  const loadedJobs = jobs.filter((job) => job.id in histories);
  // Jobs may be scored by different metrics, so each series names its own.
  function getSeriesName(job) {
    const metric = metricKey === "score" && histories[job.id]?.plan?.metric;
    return metric ? `${formatJobTitle(job)} (${formatName(metric)})` : formatJobTitle(job);
  }
  const getSeries = () =>
    loadedJobs.map((job) =>
      createLineSeries(
        getSeriesName(job),
        getPoints(histories[job.id]),
        `series-${jobs.indexOf(job)}`,
      ),
    );
  const isEmpty = jobs.every((job) => job.id in histories && !getPoints(histories[job.id]).length);
  const toolbar = html`
    <${ToggleGroup}
      label="Metric"
      options=${getLabels(CURVE_METRICS)}
      value=${metricKey}
      onChange=${(key) => setQueryParameter("measure", key)}
    />
  `;
  return html`
    <${Card} title="Curves" subtitle="By training step" toolbar=${toolbar} span="8">
      ${
        isEmpty
          ? html`
              <${EmptyState}>None of these jobs has reported its ${label.toLowerCase()}.<//>
            `
          : html`
              <${Chart}
                tall
                label="${label} of ${formatCount(loadedJobs.length, "job")}"
                yAxis=${axis}
                getSeries=${getSeries}
                dependencies=${[metricKey, histories, jobs.map((job) => job.id).join()]}
              />
            `
      }
      <${Legend}
        items=${jobs.map((job, index) => [getSeriesName(job), `var(--series-${index})`])}
      />
    <//>
  `;
}

function FinalModelsCard({ jobs }) {
  const [costKey, setCostKey] = useState("parameters");
  const completedJobs = jobs.filter((job) => job.outcome);
  const createPoint = (job) => ({
    value: [job.outcome[costKey], job.outcome.test_score],
    itemStyle: { color: resolveColor(`series-${jobs.indexOf(job)}`), opacity: 1 },
    tooltipLines: [
      formatJobTitle(job),
      `${formatPercent(job.outcome.test_score)} ${formatName(job.outcome.metric)}`,
    ],
  });
  const getSeries = () => [
    { type: "scatter", symbolSize: 14, data: completedJobs.map(createPoint) },
  ];
  const toolbar = html`
    <${ToggleGroup}
      label="Cost"
      options=${getLabels(COST_AXES)}
      value=${costKey}
      onChange=${setCostKey}
    />
  `;
  return html`
    <${Card} title="Final models" subtitle="Test score against cost" toolbar=${toolbar} span="4">
      ${
        completedJobs.length
          ? html`
              <${Chart}
                tall
                label="Test scores of ${completedJobs.length} models"
                xAxis=${COST_AXES[costKey]}
                yAxis=${{ format: formatAxisPercent }}
                getSeries=${getSeries}
                getTooltipLines=${(point) => point.tooltipLines}
                dependencies=${[costKey, jobs.map((job) => job.id + job.state).join()]}
              />
            `
          : html`
              <${EmptyState}>None of these jobs has a final model.<//>
            `
      }
    <//>
  `;
}
