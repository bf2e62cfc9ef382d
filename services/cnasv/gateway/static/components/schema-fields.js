// Form fields generated from the OpenAPI schema, so that a new option needs no change here.

import { formatHeading } from "../lib/format.js";
import { useResource } from "../lib/resource.js";
import { html } from "../lib/ui.js";
import { Field } from "./controls.js";

const BOOLEAN_CHOICES = [
  ["true", "Yes"],
  ["false", "No"],
];

/** Returns a resource whose `data` is the properties of the OpenAPI schema `name`. */
export function useSchema(name) {
  const resource = useResource("../../openapi.json");
  const schemas = resource.data?.components.schemas;
  return { ...resource, data: (schemas?.[name] ?? schemas?.[`${name}-Input`])?.properties };
}

const getVariants = (property) => property.anyOf ?? [property];
const allowsType = (property, type) =>
  getVariants(property).some((variant) => variant.type === type);
const getUnsetLabel = (name) => (name.startsWith("max_") ? "No limit" : "Default");

/** Returns `[value, label]` pairs, or undefined if the property takes free input. */
function getChoices(property) {
  if (allowsType(property, "boolean")) return BOOLEAN_CHOICES;
  const values = property.examples ?? getVariants(property).find((variant) => variant.enum)?.enum;
  return values?.map((value) => [value, value]);
}

/** Returns the `step` attribute of a number input, or false if the property is not numeric. */
function getNumberStep(property) {
  if (allowsType(property, "integer")) return 1;
  return allowsType(property, "number") && "any";
}

function SchemaField({ name, property, initialValue }) {
  const choices = getChoices(property);
  const step = getNumberStep(property);
  const renderSelect = (inputProps) => html`
    <select name=${name} ...${inputProps}>
      <option value="">${getUnsetLabel(name)}</option>
      ${choices.map(
        ([value, label]) => html`
          <option value=${value} defaultSelected=${value === String(initialValue)}>${label}</option>
        `,
      )}
    </select>
  `;
  const renderInput = (inputProps) => html`
    <input
      name=${name}
      type=${step ? "number" : "text"}
      step=${step}
      autocomplete="off"
      defaultValue=${serializeValue(initialValue)}
      placeholder=${property.default ?? getUnsetLabel(name)}
      ...${inputProps}
    />
  `;
  return html`
    <${Field} label=${formatHeading(name)} help=${property.description}>
      ${choices ? renderSelect : renderInput}
    <//>
  `;
}

const serializeValue = (value) =>
  value && typeof value === "object" ? JSON.stringify(value) : (value ?? "");

/** Renders a field for each of `names`, by default for every property. */
export function SchemaFields({ properties, names = Object.keys(properties), initialValues = {} }) {
  return html`
    <div class="fields">
      ${names.map(
        (name) => html`
          <${SchemaField}
            name=${name}
            property=${properties[name]}
            initialValue=${initialValues[name]}
          />
        `,
      )}
    </div>
  `;
}

/** Converts a form's text to the schema's types. Empty fields are omitted, so defaults apply. */
export function parseFormValues(properties, values) {
  const nonEmptyEntries = Object.entries(values).filter(([, text]) => text.trim());
  return Object.fromEntries(
    nonEmptyEntries.map(([name, text]) => [name, parseValue(name, properties[name], text.trim())]),
  );
}

function parseValue(name, property, text) {
  if (allowsType(property, "boolean")) return text === "true";
  if (allowsType(property, "integer") || allowsType(property, "number")) return Number(text);
  if (!allowsType(property, "object") || !text.startsWith("{")) return text;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${formatHeading(name)} is not valid JSON: ${error.message}`);
  }
}
