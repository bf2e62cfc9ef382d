// The dashboard's entry point: handles sign-in, and renders the page for the current route.

import { AppShell } from "./components/app-shell.js";
import { Notice, Placeholder } from "./components/display.js";
import { reachabilityStore, sessionStore, signOut } from "./lib/api.js";
import { routeStore } from "./lib/router.js";
import { useSignInLink } from "./lib/sign-in-link.js";
import { html, render, useLayoutEffect } from "./lib/ui.js";
import { resetUpload } from "./lib/upload.js";
import { ClusterPage } from "./pages/cluster.js";
import { ComparePage } from "./pages/compare.js";
import { DatasetPage } from "./pages/dataset.js";
import { DatasetsPage } from "./pages/datasets.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { NewJobPage } from "./pages/new-job.js";
import { SignInPage } from "./pages/sign-in.js";

const SECTIONS = { jobs: "Jobs", datasets: "Datasets", compare: "Compare", cluster: "Cluster" };
const NotFoundPage = () => html`
  <${Placeholder} error=${{ status: 404 }} />
`;

function getPageComponent(section, id) {
  switch (section) {
    case "jobs":
      if (id === "new") return NewJobPage;
      return id ? JobPage : JobsPage;
    case "datasets":
      return id ? DatasetPage : DatasetsPage;
    case "compare":
      return ComparePage;
    case "cluster":
      return ClusterPage;
    default:
      return NotFoundPage;
  }
}

function App() {
  const { segments, query } = routeStore.use();
  const [section = "jobs", id] = segments;
  const session = sessionStore.use();
  const isReachable = reachabilityStore.use();
  const authAction = useSignInLink();
  const pageKey = `${session?.key} ${section} ${id}`;
  useLayoutEffect(() => void scrollTo(0, 0), [pageKey]);
  // The next user must neither see nor continue the previous user's upload.
  useLayoutEffect(() => resetUpload, [session?.user]);

  const outageNotice =
    !isReachable &&
    html`
      <${Notice} tone="warning">The service cannot be reached. Retrying automatically.<//>
    `;
  if (authAction.busy)
    return html`
      <${AppShell}>
        ${outageNotice}
        <${Placeholder} />
      <//>
    `;
  if (!session)
    return html`
      <${AppShell}><${SignInPage} error=${authAction.error} /><//>
    `;
  const navigation = html`
    <nav aria-label="Sections">
      ${Object.entries(SECTIONS).map(
        ([name, label]) => html`
          <a href="#/${name}" aria-current=${name === section && "page"}>${label}</a>
        `,
      )}
      <a href="docs">API</a>
    </nav>
  `;
  const account = html`
    <span class="muted">${session.user}</span>
    <button class="subtle" onClick=${() => authAction.run(signOut)}>Sign out</button>
  `;
  return html`
    <${AppShell} navigation=${navigation} account=${account} pageKey=${pageKey}>
      ${outageNotice}
      <${getPageComponent(section, id)} id=${id} query=${query} />
    <//>
  `;
}

// By default, the browser navigates to a file that is dropped outside a drop zone.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

render(
  html`
    <${App} />
  `,
  document.body,
);
