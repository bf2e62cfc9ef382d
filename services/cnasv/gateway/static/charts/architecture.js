// Renders a blueprint as a graph. Each cell is one box, and norms and activations are hidden.

import { EmptyState, Legend } from "../components/display.js";
import { formatCount, formatInteger, formatName } from "../lib/format.js";
import { html, useMemo } from "../lib/ui.js";
import { renderGraph } from "./graph.js";

const HIDDEN_OPERATIONS = ["norm", "relu", "drop_path", "drop_block"];
const MAX_BOXES = 300;
const MUTATION_LEGEND = [
  ["added by a mutation", "var(--added)"],
  ["widened", "var(--widened)"],
];

/** Renders `blueprint`, and highlights its differences from `initialBlueprint` if that is given. */
export function ArchitectureGraph({ blueprint, initialBlueprint }) {
  return useMemo(() => {
    const { boxes, edges } = simplifyBlueprint(blueprint, initialBlueprint);
    if (boxes.length > MAX_BOXES) {
      return html`
        <${EmptyState}>Its ${formatInteger(boxes.length)} layers are too many to draw.<//>
      `;
    }
    const hasMutations = boxes.some((box) => /added|widened/.test(box.className));
    return html`
      ${renderGraph(`A network of ${formatCount(boxes.length, "block")}`, boxes, edges)}
      ${
        hasMutations &&
        html`
          <${Legend} items=${MUTATION_LEGEND} />
        `
      }
    `;
  }, [blueprint, initialBlueprint]);
}

function simplifyBlueprint(blueprint, initialBlueprint) {
  const initialOperations =
    initialBlueprint && new Map(initialBlueprint.nodes.map((node) => [node.id, node.operation]));
  const boxIdsByNode = new Map();
  const boxes = new Map();
  const edges = new Map();
  for (const { id, operation, inputs } of blueprint.nodes) {
    if (HIDDEN_OPERATIONS.includes(operation.kind)) {
      boxIdsByNode.set(id, boxIdsByNode.get(inputs[0]));
      continue;
    }
    const cellNumber = id.match(/^cell(\d+)-/)?.[1];
    const boxId = cellNumber ? `cell ${cellNumber}` : id;
    boxIdsByNode.set(id, boxId);
    if (cellNumber) {
      const box = boxes.get(boxId) ?? { id: boxId, name: boxId, className: "cell" };
      boxes.set(boxId, mergeIntoCellBox(box, id, operation));
    } else {
      const { name, detail, className = "" } = describeOperation(operation);
      const change = initialOperations ? classifyChange(initialOperations.get(id), operation) : "";
      boxes.set(id, { id, name, detail, className: `${className} ${change}`, tooltip: id });
    }
    for (const from of inputs.map((input) => boxIdsByNode.get(input))) {
      if (from !== boxId) edges.set(`${from}>${boxId}`, { from, to: boxId });
    }
  }
  return { boxes: [...boxes.values()], edges: [...edges.values()] };
}

function classifyChange(initialOperation, operation) {
  if (!initialOperation) return "added";
  return initialOperation.channels < operation.channels ? "widened" : "";
}

/** A cell's channel count is that of its input convolutions, which are outside its inner nodes. */
function mergeIntoCellBox(box, nodeId, { channels = 0, stride, transposed, kind }) {
  const isInnerNode = nodeId.includes("-node");
  const channelCount = Math.max(box.channelCount ?? 0, isInnerNode ? 0 : channels);
  let arrow = box.arrow ?? "";
  if (transposed || kind === "enlarge") arrow = " ↑";
  else if (isInnerNode && stride > 1) arrow = " ↓";
  return { ...box, channelCount, arrow, detail: `${channelCount} ch${arrow}` };
}

function describeOperation(operation) {
  const { kind, channels, kernel = 3, stride, pool, reduce } = operation;
  switch (kind) {
    case "image":
      return {
        name: "image",
        detail: `${operation.width}×${operation.height}`,
        className: "terminal",
      };
    case "linear": {
      const detail = formatCount(operation.classes, "class", "classes");
      return { name: "head", detail, className: "terminal" };
    }
    case "unit":
    case "conv": {
      const detail = `${channels} ch${pool || stride > 1 ? " ↓" : ""}`;
      return { name: `conv ${kernel}×${kernel}`, detail, className: "conv" };
    }
    case "whiten":
      return { name: "whiten", detail: `${kernel}×${kernel}` };
    case "global_pool":
      return { name: "pool", detail: reduce };
    case "max_pool":
    case "pool":
      return { name: "↓" };
    case "enlarge":
      return { name: "↑" };
    case "add":
      return { name: "+" };
    case "concat":
      return { name: "cat" };
    default:
      return { name: formatName(kind) };
  }
}
