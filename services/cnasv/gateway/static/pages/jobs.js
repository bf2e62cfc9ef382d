// The paginated list of jobs.

import { Card, EmptyState, Page, Placeholder } from "../components/display.js";
import { pollAlways, useResource } from "../lib/resource.js";
import { html } from "../lib/ui.js";
import { JobTable } from "../views/job-table.js";

const PAGE_SIZE = 50;

/** Renders `/#/jobs?offset=N`. */
export function JobsPage({ query }) {
  const offset = Math.max(0, parseInt(query.get("offset")) || 0);
  // The extra row shows whether there is a next page.
  const jobs = useResource(`jobs?limit=${PAGE_SIZE + 1}&offset=${offset}`, pollAlways);
  const datasets = useResource("datasets");
  if (!jobs.data)
    return html`
      <${Placeholder} error=${jobs.error} />
    `;
  const newJobLink = html`
    <a class="button primary" href="#/jobs/new">New job</a>
  `;
  if (!jobs.data.length && !offset) {
    const uploadLink = html`
      <a class="button primary" href="#/datasets">Upload a dataset</a>
    `;
    return html`
      <${Page} title="Jobs">
        <${Card}>
          <${EmptyState}
            title="No jobs yet"
            action=${datasets.data?.length ? newJobLink : uploadLink}
          >
            A job takes a dataset and a time budget. It searches for a network, trains it, and
            exports a model that runs anywhere.
          <//>
        <//>
      <//>
    `;
  }
  const renderPageLink = (label, delta) => html`
    <a class="button" href="#/jobs?offset=${Math.max(0, offset + delta)}">${label}</a>
  `;
  return html`
    <${Page} title="Jobs" actions=${newJobLink}>
      <${Card}><${JobTable} jobs=${jobs.data.slice(0, PAGE_SIZE)} datasets=${datasets.data} /><//>
      <div class="row">
        ${offset > 0 && renderPageLink("Newer", -PAGE_SIZE)}
        ${jobs.data.length > PAGE_SIZE && renderPageLink("Older", PAGE_SIZE)}
      </div>
    <//>
  `;
}
