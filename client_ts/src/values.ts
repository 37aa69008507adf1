// Callers' values on their way to the server. JavaScript would change some without a word; those are refused.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { invalid, messageOf } from "./errors.js";
import type { ValueSchema } from "./gen/juece/v1/decision_pb.js";

/** A string, which the model reads as it is, or anything else that JSON can hold. */
export type Json = string | number | boolean | null | object;

/** A JSON document, unparsed. It keeps what `JSON.parse` loses: large integers and the order of numeric keys. */
export class JsonText {
  constructor(readonly document: string) {}
}

/** Keys in order, each with a value or none. An object will not do if a key is an integer. */
export type Ordered<K extends string, V> =
  Readonly<Record<K, V>> | ReadonlyMap<K, V> | readonly (K | readonly [K, V])[];

export function entries<V>(given: Ordered<string, V>, field: string): (readonly [string, V?])[] {
  let pairs: (readonly [string, V?])[];
  if (typeof given !== "object" || given === null) {
    throw invalid(`${field} must be an object, a Map or an array`);
  } else if (Symbol.iterator in given) {
    pairs = [...given].map((entry) => (Array.isArray(entry) ? entry : [entry]) as [string, V?]);
  } else {
    pairs = Object.entries(given);
    const moved = pairs.length > 1 && pairs.find(([key]) => isArrayIndex(key));
    if (moved) {
      throw invalid(
        `${field}: an object moves integer keys such as "${moved[0]}" to the front, and order changes the ` +
          "answer; use a Map or an array of pairs",
      );
    }
  }
  for (const [key] of pairs) text(key, `${field}: a key`);
  return pairs;
}

export function text(given: unknown, field: string): string {
  if (typeof given !== "string") throw invalid(`${field} must be a string`);
  if (!given.isWellFormed()) throw invalid(`${field} has a lone surrogate, such as half of an emoji`);
  return given;
}

export function value(given: Json | undefined, field: string): MessageInitShape<typeof ValueSchema> {
  if (given === undefined) return {};
  if (typeof given === "string") return { kind: { case: "text", value: text(given, field) } };
  if (given instanceof JsonText) return { kind: { case: "json", value: text(given.document, field) } };
  try {
    return { kind: { case: "json", value: JSON.stringify(given, refuseLoss) } };
  } catch (error) {
    throw invalid(`${field} is not a JSON value: ${messageOf(error)}`);
  }
}

function isArrayIndex(key: string): boolean {
  return /^(0|[1-9]\d*)$/.test(key) && Number(key) < 2 ** 32 - 1;
}

/** `JSON.stringify` writes NaN as null, and a Map, a Set or a forgotten promise as {}. */
function refuseLoss(_: string, part: unknown): unknown {
  if (typeof part === "number" && !Number.isFinite(part)) throw new TypeError(`it holds ${part}`);
  const kind = part instanceof JsonText ? "JsonText" : Object.prototype.toString.call(part).slice(8, -1);
  if (!["Object", "Array", "String", "Number", "Boolean", "Null", "Undefined"].includes(kind)) {
    throw new TypeError(`it holds a value of type ${kind}`);
  }
  return part;
}

/** As Python writes a float, which is how the server shows it to the model. */
export function floatText(number: number): string {
  const size = Math.abs(number);
  if (size && (size < 1e-4 || size >= 1e16)) return number.toExponential().replace(/(?<=e.)\d$/, "0$&");
  return Object.is(number, -0) ? "-0.0" : Number.isInteger(number) ? `${number}.0` : String(number);
}
