// JSON whose numbers keep their digits. One that JavaScript would write differently stays raw text.

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const stringify = (value, indent) => JSON.stringify(value, null, indent);

export const isNumber = (value) => typeof value === "number" || JSON.isRawJSON(value);

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

/** For measurements, whose last digits don't matter. */
export const approximate = (value) => Number(value?.rawJSON ?? value);

const significant = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

/** The API keeps integers of any length, and other numbers as doubles. */
export function refuseRounding(value) {
  if (JSON.isRawJSON(value)) {
    const typed = value.rawJSON;
    const kept = String(Number(typed));
    if (/[.e]/i.test(typed) && significant(kept) !== significant(typed))
      throw new Error(`${typed} would be rounded to ${kept}.`);
  } else if (typeof value === "object" && value !== null) {
    Object.values(value).forEach(refuseRounding);
  }
  return value;
}
