// Converts dropped or selected files to a list of `{path, file}`.

/** Lists the files of a file input. */
export function listSelectedFiles(files) {
  return [...files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

/**
 * Lists dropped files, including those inside directories.
 * Call it synchronously in the drop handler: the browser clears `dataTransfer` afterwards.
 */
export async function listDroppedFiles(dataTransfer) {
  const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return listSelectedFiles(dataTransfer.files);
  return (await Promise.all(entries.map(listFilesRecursively))).flat();
}

async function listFilesRecursively(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = entry.createReader();
  const listings = [];
  while (true) {
    // `readEntries` returns at most 100 entries per call.
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return listings.flat();
    listings.push(...(await Promise.all(batch.map(listFilesRecursively))));
  }
}
