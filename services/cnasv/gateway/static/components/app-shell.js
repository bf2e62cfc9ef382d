// The layout around every page of the dashboard and report.html.

import { themeStore, toggleTheme } from "../lib/theme.js";
import { html, useErrorBoundary, useRef } from "../lib/ui.js";
import { Notice } from "./display.js";

const LOGO_URL = document.querySelector("link[rel=icon]").href;
const MOON_ICON = "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z";
const SUN_ICON =
  "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8ZM12 2v2M12 20v2M2 12h2M20 12h2" +
  "M5 5l1.4 1.4M17.6 17.6 19 19M5 19l1.4-1.4M17.6 6.4 19 5";

/** Renders the top bar and the page. A change of `pageKey` remounts the page. */
export function AppShell({ navigation, account, pageKey, children }) {
  const mainRef = useRef(null);
  const isDark = themeStore.use() === "dark";
  const toggleLabel = `Switch to the ${isDark ? "light" : "dark"} theme`;
  return html`
    <button class="skip-link" onClick=${() => mainRef.current.focus()}>Skip to the content</button>
    <header class="top-bar">
      <span class="brand">
        <img src=${LOGO_URL} alt="" />
        CNASV
      </span>
      ${navigation}
      <div class="account">
        ${account}
        <button
          class="subtle icon"
          aria-label=${toggleLabel}
          title=${toggleLabel}
          onClick=${toggleTheme}
        >
          <svg viewBox="0 0 24 24" aria-hidden="true">
            <path d=${isDark ? SUN_ICON : MOON_ICON} />
          </svg>
        </button>
      </div>
    </header>
    <main ref=${mainRef} tabindex="-1"><${ErrorBoundary} key=${pageKey}>${children}<//></main>
  `;
}

function ErrorBoundary({ children }) {
  const [error] = useErrorBoundary(reportError);
  if (!error) return children;
  return html`
    <${Notice} title="This page failed to render">${String(error)}<//>
  `;
}
