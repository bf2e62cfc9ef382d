// Code examples that run the downloaded model.

import { CodeBlock, ToggleGroup } from "../components/controls.js";
import { Card } from "../components/display.js";
import { html, useState } from "../lib/ui.js";
import { getTask } from "../tasks/registry.js";

// Matches the dataset import: apply the EXIF orientation, and composite transparency over gray.
const LOAD_IMAGE = `image = ImageOps.exif_transpose(Image.open("photo.png")).convert("RGBA")
image = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image).convert("RGB")`;

const ONNX_INFERENCE = `import json, numpy as np, onnxruntime
from PIL import Image, ImageOps

model = onnxruntime.InferenceSession("model/model.onnx")
classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])
${LOAD_IMAGE}
[probabilities] = model.run(None, {"image": np.asarray(image)[None]})`;

const TORCH_EXAMPLE = `import nas_core, numpy as np, torch
from PIL import Image, ImageOps

model = nas_core.load("model/")  # A torch.nn.Module.
${LOAD_IMAGE}
probabilities = model(torch.tensor(np.asarray(image))[None])`;

const SHELL_EXAMPLE = "cnasv predict model/ photos/ --out predictions/";
const RUNTIME_LABELS = { onnx: "ONNX", torch: "PyTorch", shell: "Shell" };

/** Renders an example for ONNX Runtime, PyTorch or the command line. */
export function UsageExamples({ taskName, span }) {
  const [runtime, setRuntime] = useState("onnx");
  const examples = {
    onnx: `${ONNX_INFERENCE}\n${getTask(taskName).onnxPostprocessing}`,
    torch: TORCH_EXAMPLE,
    shell: SHELL_EXAMPLE,
  };
  const toolbar = html`
    <${ToggleGroup}
      label="Runtime"
      options=${RUNTIME_LABELS}
      value=${runtime}
      onChange=${setRuntime}
    />
  `;
  return html`
    <${Card}
      title="Use the model"
      subtitle="With the bundle extracted into model/"
      span=${span}
      toolbar=${toolbar}
    >
      <${CodeBlock} text=${examples[runtime]} />
    <//>
  `;
}
