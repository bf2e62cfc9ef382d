// Ranks and describes the candidates of a search.

import { formatCompact, formatCount, formatPercent } from "./format.js";

/** Returns whether `fitness` is a real score. It is 0 for a diverged or early-stopped candidate. */
export const isScored = (candidate) => !candidate.diverged && !candidate.stopped;

/** Returns the best scored candidate in the search's own order: by fitness, then by size. */
export function findBestCandidate(candidates) {
  const compareCandidates = (a, b) => b.fitness - a.fitness || a.parameters - b.parameters;
  return candidates.filter(isScored).sort(compareCandidates)[0];
}

/** Describes a candidate's origin and result, as the rest of a sentence that starts with its id. */
export function describeCandidate(candidate) {
  return `is ${describeOrigin(candidate)}: ${describeResult(candidate)}.`;
}

/** Describes how a candidate was derived from its parents. */
export function describeOrigin({ origin, parents, mutations }) {
  if (origin === "root") return "the initial network";
  if (origin === "mutation") {
    const changes = mutations.map(({ type, target }) => `${type} at ${target}`).join(", ");
    return `#${parents[0]} mutated (${changes || "no change"})`;
  }
  const inherited = formatCount(mutations.length, "mutation");
  return `a crossover of #${parents[0]} and #${parents[1]} with ${inherited}`;
}

/** Describes a candidate's score and size. */
export function describeResult({ diverged, stopped, fitness, parameters }) {
  const size = `${formatCompact(parameters)} parameters`;
  if (diverged) return `diverged, ${size}`;
  if (stopped) return `stopped early, ${size}`;
  return `${formatPercent(fitness)}, ${size}`;
}
