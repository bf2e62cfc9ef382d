// The registry of search strategies' display text, and queries on a job's plan.

const DEFAULT_STRATEGY = {
  cellCaption: "With each operation's weight, softmax(α), in percent. Selected ones are outlined.",
};

/** A strategy needs an entry only where it differs from `DEFAULT_STRATEGY`. */
const STRATEGIES = new Map([
  ["darts", { displayName: "DARTS" }],
  ["proxyless", { displayName: "ProxylessNAS" }],
  [
    "oneshot",
    {
      displayName: "One-Shot",
      cellCaption:
        "With each operation's percentage among the best cells. Selected ones are outlined.",
    },
  ],
  ["random", { cellCaption: "Sampled at random, without a search." }],
]);

/** Returns `{displayName, cellCaption}` for any strategy, including a plug-in's. */
export const getStrategy = (name) => ({ ...DEFAULT_STRATEGY, ...STRATEGIES.get(name) });

/** Returns whether the plan has a search phase before final training. */
export const hasSearchPhase = (plan) => Boolean(plan.evolution || plan.cells || plan.legs.length);

/** Returns whether the plan's search derives candidates from one another. */
export function hasLineage(plan) {
  return Boolean(plan?.evolution || plan?.legs.some((stage) => stage.grow_to));
}

/** Returns the blueprint that the job starts from. A cell search has none. */
export const getInitialBlueprint = (plan) => (plan.cells ? null : plan.start);
