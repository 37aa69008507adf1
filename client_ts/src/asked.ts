// A question as the model reads it, which is how a threshold file holds it.

import { invalid, messageOf } from "./errors.js";
import type * as pb from "./gen/juece/v1/decision_pb.js";
import { floatText } from "./values.js";

const [NO, YES] = ["否", "是"]; // stand for a noul's absent criteria
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*|\s+/g;

export interface Ask {
  type: string;
  instructions: string;
  options: [key: string, description: string][];
  /** Of the tags that the caller gave one. */
  thresholds: Map<string, number>;
}

export function asAsk({ instructions, kind }: pb.Question): Ask {
  const none = instructions?.kind.case === "json" && instructions.kind.value.trim() === "null";
  const given = kind.case === "tags" ? kind.value.thresholds : [];
  const thresholds = new Map(given.map(({ key, probability }) => [key, probability]));
  return {
    type: kind.case!,
    instructions: none ? "" : shown(instructions),
    options: optionsOf(kind),
    thresholds,
  };
}

function optionsOf(kind: pb.Question["kind"]): Ask["options"] {
  switch (kind.case) {
    case "noul":
      return [
        ["false", shown(kind.value.falseDescription, NO)],
        ["true", shown(kind.value.trueDescription, YES)],
      ];
    case "score":
      return kind.value.valuedLevels.length
        ? kind.value.valuedLevels.map(({ value, description }) => [levelKey(value), shown(description)])
        : kind.value.levels.map((level, index) => [String(index), shown(level)]);
    default:
      return kind.value!.options.map(({ key, description }) => [key, shown(description)]);
  }
}

function levelKey(value: number): string {
  return Number.isInteger(value) ? String(value) : floatText(value);
}

/** The server writes JSON anew. This goes token by token, as parsing would reorder keys and round integers. */
function shown(value?: pb.Value, absent = ""): string {
  if (value?.kind.case !== "json") return value?.kind.value ?? absent;
  let parsed: unknown;
  try {
    parsed = JSON.parse(value.kind.value);
  } catch (error) {
    throw invalid(`a question holds JSON that is not valid: ${messageOf(error)}`);
  }
  if (typeof parsed === "string") return parsed;
  return value.kind.value.replace(TOKEN, (token) => {
    if (token.startsWith('"')) return JSON.stringify(JSON.parse(token));
    return /[.eE]/.test(token) ? floatText(Number(token)) : token === "-0" ? "0" : token.trim();
  });
}
