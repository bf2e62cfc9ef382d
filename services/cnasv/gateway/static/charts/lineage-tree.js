// The lineage of a search's candidates, as an interactive tree.

import { describeCandidate, isScored } from "../lib/candidates.js";
import { formatPercent } from "../lib/format.js";
import { clamp } from "../lib/math.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/ui.js";
import { FITNESS_GRADIENT, createFitnessScale } from "./fitness-colors.js";
import { computeLineageLayout } from "./lineage-layout.js";

const MUTATION_TYPES = ["widen", "branch", "insert", "shortcut", "dense", "excite"];
const MIN_HEIGHT = 340;
const MARGIN = 28;

const abbreviateMutation = (type) => type[0].toUpperCase();
const hasMutation = (candidate, type) =>
  candidate.mutations.some((mutation) => mutation.type === type);

/** Renders the tree and highlights the ancestors of `selected`. Arrow keys move the selection. */
export function LineageTree({ candidateEvents, best, selected, onSelect }) {
  const [containerRef, width] = useElementWidth();
  const candidates = useMemo(
    () => candidateEvents.map((event) => event.candidate),
    [candidateEvents],
  );
  const tree = useMemo(
    () => width && renderTree(candidateEvents, width, best, selected, onSelect),
    [candidateEvents, width, best, selected],
  );
  const scale = useMemo(() => createFitnessScale(candidates), [candidates]);

  useLayoutEffect(() => {
    const container = containerRef.current;
    const selectedNode = container.querySelector("[aria-selected=true]");
    if (!selectedNode) return;
    const { x, y } = selectedNode.dataset;
    container.scrollTo(x - container.clientWidth / 2, y - container.clientHeight / 2);
  }, [selected, width]);

  function handleKeyDown(event) {
    const index = candidates.indexOf(selected);
    const targetsByKey = {
      ArrowLeft: candidates.find((candidate) => candidate.id === selected.parents[0]),
      ArrowRight: candidates.find((candidate) => candidate.parents.includes(selected.id)),
      ArrowUp: candidates[index - 1],
      ArrowDown: candidates[index + 1],
    };
    if (event.key in targetsByKey) event.preventDefault();
    if (targetsByKey[event.key]) onSelect(targetsByKey[event.key].id);
  }

  const usedMutationTypes = MUTATION_TYPES.filter((type) =>
    candidates.some((candidate) => hasMutation(candidate, type)),
  );
  return html`
    <div
      class="lineage scroll"
      ref=${containerRef}
      tabindex="0"
      role="listbox"
      aria-label="Candidates"
      aria-activedescendant="candidate-${selected.id}"
      onKeyDown=${handleKeyDown}
    >
      ${tree}
    </div>
    <p class="caption">
      <strong>#${selected.id}${selected === best && isScored(best) && ", the best,"}</strong>
      ${` ${describeCandidate(selected)}`}
    </p>
    <ul class="legend">
      <li>
        ${formatPercent(scale.min)}
        <i class="gradient" style=${{ background: FITNESS_GRADIENT }} />
        ${formatPercent(scale.max)}
      </li>
      ${usedMutationTypes.map(
        (type) => html`
          <li>
            <b>${abbreviateMutation(type)}</b>
            ${type}
          </li>
        `,
      )}
      <li>
        <b class="diamond" />
        crossover
      </li>
      <li>
        <b class="discarded" />
        discarded
      </li>
      ${
        !candidates.every(isScored) &&
        html`
          <li>
            <b class="diverged" />
            stopped or diverged
          </li>
        `
      }
    </ul>
  `;
}

