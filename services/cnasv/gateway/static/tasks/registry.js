// The registry of tasks. To add one, write a module that exports a `Task` and list it in `TASKS`.

import { classification } from "./classification.js";
import { segmentation } from "./segmentation.js";

/**
 * Everything that the dashboard displays differently for one task.
 *
 * @typedef {object} Task
 * @property {string} primaryMetric The key in `report.test` that has the confidence interval.
 * @property {string} countUnit What is counted per class, and its key in a `per_class` row.
 * @property {{key: string, label: string}[]} classMetrics Per-class metrics, besides precision and
 *   recall. The first one is drawn as a bar, and orders the table.
 * @property {string} sampleCaption The subtitle of a dataset's sample images.
 * @property {string} sampleSize Their CSS size class: "small", "medium" or "large".
 * @property {string} onnxPostprocessing Python code that interprets the model's `probabilities`.
 * @property {Function} Mistakes A component for `{mistakes, classes}`: the worst test predictions.
 * @property {Function} Prediction A component for one response of the predict endpoint. Its props
 *   are `{prediction, imageUrl, fileName, getClassColor}`.
 */

const TASKS = { classification, segmentation };

/** Returns the `Task` called `name`. */
export const getTask = (name) => TASKS[name];
