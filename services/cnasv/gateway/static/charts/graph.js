// Renders a directed graph from left to right, as SVG.

import { Graph, layout } from "../vendor/dagre/dagre.esm.js";
import { html } from "../lib/ui.js";

const CHARACTER_WIDTH = 6.6;
const MIN_SCALE = 0.72;
const MAX_SCALE = 1.15;

const estimateTextWidth = (...lines) =>
  CHARACTER_WIDTH * Math.max(...lines.map((line = "") => line.length));

/** dagre stores nodes in plain objects, where an id such as "constructor" would collide. */
const getNodeKey = (id) => `node ${id}`;

/** Draws nodes `{id, name, detail, className, tooltip}` and edges `{from, to, name, className}`. */
export function renderGraph(label, nodes, edges) {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ rankdir: "LR", ranksep: 18, nodesep: 14, edgesep: 12, marginx: 4, marginy: 4 });
  for (const node of nodes) {
    const width = Math.max(24, estimateTextWidth(node.name, node.detail) + 16);
    graph.setNode(getNodeKey(node.id), { width, height: node.detail ? 42 : 24 });
  }
  edges.forEach(({ from, to, name }, index) => {
    const labelBox = name ? { width: estimateTextWidth(name) + 10, height: 16, labelpos: "c" } : {};
    graph.setEdge(getNodeKey(from), getNodeKey(to), labelBox, String(index));
  });
  layout(graph);

  const { width, height } = graph.graph();
  // dagre's bounds exclude edges that pass above or below every node.
  const edgeYs = graph.edges().flatMap((edge) => graph.edge(edge).points.map(({ y }) => y));
  const top = Math.min(4, ...edgeYs) - 4;
  const bottom = Math.max(height - 4, ...edgeYs) + 4;
  const getEdgeLayout = ({ from, to }, index) =>
    graph.edge(getNodeKey(from), getNodeKey(to), String(index));
  return html`
    <div class="scroll" tabindex="0" role="img" aria-label=${label}>
      <svg
        class="graph"
        viewBox="0 ${top} ${width} ${bottom - top}"
        style=${{ minWidth: `${MIN_SCALE * width}px`, maxWidth: `${MAX_SCALE * width}px` }}
      >
        ${edges.map((edge, index) => renderEdge(edge, getEdgeLayout(edge, index)))}
        ${nodes.map((node) => renderNode(node, graph.node(getNodeKey(node.id))))}
      </svg>
    </div>
  `;
}

function renderNode({ name, detail, className, tooltip }, { x, y, width, height }) {
  return html`
    <g class="node ${className}" transform="translate(${x} ${y})">
      ${
        tooltip &&
        html`
          <title>${tooltip}</title>
        `
      }
      <rect
        x=${-width / 2}
        y=${-height / 2}
        width=${width}
        height=${height}
        rx=${detail ? 7 : 12}
      />
      <text y=${detail ? -7 : 0}>${name}</text>
      ${
        detail &&
        html`
          <text class="detail" y="8">${detail}</text>
        `
      }
    </g>
  `;
}

function renderEdge({ name, className = "" }, { points, x, y }) {
  const [first, ...controlPoints] = points;
  const last = controlPoints.pop();
  const curves = controlPoints.map((point, index) => {
    const next = controlPoints[index + 1];
    const end = next ? { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 } : last;
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  return html`
    <path
      class="edge ${className}"
      d="M${first.x} ${first.y}${curves.join("")}L${last.x} ${last.y}"
    />
    ${
      name &&
      html`
        <text class="edge-name" x=${x} y=${y}>${name}</text>
      `
    }
  `;
}
