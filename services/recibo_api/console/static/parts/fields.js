// Form fields from a JSON Schema. They see to a value's type and digits; the API checks the rest.
import { describeDecimalPlaces } from "../lib/decimal-limits.js";
import { escaped, h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { isNumber, isObject, parse, refuseRounding, stringify } from "../lib/json.js";
import { options } from "./widgets.js";

const DEEPEST = 4;
const BOUNDS = { minimum: "at least", exclusiveMinimum: "above", maximum: "at most", exclusiveMaximum: "below" };
const FORMATS = new Map([
  ["date", ["A date", "2027-01-31"]],
  ["time", ["A time", "14:30:00Z"]],
  ["date-time", ["A date and time", "2027-01-31T14:30:00Z"]],
  ["duration", ["A duration", "P3DT1H30M"]],
  ["email", ["An email address", "ana@example.com"]],
  ["uri", ["An address", "https://example.com/page"]],
  ["uuid", ["A UUID", "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"]],
  ["ipv4", ["An IPv4 address", "192.0.2.1"]],
  ["ipv6", ["An IPv6 address", "2001:db8::1"]],
]);
const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const LISTS = { string: '["a", "b"]', integer: "[1, 2]", number: "[1, 2.5]", boolean: "[true, false]" };
let serial = 0;

/** Follows references, and takes `null` out of a union. */
export function resolved(schema, root, hops = 0) {
  if (!isObject(schema) || hops > 8) return {};
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...resolved(root.$defs?.[$ref.split("/").at(-1)], root, hops + 1), ...own };
  if (!anyOf) return schema.format === "decimal" ? { ...schema, type: "decimal" } : schema;
  const kinds = anyOf.filter((each) => each.type !== "null");
  const nullable = kinds.length < anyOf.length;
  if (kinds.length === 1) return { ...resolved(kinds[0], root, hops + 1), ...own, nullable };
  // How Pydantic describes a Decimal.
  if (kinds.map((each) => each.type).join() === "number,string")
    return { ...kinds[0], pattern: kinds[1].pattern, ...own, type: "decimal", nullable };
  return { ...own, anyOf, nullable };
}

function number(text, pattern, problem) {
  if (!pattern.test(text.trim())) throw new Error(problem);
  return refuseRounding(parse(text));
}

function decimal(text) {
  if (!DECIMAL.test(text.trim())) throw new Error("This is not a decimal number such as 12.50.");
  return text.trim();
}

function json(text) {
  let value;
  try {
    value = parse(text);
  } catch (error) {
    throw new Error(`This is not JSON. ${error.message}`);
  }
  return refuseRounding(value);
}

/** Each makes a control, and says how a value is written into it and read back. */
function choice(values) {
  const text = (value) =>
    typeof value === "string" ? value : value === true ? "Yes" : value === false ? "No" : stringify(value);
  const pairs = values.map((value) => [stringify(value), text(value)]);
  return { control: h("select", {}, options([["", "Choose…"], ...pairs])), write: stringify, read: parse };
}

function line(hint, read) {
  const write = (value) => (isNumber(value) ? stringify(value) : String(value));
  return { control: h("input", { type: "text", autocomplete: "off", spellcheck: "false" }), hint, write, read };
}

const area = (hint, write, read, kind) => ({ control: h("textarea", { rows: 2, class: kind }), hint, write, read });

const formatHint = (format) =>
  FORMATS.get(format.replace(/^uuid4$/, "uuid"))?.join(", such as ") ?? `Format: ${format}`;

function listHint({ enum: choices, format, type }) {
  const items = choices?.slice(0, 2) ?? FORMATS.get(format)?.slice(1);
  const example = items ? stringify(items) : LISTS[type];
  return example ? `A JSON list, such as ${example}` : "A JSON list";
}

