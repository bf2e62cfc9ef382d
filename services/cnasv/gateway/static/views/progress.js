// A job's search, architecture, training curves and log, live or after it has ended.

import { ArchitectureGraph } from "../charts/architecture.js";
import { CandidateScatter } from "../charts/candidates.js";
import { CellSearch } from "../charts/cells.js";
import { CURVE_METRICS, MetricCurve } from "../charts/curves.js";
import { LineageTree } from "../charts/lineage-tree.js";
import { Card, EmptyState } from "../components/display.js";
import { findBestCandidate } from "../lib/candidates.js";
import { formatCount, formatInteger, formatName } from "../lib/format.js";
import { getInitialBlueprint, hasLineage } from "../lib/strategies.js";
import { html, useMemo, useState } from "../lib/ui.js";

const LOG_TAIL_LINES = 200;

/** Renders a job's history. `report` and `architecture` come from the bundle, once it exists. */
export function JobProgress({ history, report, architecture }) {
  const { plan } = history;
  const scoredHistory = useMemo(() => appendFinalScore(history, report), [history, report]);
  if (!plan)
    return html`
      <${LogCard} lines=${history.log} />
    `;
  const cellEvents = getCellEvents(history, report);
  return html`
    <div class="grid">
      ${
        hasLineage(plan) &&
        html`
          <${LineageCards} history=${history} report=${report} />
        `
      }
      ${
        cellEvents.length > 0 &&
        html`
          <${CellSearch} cellEvents=${cellEvents} strategyName=${plan.strategy} />
        `
      }
      <${ArchitectureCard} history=${history} architecture=${architecture} />
      <${Card} title="Score" subtitle="Validation ${formatName(plan.metric)}" span="4">
        <${MetricCurve} metric=${CURVE_METRICS.score} history=${scoredHistory}>
          No network has been evaluated yet.
        <//>
      <//>
      <${Card} title="Loss" subtitle="On the training batches" span="4">
        <${MetricCurve} metric=${CURVE_METRICS.loss} history=${history}>
          Training has not started.
        <//>
      <//>
      <${Card} title="Throughput" subtitle="Images per second" span="4">
        <${MetricCurve} metric=${CURVE_METRICS.throughput} history=${history}>
          Training has not started.
        <//>
      <//>
      <${LogCard} lines=${history.log} />
    </div>
  `;
}

/** Cells that were sampled without a search have no events or weights. Only the report has them. */
function getCellEvents(history, report) {
  if (history.cellEvents.length || !report?.cells) return history.cellEvents;
  return [{ step: 0, found: { ...report.cells, preferences: {} } }];
}

function appendFinalScore(history, report) {
  if (!report) return history;
  const step = report.validated === "delivered model" ? report.steps : history.searchEndStep;
  const finalEvent = { step: step ?? report.steps, score: report.validation[report.plan.metric] };
  return { ...history, validationEvents: [...history.validationEvents, finalEvent] };
}

function LineageCards({ history: { candidateEvents }, report }) {
  const [selectedId, setSelectedId] = useState(null);
  const candidates = useMemo(
    () => candidateEvents.map((event) => event.candidate),
    [candidateEvents],
  );
  if (!candidates.length) {
    return html`
      <${Card} title="Family tree">
        <${EmptyState}>The initial network trains first. Its descendants will appear here.<//>
      <//>
    `;
  }
  const findCandidate = (id) => candidates.find((candidate) => candidate.id === id);
  const best = findCandidate(report?.winner) ?? findBestCandidate(candidates) ?? candidates[0];
  const selected = findCandidate(selectedId) ?? best;
  return html`
    <${Card}
      title="Family tree"
      span="8"
      subtitle="${formatCount(candidates.length, "network")}, by generation and coloured by fitness"
    >
      <${LineageTree}
        candidateEvents=${candidateEvents}
        best=${best}
        selected=${selected}
        onSelect=${setSelectedId}
      />
    <//>
    <${CandidateScatter}
      span="4"
      candidates=${candidates}
      selected=${selected}
      report=${report}
      onSelect=${setSelectedId}
    />
  `;
}

function ArchitectureCard({ history: { plan, bestNetworks }, architecture }) {
  const bestBlueprint = bestNetworks.at(-1)?.blueprint;
  const blueprint = architecture ?? bestBlueprint ?? getInitialBlueprint(plan);
  if (!blueprint) return null;
  const liveSubtitle = bestBlueprint ? "The best network so far" : "The initial network";
  return html`
    <${Card} title="Architecture" subtitle=${architecture ? "The final network" : liveSubtitle}>
      <${ArchitectureGraph}
        blueprint=${blueprint}
        initialBlueprint=${hasLineage(plan) && plan.start}
      />
    <//>
  `;
}

function LogCard({ lines }) {
  const [showAll, setShowAll] = useState(false);
  const visibleLines = showAll ? lines : lines.slice(-LOG_TAIL_LINES);
  const showAllButton =
    visibleLines.length < lines.length &&
    html`
      <button onClick=${() => setShowAll(true)}>
        ${`Show all ${formatInteger(lines.length)} lines`}
      </button>
    `;
  return html`
    <${Card} title="Log" toolbar=${showAllButton}>
      <div class="log" tabindex="0" role="log" aria-live="off">
        <ol>
          ${visibleLines.map(
            ({ step, text }) => html`
              <li>
                <span>${formatInteger(step)}</span>
                ${text}
              </li>
            `,
          )}
        </ol>
      </div>
    <//>
  `;
}
