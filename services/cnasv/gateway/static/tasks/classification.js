// How the dashboard displays image classification.

import { Card, EmptyState } from "../components/display.js";
import { Thumbnail } from "../components/images.js";
import { TopClasses } from "../components/top-classes.js";
import { formatCount, formatRoundedPercent } from "../lib/format.js";
import { html } from "../lib/ui.js";

/** @type {import("./registry.js").Task} */
export const classification = {
  primaryMetric: "accuracy",
  countUnit: "images",
  classMetrics: [{ key: "dice", label: "F1" }],
  sampleCaption: "Check that the labels match their images",
  sampleSize: "small",
  onnxPostprocessing: "print(classes[probabilities.argmax()])",
  Mistakes,
  Prediction,
};

function Mistakes({ mistakes: { worst, examined } }) {
  return html`
    <${Card}
      title="Worst mistakes"
      subtitle="The most confident misclassifications. Check them for label errors."
    >
      ${
        !worst.length &&
        html`
          <${EmptyState}>None, in ${formatCount(examined, "test image")}.<//>
        `
      }
      <div class="gallery">
        ${worst.map(
          ({ file, image, truth, predicted, probability }) => html`
            <figure title=${file}>
              <${Thumbnail} src=${image} alt=${file} />
              <figcaption>
                <strong>${truth}</strong>
                <span class="error">as ${predicted}</span>
                <span class="muted">${formatRoundedPercent(probability)} confident</span>
              </figcaption>
            </figure>
          `,
        )}
      </div>
    <//>
  `;
}

function Prediction({ prediction, imageUrl, fileName }) {
  return html`
    ${
      imageUrl &&
      html`
        <${Thumbnail} src=${imageUrl} alt=${fileName} />
      `
    }
    <${TopClasses} label="Probabilities" fractions=${prediction.probabilities} />
  `;
}
