// Reduces a job's events to the state that the charts render, for live pages and report.html.

import { describeCandidate, isScored } from "./candidates.js";
import { formatHeading, formatInteger, formatName, formatPercent } from "./format.js";

export const EMPTY_HISTORY = {
  state: null,
  plan: null,
  phase: null,
  step: 0,
  /** The step at which the search ended and final training began. */
  searchEndStep: null,
  /** Whether the attempt that is starting resumes from a checkpoint. */
  isResuming: false,
  /** Each network that was the best so far, as `{step, blueprint}`. */
  bestNetworks: [],
  progressEvents: [],
  validationEvents: [],
  candidateEvents: [],
  cellEvents: [],
  log: [],
};

/** The lists that roll back when a job resumes from a checkpoint. */
const REWINDABLE_LISTS = [
  "progressEvents",
  "validationEvents",
  "candidateEvents",
  "cellEvents",
  "bestNetworks",
];

const PHASE_MESSAGES = {
  search: "Running the architecture search.",
  training: "Training the final network.",
  comparison: "Training a reference model for comparison.",
  export: "Exporting the model and evaluating it on the test set.",
};

/**
 * Returns a new history with `events` applied.
 * Unchanged lists keep their identity, so memoized charts do not render again.
 */
export function applyEvents(history, events) {
  return events.reduce(applyEvent, history);
}

function applyEvent(history, event) {
  const step = getEventStep(event) ?? history.step;
  const updated = { ...history, step, ...getChanges(history, event) };
  const lines = getLogMessages(history, event).map((text) => ({ step: updated.step, text }));
  return lines.length ? { ...updated, log: [...updated.log, ...lines] } : updated;
}

/** A "previewed" event is emitted after the preview is stored, so its step is out of date. */
const getEventStep = (event) => (event.kind === "previewed" ? null : event.step);

function getChanges(history, event) {
  switch (event.kind) {
    case "state":
      return { state: event.state };
    case "planned": {
      // Every attempt emits its plan. An attempt without a checkpoint restarts from step 0.
      const base = history.isResuming ? history : EMPTY_HISTORY;
      return {
        ...base,
        state: history.state,
        log: history.log,
        plan: event.plan,
        isResuming: false,
      };
    }
    case "phase": {
      const endsSearch = history.phase === "search" && event.name === "training";
      const previousEndStep = event.name === "search" ? null : history.searchEndStep;
      return { phase: event.name, searchEndStep: endsSearch ? history.step : previousEndStep };
    }
    case "resumed":
      return { ...rewindLists(history, event.step), isResuming: true };
    case "progress":
      return { progressEvents: [...history.progressEvents, event] };
    case "validated":
      return {
        validationEvents: [...truncateAfter(history.validationEvents, event.step - 1), event],
      };
    case "born": {
      const earlierEvents = history.candidateEvents.filter(
        ({ candidate }) => candidate.id < event.candidate.id,
      );
      return { candidateEvents: [...earlierEvents, event] };
    }
    case "cells":
      return { cellEvents: [...truncateAfter(history.cellEvents, event.step - 1), event] };
    case "leading": {
      const bestNetwork = { step: history.step, blueprint: event.blueprint };
      return { bestNetworks: [...history.bestNetworks, bestNetwork] };
    }
  }
}

const truncateAfter = (events, step) => events.filter((event) => event.step <= step);

function rewindLists(history, step) {
  return Object.fromEntries(
    REWINDABLE_LISTS.map((name) => [name, truncateAfter(history[name], step)]),
  );
}

function getLogMessages(history, event) {
  switch (event.kind) {
    case "state":
      return [formatHeading(event.state) + (event.reason ? `: ${event.reason}` : ".")];
    case "planned":
      return event.plan.reasons.filter((reason) => !history.plan?.reasons.includes(reason));
    case "phase":
      return [PHASE_MESSAGES[event.name]];
    case "resumed":
      return [`Resumed from the checkpoint at step ${formatInteger(event.step)}.`];
    case "validated": {
      const metric = formatName(history.plan?.metric ?? "score");
      return [`Validation ${metric} ${formatPercent(event.score)}.`];
    }
    case "previewed":
      return ["The best model so far can be downloaded."];
    case "born":
      return [`#${event.candidate.id} ${describeCandidate(event.candidate)}`];
    default:
      return [];
  }
}

/** Returns `[step, score]` points: the best fitness so far, and each validation score. */
export function getScoreCurve({ candidateEvents, validationEvents }) {
  const points = [];
  let bestFitness = 0;
  for (const { step, candidate } of candidateEvents) {
    if (!isScored(candidate)) continue;
    bestFitness = Math.max(bestFitness, candidate.fitness);
    points.push([step, bestFitness]);
  }
  for (const { step, score } of validationEvents) points.push([step, score]);
  return points.sort((a, b) => a[0] - b[0]);
}
