// The color scale for fitness, shared by the lineage tree and the candidate scatter plot.

import { isScored } from "../lib/candidates.js";

const VIRIDIS = [
  [72, 40, 120],
  [62, 74, 137],
  [49, 104, 142],
  [38, 130, 142],
  [31, 158, 137],
  [53, 183, 121],
  [109, 205, 89],
  [180, 222, 44],
  [253, 231, 37],
];

export const FITNESS_GRADIENT = `linear-gradient(90deg, ${VIRIDIS.map((rgb) => `rgb(${rgb})`)})`;

/**
 * Returns a color scale for the fitness of `candidates`.
 * It is clipped at the 10th percentile, so that a few outliers do not compress the range.
 */
export function createFitnessScale(candidates) {
  const scores = candidates.filter(isScored).map((candidate) => candidate.fitness);
  scores.sort((a, b) => a - b);
  const min = scores[Math.floor(scores.length / 10)];
  const max = scores.at(-1);
  const normalize = (fitness) => (max > min ? Math.max(0, (fitness - min) / (max - min)) : 1);
  return {
    min,
    max,
    getTextColor: (fitness) => (normalize(fitness) > 0.55 ? "#10201c" : "#fff"),
    getFillColor(fitness) {
      const position = normalize(fitness) * (VIRIDIS.length - 1);
      const lower = VIRIDIS[Math.floor(position)];
      const upper = VIRIDIS[Math.ceil(position)];
      const fraction = position % 1;
      const rgb = lower.map((value, channel) => value + (upper[channel] - value) * fraction);
      return `rgb(${rgb.map(Math.round)})`;
    },
  };
}
