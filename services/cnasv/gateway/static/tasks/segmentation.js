// How the dashboard displays semantic segmentation.

import { Slider, ToggleGroup } from "../components/controls.js";
import { Card, Legend } from "../components/display.js";
import { MaskOverlay } from "../components/images.js";
import { TopClasses } from "../components/top-classes.js";
import { formatCount, formatPercent } from "../lib/format.js";
import { html, useState } from "../lib/ui.js";

const MASK_LAYERS = { predicted: "Prediction", truth: "Ground truth", errors: "Errors" };

/** @type {import("./registry.js").Task} */
export const segmentation = {
  primaryMetric: "miou",
  countUnit: "pixels",
  classMetrics: [
    { key: "iou", label: "IoU" },
    { key: "dice", label: "Dice" },
  ],
  sampleCaption: "Check that the masks match their images",
  sampleSize: "medium",
  onnxPostprocessing: "mask = probabilities[0].argmax(0)  # Each pixel's index in classes.",
  Mistakes,
  Prediction,
};

function Mistakes({ mistakes: { worst, examined, colours }, classes }) {
  const [layer, setLayer] = useState("predicted");
  const [opacity, setOpacity] = useState(0.6);
  const toolbar = html`
    <div class="row">
      <${Slider} label="Opacity" max="1" step="0.05" value=${opacity} onChange=${setOpacity} />
      <${ToggleGroup} label="Mask" options=${MASK_LAYERS} value=${layer} onChange=${setLayer} />
    </div>
  `;
  return html`
    <${Card}
      title="Worst mistakes"
      toolbar=${toolbar}
      subtitle="The highest pixel error rates among ${formatCount(examined, "test image")}."
    >
      <div class="gallery large">
        ${worst.map(
          (mistake) => html`
            <figure>
              <${MaskOverlay}
                image=${mistake.image}
                mask=${mistake[layer]}
                alt=${mistake.file}
                opacity=${opacity}
              />
              <figcaption>
                <strong>${formatPercent(mistake.wrong_share)} pixel error</strong>
                <span class="muted" title=${mistake.file}>${mistake.file}</span>
              </figcaption>
            </figure>
          `,
        )}
      </div>
      <${Legend} items=${classes.map((name, index) => [name, colours[index]])} />
    <//>
  `;
}

function Prediction({ prediction, imageUrl, fileName, getClassColor }) {
  const maskUrl = `data:image/png;base64,${prediction.mask_png}`;
  return html`
    <${MaskOverlay} image=${imageUrl} mask=${maskUrl} alt=${fileName} />
    <${TopClasses}
      label="Pixel fractions"
      fractions=${prediction.shares}
      getClassColor=${getClassColor}
    />
  `;
}