function editor(schema, root, initial) {
  const pretty = (value) => escaped(stringify(value, 2));
  if (schema.enum || "const" in schema) return choice(schema.enum ?? [schema.const]);
  switch (schema.type) {
    case "boolean":
      return choice([true, false]);
    case "integer":
      return line("A whole number", (text) => number(text, /^-?(0|[1-9]\d*)$/, "This is not a whole number."));
    case "number":
      return line("A number", (text) =>
        number(text, /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i, "This is not a number such as 12.5."),
      );
    case "decimal":
      return line("A decimal number", decimal);
    case "string":
      if (typeof initial === "string" && escaped(initial) !== initial)
        return area("Text in JSON's quotes, so that its invisible characters show", pretty, json, "code");
      return schema.format ? line(formatHint(schema.format), String) : area("", String, String);
  }
  if (schema.type || schema.anyOf || schema.oneOf || initial !== undefined) {
    return area(schema.type === "array" ? listHint(resolved(schema.items, root)) : "JSON", pretty, json, "code");
  }
  const looksLikeJson = /^\s*([[{"]|(true|false|null|-?(0|[1-9]\d*)(\.\d+)?)\s*$)/;
  return area("Text, or any JSON value", pretty, (text) => (looksLikeJson.test(text) ? json(text) : text));
}

function single(schema, root, { label, path, initial, required }) {
  const { control, hint, write, read } = editor(schema, root, initial);
  if (initial !== undefined && initial !== null) control.value = write(initial);
  const untouched = control.value;
  const bounds = Object.entries(BOUNDS).map(
    ([key, text]) => key in schema && `${text} ${stringify(schema[key]).replace(/\.0$/, "")}`,
  );
  const usual =
    initial === undefined && (schema.default ?? null) !== null && `${stringify(schema.default)} if left empty`;
  const decimalPlaces = schema.type === "decimal" && describeDecimalPlaces(schema.pattern);
  const kind = [hint, ...bounds, decimalPlaces].filter(Boolean).join(", ");
  const pattern = schema.type === "string" && schema.pattern && `Must match ${schema.pattern}`;
  const help = [schema.description, kind, pattern, usual].filter(Boolean).join(" · ");
  const id = `field-${++serial}`;
  Object.assign(control, { id, ariaRequired: String(required) }).dataset.draft = stringify(path);
  control.dataset.path = path.join(".");
  control.oninput = () => (control.ariaInvalid = null);
  control.setAttribute("aria-describedby", `${id}-help`);

  function value() {
    if (initial !== undefined && control.value === untouched) return initial;
    if (control.value !== "") return read(control.value);
    if (schema.nullable && (required || initial !== undefined)) return null;
    if (initial !== undefined && schema.type === "string" && !schema.enum) return "";
    if (required) throw new Error("This needs a value.");
    return undefined;
  }

  return {
    element: h(
      "div",
      { class: "field" },
      h("label", { for: id, class: "name" }, label, !required && h("span", { class: "muted" }, " (optional)")),
      control,
      h("small", { id: `${id}-help` }, help),
    ),
    read() {
      control.ariaInvalid = null;
      try {
        return value();
      } catch (error) {
        control.ariaInvalid = "true";
        throw new Error(`${label}: ${error.message}`);
      }
    },
  };
}

function group(schema, root, { label, path, initial }) {
  const members = Object.entries(schema.properties).map(([name, member]) => {
    const place = {
      label: member.title ?? words(name),
      path: [...path, name],
      required: schema.required?.includes(name) ?? false,
      initial: initial && Object.hasOwn(initial, name) ? initial[name] : undefined,
      expandsInitial: true,
    };
    return [name, field(member, root, place)];
  });
  const fields = members.map(([, member]) => member.element);
  return {
    element: path.length
      ? h("fieldset", { class: "fields" }, h("legend", {}, label), fields)
      : h("div", { class: "fields" }, fields),
    read: () => ({ ...initial, ...Object.fromEntries(members.map(([name, member]) => [name, member.read()])) }),
  };
}

/**
 * `read` gives undefined for an optional field that is empty, and `initial` itself for one that wasn't touched.
 * With `expandsInitial`, an object in `initial` fills a field for each property, and keeps those that the schema lacks.
 */
export function field(given, root, { label, path = [], initial, required = true, expandsInitial = false }) {
  const schema = resolved(given, root);
  const place = { label, path, initial, required };
  if (schema.type === "null") return { element: h("span"), read: () => null };
  const canExpand = initial === undefined || (expandsInitial && isObject(initial));
  const spread = schema.properties && required && !schema.nullable && canExpand && path.length < DEEPEST;
  return spread && Object.keys(schema.properties).length ? group(schema, root, place) : single(schema, root, place);
}
