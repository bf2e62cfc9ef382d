// Runs a job's model on an image that the user uploads.

import { DropZone } from "../components/controls.js";
import { Card, ErrorNotice } from "../components/display.js";
import { callApi, encodePath } from "../lib/api.js";
import { useAction } from "../lib/resource.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { getTask } from "../tasks/registry.js";

/** Renders a drop zone and the latest prediction. `classColors` is indexed like `classes`. */
export function TryModel({ jobId, taskName, classes, classColors = [], span }) {
  const [result, setResult] = useState(null);
  const action = useAction();
  useEffect(() => () => URL.revokeObjectURL(result?.imageUrl), [result]);

  async function predictImage(listing) {
    const [{ file } = {}] = await listing;
    if (!file) throw new Error("Drop an image file from your computer.");
    const body = new FormData();
    body.set("file", file);
    const prediction = await callApi("POST", encodePath`jobs/${jobId}/predict`, { body });
    setResult({ prediction, fileName: file.name, imageUrl: await createPreviewUrl(file) });
  }

  const { Prediction } = getTask(taskName);
  const getClassColor = (name) => classColors[classes.indexOf(name)];
  return html`
    <${Card} title="Try the model" span=${span}>
      <div class="prediction-panel" aria-live="polite" aria-busy=${action.busy}>
        <${DropZone}
          title="Drop an image"
          buttonLabel="Choose an image"
          onFiles=${(listing) => action.run(() => predictImage(listing))}
        />
        ${
          result &&
          !action.error &&
          html`
            <${Prediction} ...${result} getClassColor=${getClassColor} />
          `
        }
      </div>
      <${ErrorNotice} error=${action.error} />
    <//>
  `;
}

/** Resolves to null for a format that the service decodes and the browser cannot, such as TIFF. */
function createPreviewUrl(file) {
  return createImageBitmap(file).then(
    () => URL.createObjectURL(file),
    () => null,
  );
}