function renderTree(candidateEvents, containerWidth, best, selected, onSelect) {
  const candidates = candidateEvents.map((event) => event.candidate);
  const { points, radius, width, height } = scaleLayout(
    computeLineageLayout(candidates),
    containerWidth,
  );
  const scale = createFitnessScale(candidates);
  const ancestorIds = findAncestorIds(candidates, selected);
  const discardedIds = new Set(candidateEvents.map((event) => event.discarded));

  function renderParentEdges({ id, parents, origin }) {
    const knownParents = parents.filter((parentId) => points.has(parentId));
    return knownParents.map(
      (parentId) => html`
        <path
          key="${parentId} ${id}"
          class="edge ${origin}"
          data-highlighted=${ancestorIds.has(id)}
          d=${createEdgePath(points.get(parentId), points.get(id))}
        />
      `,
    );
  }

  function renderNode(candidate) {
    const { id, origin, fitness } = candidate;
    const { x, y } = points.get(id);
    const size = discardedIds.has(id) && candidate !== best ? 0.72 * radius : radius;
    return html`
      <g
        key=${id}
        id="candidate-${id}"
        class="candidate"
        role="option"
        data-x=${x}
        data-y=${y}
        aria-selected=${candidate === selected}
        data-discarded=${size < radius}
        data-diverged=${!isScored(candidate)}
        style=${{ translate: `${x}px ${y}px` }}
        onClick=${() => onSelect(id)}
      >
        <title>#${id} ${describeCandidate(candidate)}</title>
        ${
          (candidate === best || candidate === selected) &&
          html`
            <circle class="highlight-ring" r=${radius + 5} />
          `
        }
        <rect
          x=${-size}
          y=${-size}
          width=${2 * size}
          height=${2 * size}
          class=${origin}
          rx=${origin === "crossover" ? size / 4 : size}
          fill=${scale.getFillColor(fitness)}
        />
        ${
          size >= 6 &&
          html`
            <text fill=${scale.getTextColor(fitness)} font-size=${size}>
              ${getNodeLabel(candidate)}
            </text>
          `
        }
      </g>
    `;
  }

  return html`
    <svg width=${width} height=${height} role="presentation">
      <g>${candidates.flatMap(renderParentEdges)}</g>
      <g>${candidates.map(renderNode)}</g>
    </svg>
  `;
}

function getNodeLabel({ origin, mutations }) {
  if (origin === "crossover") return "×";
  if (mutations.length > 1) return "+";
  return mutations.length ? abbreviateMutation(mutations[0].type) : "";
}

/** Scales the layout to the container. It overflows only if nodes would be too small to click. */
function scaleLayout(nodes, containerWidth) {
  const maxColumn = Math.max(...nodes.map((node) => node.column));
  const maxRow = Math.max(...nodes.map((node) => node.row));
  const columnSpacing = clamp((containerWidth - 2 * MARGIN) / maxColumn, 22, 230);
  const rowSpacing = clamp((MIN_HEIGHT - 2 * MARGIN) / maxRow, 11, 54);
  const width = Math.max(containerWidth, Math.floor(maxColumn * columnSpacing + 2 * MARGIN));
  const height = Math.max(MIN_HEIGHT, Math.floor(maxRow * rowSpacing + 2 * MARGIN));
  const getPoint = ({ column, row }) => ({
    x: width / 2 + (column - maxColumn / 2) * columnSpacing,
    y: height / 2 + (row - maxRow / 2) * rowSpacing,
  });
  const points = new Map(nodes.map((node) => [node.id, getPoint(node)]));
  return { points, width, height, radius: Math.min(14, 0.42 * rowSpacing, 0.32 * columnSpacing) };
}

function createEdgePath(from, to) {
  const middleX = (from.x + to.x) / 2;
  return `M${from.x} ${from.y}C${middleX} ${from.y} ${middleX} ${to.y} ${to.x} ${to.y}`;
}

/** Returns the ids of `candidate` and its ancestors. Parents precede children in `candidates`. */
function findAncestorIds(candidates, candidate) {
  const ids = new Set([candidate.id]);
  for (const { id, parents } of candidates.toReversed()) {
    if (ids.has(id)) parents.forEach((parentId) => ids.add(parentId));
  }
  return ids;
}

function useElementWidth() {
  const elementRef = useRef(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry.contentRect.width)));
    observer.observe(elementRef.current);
    return () => observer.disconnect();
  }, []);
  return [elementRef, width];
}
