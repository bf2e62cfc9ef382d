// The UI library: Preact with htm templates. Preact writes every value as text or as an attribute,
// so nothing in the dashboard parses HTML.
// htm drops whitespace that contains a line break, unless there is text on both sides of it.

import htm from "../vendor/htm/htm.mjs";
import { h } from "../vendor/preact/preact.mjs";

export * from "../vendor/preact/hooks.mjs";
export { render } from "../vendor/preact/preact.mjs";
export const html = htm.bind(h);
