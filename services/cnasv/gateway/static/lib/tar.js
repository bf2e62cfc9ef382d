// A virtual tar archive of a list of files. Slices are assembled on demand.

import { sum } from "./math.js";

const BLOCK_BYTES = 512;
const encoder = new TextEncoder();
const createPadding = (size) => new Uint8Array(-size & (BLOCK_BYTES - 1));
const formatOctal = (value, digitCount) => value.toString(8).padStart(digitCount, "0");

/** Returns an archive of `entries` (`{path, file}`) that has a Blob's `size` and `slice`. */
export function createVirtualTar(entries) {
  const offsets = [0];
  for (const entry of entries) {
    const partSizes = getBlobParts(entry).map((part) => part.size ?? part.length);
    offsets.push(offsets.at(-1) + sum(partSizes));
  }
  return {
    size: offsets.at(-1) + 2 * BLOCK_BYTES,
    slice(start, end) {
      const firstIndex = offsets.findLastIndex((offset) => offset <= start);
      const lastIndex = offsets.findLastIndex((offset) => offset < end);
      const parts = entries.slice(firstIndex, lastIndex + 1).flatMap(getBlobParts);
      const content = new Blob([...parts, new Uint8Array(2 * BLOCK_BYTES)]);
      return content.slice(start - offsets[firstIndex], end - offsets[firstIndex]);
    },
  };
}

/** A ustar header is limited to 100 ASCII characters and 8 GiB. Other files need a pax header. */
function getBlobParts({ path, file }) {
  const content = [file, createPadding(file.size)];
  if (/^[ -~]{1,100}$/.test(path) && file.size < 8 ** 11) {
    return [createHeader(path, file.size, "0"), ...content];
  }
  const records = encoder.encode(
    formatPaxRecord("path", path) + formatPaxRecord("size", file.size),
  );
  const paxHeader = [
    createHeader("extended", records.length, "x"),
    records,
    createPadding(records.length),
  ];
  return [...paxHeader, createHeader("file", 0, "0"), ...content];
}

/** A pax record starts with its own length in bytes, including the digits of that length. */
function formatPaxRecord(name, value) {
  const text = ` ${name}=${value}\n`;
  const textBytes = encoder.encode(text).length;
  const digitCount = String(textBytes + String(textBytes).length).length;
  return `${textBytes + digitCount}${text}`;
}

function createHeader(name, size, typeFlag) {
  const block = new Uint8Array(BLOCK_BYTES);
  const writeField = (offset, text) => encoder.encodeInto(text, block.subarray(offset));
  writeField(0, name);
  writeField(100, formatOctal(0o644, 7));
  writeField(124, formatOctal(size, 11));
  writeField(148, " ".repeat(8)); // The checksum counts its own field as spaces.
  writeField(156, typeFlag);
  writeField(257, "ustar\x0000");
  writeField(148, `${formatOctal(sum(block), 6)}\0`);
  return block;
}
