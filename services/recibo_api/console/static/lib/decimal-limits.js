// Describes the digit limits of a decimal. A JSON Schema has them only as a pattern, so the pattern is probed.
import { counted } from "./format.js";

const MAX_PROBED_DIGITS = 100;

/** Returns how many digits `expression` allows after `prefix`, or null if it has no limit. */
function findDigitLimit(expression, prefix) {
  for (let digitCount = 0; digitCount < MAX_PROBED_DIGITS; digitCount++)
    if (!expression.test(prefix + "1".repeat(digitCount + 1))) return digitCount;
  return null;
}

/** Returns a text such as "with at most 2 decimal places", or null if `pattern` doesn't limit the decimal places. */
export function describeDecimalPlaces(pattern) {
  let expression;
  try {
    expression = new RegExp(pattern);
  } catch {
    return null; // A custom schema may use syntax that only the API's validator supports.
  }
  const limit = findDigitLimit(expression, "0.");
  if (limit === 0) return expression.test("1") && !expression.test("1.1") ? "with no decimal places" : null;
  return limit && `with at most ${counted(limit, "decimal place")}`;
}
