// The buttons that edit and control a job.

import { DialogButton, Field } from "../components/controls.js";
import { callApi, encodePath, getAuthenticatedUrl } from "../lib/api.js";
import { formatJobTitle } from "../lib/format.js";
import { hasEnded } from "../lib/job-events.js";
import { navigate } from "../lib/router.js";
import { html } from "../lib/ui.js";

/** Renders the actions for the job's state. `action` tracks the buttons that have no dialog. */
export function JobActions({ job, plan, action, onChange }) {
  const jobPath = encodePath`jobs/${job.id}`;
  const sendCommand = (command) => callApi("POST", `${jobPath}/${command}`).then(onChange);
  const updateJob = (json) => callApi("PATCH", jobPath, { json }).then(onChange);
  const renderButton = (label, command, className) => html`
    <button class=${className} onClick=${() => action.run(() => sendCommand(command))}>
      ${label}
    </button>
  `;
  const createInputRenderer = (name, value, attributes) => (inputProps) => html`
    <input name=${name} defaultValue=${value} required ...${attributes} ...${inputProps} />
  `;

  const editButton = html`
    <${DialogButton}
      label="Edit"
      title="Edit the job"
      submitLabel="Save"
      subtle
      onSubmit=${({ name, priority }) => updateJob({ name, priority: getChangedPriority(job, priority) })}
    >
      <${Field} label="Name">
        ${createInputRenderer("name", formatJobTitle(job), { maxlength: 200 })}
      <//>
      ${
        !hasEnded(job.state) &&
        html`
          <${Field}
            label="Priority"
            help="Higher starts first. Above 0 it orders only the owner's jobs, unless an admin sets it."
          >
            ${createInputRenderer("priority", job.options.priority, { type: "number" })}
          <//>
        `
      }
    <//>
  `;

  if (hasEnded(job.state)) {
    // Without `key`, Preact would reuse a dialog that is open when the job ends as "Delete".
    return html`
      ${editButton}
      <${DialogButton}
        key="delete"
        label="Delete"
        title="Delete this job?"
        tone="danger"
        subtle
        onSubmit=${() => callApi("DELETE", jobPath).then(() => navigate("#/jobs"))}
      >
        <p>Its history and its model are permanently removed.</p>
      <//>
      <a class="button" href="#/jobs/new?like=${job.id}">Run again</a>
      ${job.state === "failed" && renderButton("Retry", "resume", "primary")}
      ${
        job.state === "succeeded" &&
        html`
          <a
            class="button primary"
            href=${getAuthenticatedUrl(`${jobPath}/artifacts/bundle.zip`)}
            download
          >
            Download the model
          </a>
        `
      }
    `;
  }
  if (job.request === "cancel") return null;
  const { budget, steps, preset } = job.options;
  const hasTimeBudget = Boolean(budget) || !(steps || preset);
  const isPausedOrPausing = job.state === "paused" || job.request === "pause";
  return html`
    ${editButton}
    <${DialogButton}
      label="Cancel"
      title="Cancel this job?"
      submitLabel="Cancel the job"
      tone="danger"
      subtle
      onSubmit=${() => sendCommand("cancel")}
    >
      <p>It stops without a final model. To keep its best model so far, use “Finish now”.</p>
    <//>
    ${
      hasTimeBudget &&
      !job.finishing &&
      html`
        <${DialogButton}
          label="Extend"
          title="Change the budget"
          submitLabel="Set the budget"
          onSubmit=${updateJob}
        >
          <${Field} label="Budget" help="The new total, including elapsed time, such as 30m or 2h.">
            ${createInputRenderer("budget", budget ?? "")}
          <//>
        <//>
      `
    }
    ${
      plan &&
      !job.finishing &&
      html`
        <${DialogButton}
          label="Finish now"
          title="Finish now?"
          onSubmit=${() => sendCommand("finish")}
        >
          <p>The job skips the rest of its budget and exports its best model so far.</p>
        <//>
      `
    }
    ${isPausedOrPausing ? renderButton("Resume", "resume", "primary") : renderButton("Pause", "pause")}
  `;
}

/** Returns undefined if unchanged, so that an admin who renames a job keeps its priority cap. */
function getChangedPriority(job, text) {
  return text && Number(text) !== job.options.priority ? Number(text) : undefined;
}
