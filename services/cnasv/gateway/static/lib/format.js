// Formats numbers, times and API identifiers for display.

import { getStrategy } from "./strategies.js";

const MISSING_VALUE = "–";
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const SECONDS_PER_UNIT = { d: 86400, h: 3600, m: 60, s: 1 };

function createNumberFormatter(options, suffix = "") {
  const formatter = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? MISSING_VALUE : formatter.format(value) + suffix);
}

/** Formats 1234.5 as "1,235". */
export const formatInteger = createNumberFormatter({ maximumFractionDigits: 0 });
/** Formats 1234.5 as "1.23K". */
export const formatCompact = createNumberFormatter({
  notation: "compact",
  maximumSignificantDigits: 3,
});
/** Formats 0.12345 as "0.123". */
export const formatDecimal = createNumberFormatter({ maximumSignificantDigits: 3 });
/** Formats 1.2345 as "1.23 ms". */
export const formatMilliseconds = createNumberFormatter({ maximumSignificantDigits: 3 }, " ms");
/** Formats 0.5 as "50.0%". */
export const formatPercent = createNumberFormatter({ style: "percent", minimumFractionDigits: 1 });
/** Formats 0.504 as "50%". */
export const formatRoundedPercent = createNumberFormatter({ style: "percent" });
/** Formats 0.5 as "50%" and 0.504 as "50.4%". */
export const formatAxisPercent = createNumberFormatter({
  style: "percent",
  maximumFractionDigits: 1,
});

/** Formats a size in decimal units, such as "1.5 MB". */
export function formatBytes(byteCount) {
  const exponent = Math.floor(Math.log10(Math.max(1, byteCount)) / 3);
  const unitIndex = Math.min(BYTE_UNITS.length - 1, exponent);
  return `${formatDecimal(byteCount / 1000 ** unitIndex)} ${BYTE_UNITS[unitIndex]}`;
}

/** Formats a duration in its two largest units, such as "1h 5m". The result is a valid budget. */
export function formatDuration(seconds) {
  if (seconds == null) return MISSING_VALUE;
  let remainder = Math.round(seconds);
  const parts = Object.entries(SECONDS_PER_UNIT).map(([unit, unitSeconds]) => {
    const count = Math.floor(remainder / unitSeconds);
    remainder -= count * unitSeconds;
    return count ? `${count}${unit}` : null;
  });
  const firstIndex = parts.findIndex(Boolean);
  if (firstIndex < 0) return "0s";
  const largestParts = parts.slice(firstIndex, firstIndex + 2);
  return largestParts.filter(Boolean).join(" ");
}

/** Formats a timestamp such as "5 min ago", or as a date if it is a day old or more. */
export function formatRelativeTime(timestamp) {
  const minutes = (Date.now() - new Date(timestamp)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(timestamp).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** Formats a count with its noun, such as "1 image" or "2 images". */
export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${formatInteger(count)} ${count === 1 ? noun : plural}`;

const DISPLAY_NAMES = {
  miou: "mIoU",
  foreground_iou: "foreground IoU",
  val: "validation",
  max_params: "parameter limit",
  max_latency_ms: "latency limit (ms)",
};

export const SPLIT_ORIGIN_LABELS = {
  given: "From the dataset",
  made: "Held out by CNASV",
  "topped up": "Extended by CNASV",
};

/** Formats an API identifier for use inside a sentence. */
export function formatName(name) {
  return DISPLAY_NAMES[name] ?? getStrategy(name).displayName ?? name.replaceAll("_", " ");
}

/** Formats an API identifier with an initial capital. Spellings such as "mIoU" are preserved. */
export function formatHeading(name) {
  return formatName(name).replace(/^[a-z](?![A-Z])/, (letter) => letter.toUpperCase());
}

/** Returns a job's name, or a title made from its id. */
export const formatJobTitle = (job) => job.name ?? `Job ${job.id.slice(0, 6)}`;
