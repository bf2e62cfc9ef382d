// A resumable multipart upload of a dataset. It continues across navigation and outages. After a
// reload, uploading the same files skips the parts that the service has already stored.

import { callApi, encodePath, getJson, retryOnOutage } from "./api.js";
import { formatBytes } from "./format.js";
import { navigate, routeStore } from "./router.js";
import { createStore, persistentStorage } from "./store.js";
import { createVirtualTar } from "./tar.js";

const MAX_CONCURRENT_PARTS = 3;
const MAX_NAME_LENGTH = 200;

/** Holds null, `{name, totalBytes, sentBytes, skippedBytes, abort}` while active, or `{error}`. */
export const uploadStore = createStore(null);

addEventListener("beforeunload", (event) => {
  if (uploadStore.get()?.abort) event.preventDefault();
});

/** Aborts the active upload, if there is one, and clears any error. */
export function resetUpload() {
  uploadStore.get()?.abort?.();
  uploadStore.set(null);
}

/** Uploads `listing` as a new dataset. It is a list of `{path, file}`, or a promise of one. */
export async function startUpload(listing) {
  const controller = new AbortController();
  function onProgress(changes) {
    if (!controller.signal.aborted) uploadStore.set({ ...uploadStore.get(), ...changes });
  }
  const abort = () => controller.abort();
  uploadStore.set({
    name: "Reading the files",
    totalBytes: 0,
    sentBytes: 0,
    skippedBytes: 0,
    abort,
  });
  try {
    const dataset = await uploadArchive(
      createArchive(await listing),
      onProgress,
      controller.signal,
    );
    uploadStore.set(null);
    if (routeStore.get().segments.join("/") === "datasets") navigate(`#/datasets/${dataset.id}`);
  } catch (error) {
    if (!controller.signal.aborted) uploadStore.set({ error });
    controller.abort();
  }
}

function createArchive(entries) {
  if (!entries.length) throw new Error("The selection contains no files.");
  entries = entries.toSorted((a, b) => (a.path < b.path ? -1 : 1));
  const topLevelNames = new Set(entries.map((entry) => entry.path.split("/")[0]));
  const isArchive = entries.length === 1 && topLevelNames.has(entries[0].path);
  return {
    name:
      topLevelNames.size === 1 ? [...topLevelNames][0].slice(-MAX_NAME_LENGTH) : "Dropped files",
    content: isArchive ? entries[0].file : createVirtualTar(entries),
    fingerprint: computeFingerprint(entries),
  };
}

/** Two multiplicative hashes of paths, sizes and mtimes. Plain HTTP has no `crypto.subtle`. */
function computeFingerprint(entries) {
  let firstHash = 0x811c9dc5;
  let secondHash = 0x41c6ce57;
  for (const { path, file } of entries) {
    for (const character of `${path}/${file.size}/${file.lastModified}/`) {
      firstHash = Math.imul(firstHash ^ character.codePointAt(0), 0x01000193);
      secondHash = Math.imul(secondHash ^ (firstHash >>> 15), 0x9e3779b1);
    }
  }
  return [entries.length, firstHash, secondHash].join();
}

async function uploadArchive({ name, content, fingerprint }, onProgress, signal) {
  const limits = await retryOnOutage(() => getJson("uploads/limits", signal));
  if (!content.size) throw new Error(`${name} is empty.`);
  if (content.size > limits.max_upload_bytes) {
    throw new Error(`${name} is larger than the limit of ${formatBytes(limits.max_upload_bytes)}.`);
  }
  onProgress({ name, totalBytes: content.size });
  const storageKey = `upload ${fingerprint} ${limits.part_bytes}`;
  const partHashes = persistentStorage.get(storageKey) ?? [];
  const progress = { sentBytes: 0, skippedBytes: 0 };
  // The concurrent loops share this iterator, so each index is taken once.
  const pendingIndices = Array(Math.ceil(content.size / limits.part_bytes)).keys();

  async function uploadPendingParts() {
    for (const index of pendingIndices) {
      const part = content.slice(index * limits.part_bytes, (index + 1) * limits.part_bytes);
      if (partHashes[index] && (await findStoredPart(partHashes[index], signal))) {
        progress.skippedBytes += part.size;
      } else {
        partHashes[index] = await uploadPart(part, signal);
        persistentStorage.set(storageKey, partHashes);
      }
      progress.sentBytes += part.size;
      onProgress(progress);
    }
  }
  await Promise.all(Array.from({ length: MAX_CONCURRENT_PARTS }, uploadPendingParts));
  const dataset = await callApi("POST", "uploads", { json: { name, parts: partHashes }, signal });
  persistentStorage.set(storageKey, null);
  return dataset;
}

async function uploadPart(part, signal) {
  // Read before sending, so that a modified or deleted file is not retried as an outage.
  const body = await part.arrayBuffer();
  const { sha256 } = await retryOnOutage(() => callApi("POST", "uploads/parts", { body, signal }));
  return sha256;
}

async function findStoredPart(sha256, signal) {
  try {
    return await retryOnOutage(() => getJson(encodePath`uploads/parts/${sha256}`, signal));
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
