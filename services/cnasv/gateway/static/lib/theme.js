// The light and dark themes.

import { createStore, persistentStorage } from "./store.js";

const systemDarkMode = matchMedia("(prefers-color-scheme: dark)");
const getSystemTheme = () => (systemDarkMode.matches ? "dark" : "light");
const getPreferredTheme = () => persistentStorage.get("theme") ?? getSystemTheme();

/** Holds "light" or "dark". */
export const themeStore = createStore();

function applyTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  themeStore.set(theme);
}

/** Switches between the light and dark themes, and saves the preference. */
export function toggleTheme() {
  const newTheme = themeStore.get() === "dark" ? "light" : "dark";
  // Selecting the system's theme clears the override, so later system changes apply.
  persistentStorage.set("theme", newTheme === getSystemTheme() ? null : newTheme);
  applyTheme(newTheme);
}

/** Resolves the CSS custom property `--name` to a color that a canvas accepts. */
export function resolveColor(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const color = getComputedStyle(probe).color;
  probe.remove();
  return color;
}

applyTheme(getPreferredTheme());
systemDarkMode.addEventListener("change", () => applyTheme(getPreferredTheme()));
