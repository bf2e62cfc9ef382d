// Input components.

import { listDroppedFiles, listSelectedFiles } from "../lib/files.js";
import { useAction } from "../lib/resource.js";
import { html, useId, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { ErrorNotice } from "./display.js";

/** Labels an input. Its child is a function that renders the input with the given attributes. */
export function Field({ label, help, children: renderInput }) {
  const id = useId();
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${renderInput({ id, "aria-describedby": help ? `${id}-help` : undefined })}
      ${
        help &&
        html`
          <small id="${id}-help">${help}</small>
        `
      }
    </div>
  `;
}

/** Renders a form. `onSubmit` receives its values by name, and a thrown error is displayed. */
export function Form({ submitLabel, tone = "primary", onSubmit, onCancel, children }) {
  const action = useAction();
  function handleSubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.currentTarget));
    if (!action.busy) action.run(() => onSubmit(values));
  }
  return html`
    <form class="stack" onSubmit=${handleSubmit}>
      ${children}
      <${ErrorNotice} error=${action.error} />
      <div class="row">
        <button class=${tone} aria-busy=${action.busy}>${submitLabel}</button>
        ${
          onCancel &&
          html`
            <button type="button" onClick=${onCancel}>Back</button>
          `
        }
      </div>
    </form>
  `;
}

/** Renders a button that opens a modal form, to confirm an action or collect its parameters. */
export function DialogButton({ label, title, subtle, onSubmit, children, ...formProps }) {
  const [isOpen, setIsOpen] = useState(false);
  const dialogRef = useRef(null);
  useLayoutEffect(() => dialogRef.current?.showModal(), [isOpen]);
  const closeDialog = () => dialogRef.current?.close();
  const submitAndClose = async (values) => {
    await onSubmit(values);
    closeDialog();
  };
  return html`
    <button class=${subtle && "subtle"} onClick=${() => setIsOpen(true)}>${label}</button>
    ${
      isOpen &&
      html`
        <dialog ref=${dialogRef} aria-label=${title} onClose=${() => setIsOpen(false)}>
          <h2>${title}</h2>
          <${Form}
            submitLabel=${label}
            ...${formProps}
            onSubmit=${submitAndClose}
            onCancel=${closeDialog}
          >
            ${children}
          <//>
        </dialog>
      `
    }
  `;
}

/** Accepts dropped or selected files. `onFiles` gets a list of `{path, file}`, or its promise. */
export function DropZone({ title, buttonLabel, allowDirectories, onFiles, children }) {
  const [isDragOver, setIsDragOver] = useState(false);
  function handleDrag(event) {
    event.preventDefault();
    setIsDragOver(event.type === "dragover");
    if (event.type === "drop") onFiles(listDroppedFiles(event.dataTransfer));
  }
  function handleSelection({ currentTarget: input }) {
    if (input.files.length) onFiles(listSelectedFiles(input.files));
    input.value = ""; // Otherwise selecting the same file again fires no change event.
  }
  const renderPicker = (label, webkitdirectory) => html`
    <label class="button">
      ${label}
      <input
        class="visually-hidden"
        type="file"
        ...${{ webkitdirectory }}
        onChange=${handleSelection}
      />
    </label>
  `;
  return html`
    <div
      class="drop-zone"
      data-drag-over=${isDragOver}
      onDragOver=${handleDrag}
      onDragLeave=${handleDrag}
      onDrop=${handleDrag}
    >
      <strong>${title}</strong>
      ${
        children &&
        html`
          <p class="muted">${children}</p>
        `
      }
      <div class="row">
        ${renderPicker(buttonLabel, false)}${allowDirectories && renderPicker("Choose a folder", true)}
      </div>
    </div>
  `;
}

/** Renders mutually exclusive buttons. `options` maps each value to its label. */
export function ToggleGroup({ label, options, value, onChange }) {
  return html`
    <div class="toggle-group" role="group" aria-label=${label}>
      ${Object.entries(options).map(
        ([option, text]) => html`
          <button type="button" aria-pressed=${option === value} onClick=${() => onChange(option)}>
            ${text}
          </button>
        `,
      )}
    </div>
  `;
}

/** Renders a labelled range input. `onChange` receives a number. */
export function Slider({ label, onChange, ...inputProps }) {
  const handleInput = (event) => onChange(event.currentTarget.valueAsNumber);
  return html`
    <label class="slider">
      ${label}
      <input type="range" ...${inputProps} onInput=${handleInput} />
    </label>
  `;
}

/** Renders preformatted text with a copy button. */
export function CodeBlock({ text }) {
  const [copiedText, setCopiedText] = useState(null);
  const codeRef = useRef(null);
  function copyText() {
    // `navigator.clipboard` is unavailable on plain HTTP.
    getSelection().selectAllChildren(codeRef.current);
    if (document.execCommand("copy")) setCopiedText(text);
  }
  return html`
    <div class="code">
      <pre tabindex="0"><code ref=${codeRef}>${text}</code></pre>
      <button type="button" onClick=${copyText}>${copiedText === text ? "Copied" : "Copy"}</button>
    </div>
  `;
}
