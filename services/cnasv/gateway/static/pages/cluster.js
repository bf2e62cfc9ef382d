// The cluster page: workers, their devices, the queue and, for admins, the tokens.

import {
  Badge,
  Card,
  EmptyState,
  ErrorNotice,
  Page,
  Placeholder,
  ProgressBar,
  Table,
} from "../components/display.js";
import { callApi, encodePath, sessionStore } from "../lib/api.js";
import { formatBytes, formatCount, formatDuration, formatRoundedPercent } from "../lib/format.js";
import { pollAlways, useAction, useResource } from "../lib/resource.js";
import { html } from "../lib/ui.js";
import { TokenManager } from "../views/tokens.js";

/** The API returns `job_id` only to the job's owner and to admins. */
function renderJobReference({ user, job_id }) {
  if (!job_id) return `${user}’s job`;
  return html`
    <a href="#/jobs/${job_id}">${user}’s job ${job_id.slice(0, 6)}</a>
  `;
}

const QUEUE_COLUMNS = [
  ["Job", renderJobReference, "name"],
  [
    "State",
    (entry) => html`
      <${Badge} state=${entry.state} />
    `,
  ],
  ["Pending reason", (entry) => entry.waiting ?? "–", "name"],
  ["Devices", (entry) => entry.devices, "number wide-only"],
  ["Priority", (entry) => entry.priority, "number wide-only"],
  ["Time left", (entry) => formatDuration(entry.seconds_left), "number wide-only"],
];

/** Renders `/#/cluster`. */
export function ClusterPage() {
  const workers = useResource("workers", pollAlways);
  const { data: queue, error } = useResource("queue", pollAlways);
  const { admin: isAdmin } = sessionStore.get();
  if (!workers.data || !queue)
    return html`
      <${Placeholder} error=${workers.error ?? error} />
    `;
  const devices = workers.data.filter((worker) => worker.alive).flatMap((worker) => worker.devices);
  const busyCount = devices.filter((device) => device.user).length;
  return html`
    <${Page}
      title="Cluster"
      subtitle="${busyCount} of ${formatCount(devices.length, "device")} in use"
    >
      ${
        !workers.data.length &&
        html`
          <${Card}>
            <${EmptyState} title="No workers">
              Jobs wait until “cnasv worker” runs on a machine that can train them.
            <//>
          <//>
        `
      }
      ${workers.data.map(
        (worker) => html`
          <${WorkerCard}
            key=${worker.name}
            worker=${worker}
            isAdmin=${isAdmin}
            onChange=${workers.reload}
          />
        `,
      )}
      <${Card} title="Queue" subtitle="Running jobs, then queued jobs in the order they will start">
        ${
          queue.length
            ? html`
                <${Table} columns=${QUEUE_COLUMNS} rows=${queue} />
              `
            : html`
                <${EmptyState}>No jobs are running or queued.<//>
              `
        }
      <//>
      ${
        isAdmin &&
        html`
          <${TokenManager} />
        `
      }
    <//>
  `;
}

function getWorkerStatus({ alive, draining }) {
  if (!alive) return { state: "failed", label: "Offline" };
  return draining ? { state: "paused", label: "Draining" } : { state: "ready", label: "Online" };
}

function WorkerCard({ worker, isAdmin, onChange }) {
  const { name, alive, draining, devices } = worker;
  const action = useAction();
  const toggleDraining = () =>
    callApi("POST", encodePath`workers/${name}/${draining ? "undrain" : "drain"}`);
  const toolbar = html`
    <div class="row">
      <${Badge} ...${getWorkerStatus(worker)} />
      ${
        isAdmin &&
        html`
          <button onClick=${() => action.run(() => toggleDraining().then(onChange))}>
            ${draining ? "Undrain" : "Drain"}
          </button>
        `
      }
    </div>
  `;
  return html`
    <${Card} title=${name} subtitle=${formatCount(devices.length, "device")} toolbar=${toolbar}>
      <${ErrorNotice} error=${action.error} />
      <div class="devices">
        ${devices.map(
          (device) => html`
            <${DeviceTile} device=${device} isOnline=${alive} />
          `,
        )}
      </div>
    <//>
  `;
}

function DeviceTile({ device, isOnline }) {
  const { utilisation, memory_used_mb: usedMb, memory_total_mb: totalMb } = device;
  const formatMb = (megabytes) => formatBytes(megabytes * 2 ** 20);
  const memoryText = totalMb ? `${formatMb(usedMb)} of ${formatMb(totalMb)}` : "–";
  const idleStatus = device.obstacle ?? (isOnline ? "Free" : "Unreachable");
  const renderGauge = (label, value, text) => html`
    <li>
      <span>${label}</span>
      <span>${text}</span>
      <${ProgressBar} value=${value} label=${label} />
    </li>
  `;
  return html`
    <div class="device" data-allocated=${Boolean(device.user)}>
      <strong>${device.name}</strong>
      <p class="muted">${device.user ? renderJobReference(device) : idleStatus}</p>
      ${
        isOnline &&
        html`
          <ul class="bar-list">
            ${renderGauge("Utilisation", utilisation, formatRoundedPercent(utilisation))}
            ${renderGauge("Memory", totalMb && usedMb / totalMb, memoryText)}
          </ul>
        `
      }
    </div>
  `;
}
