// Download links for a job's artifacts.

import { Card } from "../components/display.js";
import { encodePath, getAuthenticatedUrl } from "../lib/api.js";
import { formatBytes } from "../lib/format.js";
import { useResource } from "../lib/resource.js";
import { html, useState } from "../lib/ui.js";

/** In display order. */
const ARTIFACT_DESCRIPTIONS = {
  "bundle.zip": "All of these",
  "model.onnx": "The model, for any runtime",
  "report.html": "These results, offline",
  "report.json": "All metrics",
  "model.safetensors": "Weights for PyTorch",
  "architecture.json": "The network's blueprint",
  "predictions.csv": "Test set predictions",
  "predictions.zip": "Predicted test set masks",
};

const getDisplayIndex = (artifact) => Object.keys(ARTIFACT_DESCRIPTIONS).indexOf(artifact.name);

/** Lists the artifacts of the job `id`, with their sizes. */
export function Downloads({ id }) {
  const [includeImages, setIncludeImages] = useState(false);
  const artifactsPath = encodePath`jobs/${id}/artifacts`;
  const artifacts = useResource(`${artifactsPath}?include_images=${includeImages}`).data ?? [];
  const sortedArtifacts = artifacts.toSorted((a, b) => getDisplayIndex(a) - getDisplayIndex(b));
  const getUrl = (name) =>
    getAuthenticatedUrl(`${artifactsPath}/${name}`, { include_images: includeImages });
  return html`
    <${Card} title="Downloads" span="5">
      <label class="row">
        <input
          type="checkbox"
          checked=${includeImages}
          onChange=${(event) => setIncludeImages(event.currentTarget.checked)}
        />
        Include the worst mistakes' test images in report.html
      </label>
      <ul class="downloads">
        ${sortedArtifacts.map(
          ({ name, bytes }) => html`
            <li>
              <a href=${getUrl(name)} download>${name}</a>
              <span class="muted wide-only">${ARTIFACT_DESCRIPTIONS[name]}</span>
              <span>${formatBytes(bytes)}</span>
            </li>
          `,
        )}
      </ul>
    <//>
  `;
}
