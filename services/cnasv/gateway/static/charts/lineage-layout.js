// A layered layout for the lineage tree. dagre takes seconds on 500 candidates.

/**
 * Returns `{id, column, row}` for each candidate.
 * Each generation is a column, and each child is as near its parents' mean row as spacing allows.
 */
export function computeLineageLayout(candidates) {
  const nodes = new Map();
  const generations = [];
  for (const candidate of candidates) {
    // A parent is missing if a worker crashed before it stored that candidate's event.
    const parents = candidate.parents.flatMap((id) => nodes.get(id) ?? []);
    const column = Math.max(-1, ...parents.map((parent) => parent.column)) + 1;
    const node = { id: candidate.id, column, parents };
    nodes.set(node.id, node);
    generations[column] ??= [];
    generations[column].push(node);
  }
  for (const generation of generations) {
    generation.sort((a, b) => getMeanParentRow(a) - getMeanParentRow(b));
    const rows = separateRows(generation.map(getMeanParentRow));
    for (const [index, node] of generation.entries()) node.row = rows[index];
  }
  const minRow = Math.min(...generations.map((generation) => generation[0].row));
  return [...nodes.values()].map(({ id, column, row }) => ({ id, column, row: row - minRow }));
}

function getMeanParentRow({ parents }) {
  return parents.reduce((mean, { row }) => mean + row / parents.length, 0);
}

/** Returns the rows nearest the sorted `targetRows`, at least 1 apart (pool adjacent violators). */
function separateRows(targetRows) {
  const blocks = [];
  for (const targetRow of targetRows) {
    let block = { start: targetRow, count: 1 };
    while (blocks.length && blocks.at(-1).start + blocks.at(-1).count > block.start) {
      const previous = blocks.pop();
      const count = previous.count + block.count;
      const weightedStarts =
        previous.start * previous.count + (block.start - previous.count) * block.count;
      block = { start: weightedStarts / count, count };
    }
    blocks.push(block);
  }
  return blocks.flatMap(({ start, count }) =>
    Array.from({ length: count }, (_, offset) => start + offset),
  );
}
