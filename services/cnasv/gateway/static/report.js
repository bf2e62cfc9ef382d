// The entry point of report.html. The gateway inlines this module, its imports and the job's data.

import { AppShell } from "./components/app-shell.js";
import { Card, EmptyState, Page } from "./components/display.js";
import { formatHeading, formatJobTitle } from "./lib/format.js";
import { EMPTY_HISTORY, applyEvents } from "./lib/history.js";
import { html, render } from "./lib/ui.js";
import { JobProgress } from "./views/progress.js";
import { ResultDetails, ResultSummary } from "./views/results.js";
import { UsageExamples } from "./views/usage.js";

const reportData = JSON.parse(document.getElementById("report-data").textContent);
const { report, architecture, mistakes, dataset, events } = reportData;
const hardware = report.devices > 1 ? `${report.devices} × ${report.device}` : report.device;
const imagesOmittedCard = html`
  <${Card} title="Worst mistakes">
    <${EmptyState}>
      This report contains no dataset images. The dashboard shows them, and can include them in a
      download.
    <//>
  <//>
`;

render(
  html`
    <${AppShell}>
      <${Page}
        title=${formatJobTitle(reportData)}
        subtitle="${formatHeading(report.strategy)} on ${dataset} · ${report.task} · ${hardware}"
      >
        <${ResultSummary} report=${report} />
        <div class="grid">
          <${ResultDetails} report=${report} mistakes=${mistakes} />
          ${!mistakes && imagesOmittedCard}
          <${UsageExamples} taskName=${report.task} />
        </div>
        <h2 class="section-heading">Search and training</h2>
        <${JobProgress}
          history=${applyEvents(EMPTY_HISTORY, events)}
          report=${report}
          architecture=${architecture}
        />
      <//>
    <//>
  `,
  document.body.appendChild(document.createElement("div")),
);
