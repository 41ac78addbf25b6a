// JSON in which integers past 2^53 are bigints. Node.js 20 has no JSON.rawJSON, so their digits
// cross the built-in parser inside strings, behind a mark that no object's text can foresee.

import { randomUUID } from "node:crypto";

const mark = randomUUID();
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const markedInteger = new RegExp(`"${mark}(-?\\d+)"`, "g");

export function parse(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(stringOrNumber, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_key, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

export function stringify(object: object): string {
  return JSON.stringify(object, (key, value: unknown) => {
    if (typeof value === "bigint") return `${mark}${value}`;
    // JSON.stringify would write null or {}, and in a patch that removes a field.
    if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`"${key}" is ${value}`);
    if (value instanceof Map || value instanceof Set || value instanceof Promise) {
      throw new TypeError(`"${key}" is a ${value.constructor.name}, which JSON cannot hold`);
    }
    return value;
  }).replace(markedInteger, "$1");
}
