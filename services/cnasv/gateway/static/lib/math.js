// Numeric helpers.

/** Returns the sum of `values`. */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Limits `value` to the range from `min` to `max`. */
export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));
