// What callers write, and its form in protobuf.

import { create } from "@bufbuild/protobuf";
import { invalid } from "./errors.js";
import * as pb from "./gen/juece/v1/decision_pb.js";
import { type Json, type Ordered, entries, text, value } from "./values.js";

const SIDES = new Map(Object.entries({ true: "true", yes: "true", false: "false", no: "false" }));
const NUMBER = /^[+-]?\d+(\.\d+)?(e[+-]?\d+)?$/i;

export interface Noul {
  type: "noul";
  instructions?: Json;
  criteria?: { true?: Json; false?: Json; yes?: Json; no?: Json };
}

export interface Choice<K extends string = string> {
  type: "choice";
  instructions?: Json;
  criteria: Ordered<K, Json>;
}

export interface Score {
  type: "score";
  instructions?: Json;
  criteria: Levels;
}

export interface Tags<K extends string = string> {
  type: "tags";
  instructions?: Json;
  criteria: Ordered<K, Json>;
  /** The probability from which a tag is given. One that is left out has the model's own, usually 0.5. */
  thresholds?: Partial<Record<K, number>>;
}

/** Each level's value and description. An array describes the levels 0, 1 and so on. */
export type Levels = readonly Json[] | Readonly<Record<number, Json>> | ReadonlyMap<number, Json>;

export type Question = Noul | Choice | Score | Tags;

/** By name. Each has a prompt of its own, so their order does not matter. */
export type Questions = Readonly<Record<string, Question>>;

/** Each type's name and description, or names alone. */
export type Types = Ordered<string, string | null>;

export interface Slot {
  /** What the model sees; the slot's key if absent. */
  name?: string;
  description?: string | null;
}

export interface Intent {
  description?: Json;
  slots?: Ordered<string, Slot>;
}

/** The intents that `fillSlots` picks from, and their slots. */
export interface Schema {
  instructions?: Json;
  intents: Ordered<string, Intent>;
}

/** A yes-or-no question. `criteria` may describe either answer. */
export function noul(instructions: Json, criteria?: Noul["criteria"]): Noul {
  return { type: "noul", instructions, criteria };
}

/** Pick one option. The model sees each key and its description. */
export function choice<const K extends string>(instructions: Json, criteria: Ordered<K, Json>): Choice<K> {
  return { type: "choice", instructions, criteria };
}

/** Place the state on a scale. */
export function score(instructions: Json, criteria: Levels): Score {
  return { type: "score", instructions, criteria };
}

/** Pick any number of options, or none. */
export function tags<const K extends string>(
  instructions: Json,
  criteria: Ordered<K, Json>,
  thresholds?: Tags<NoInfer<K>>["thresholds"],
): Tags<K> {
  return { type: "tags", instructions, criteria, thresholds };
}

export function writeQuestions(questions: Questions): pb.Question[] {
  return Object.entries(questions).map(([name, question]) => writeQuestion(name, question));
}

export function writeQuestion(name: string, question: Question): pb.Question {
  const where = `question ${JSON.stringify(text(name, "a question's name"))}`;
  const more = question?.type === "tags" ? ["thresholds"] : [];
  checkFields(question, where, ["type", "instructions", "criteria", ...more]);
  return create(pb.QuestionSchema, {
    name,
    instructions: value(question.instructions, `${where}: instructions`),
    kind: writeKind(question, where),
  });
}

export function writeTypes(types: Types): pb.EntityType[] {
  return entries(types, "types").map(([name, description]) => writeType(name, description));
}

export function writeIntents(schema: Schema): pb.Intent[] {
  checkFields(schema, "schema", ["instructions", "intents"]);
  return entries(schema.intents, "intents").map(([name, intent = {}]) => {
    const where = `intent ${JSON.stringify(name)}`;
    checkFields(intent, where, ["description", "slots"]);
    const slots = entries(intent.slots ?? [], `${where}: slots`).map(([key, slot = {}]) => {
      checkFields(slot, `${where}: slot ${JSON.stringify(key)}`, ["name", "description"]);
      return { key, type: writeType(slot.name ?? key, slot.description) };
    });
    return create(pb.IntentSchema, {
      name,
      description: value(intent.description, `${where}: description`),
      slots,
    });
  });
}

function writeKind(question: Question, where: string) {
  const { type, criteria } = question;
  const field = `${where}: criteria`;
  switch (type) {
    case "noul":
      return { case: type, value: writeNoul(criteria ?? {}, field) };
    case "choice":
      return { case: type, value: { options: writeOptions(criteria, field) } };
    case "tags": {
      const given = entries(
        ((question as Tags).thresholds ?? {}) as Record<string, number>,
        `${where}: thresholds`,
      );
      const thresholds = given.map(([key, probability]) => {
        if (typeof probability !== "number") throw invalid(`${where}: a threshold must be a number`);
        return { key, probability };
      });
      return { case: type, value: { options: writeOptions(criteria, field), thresholds } };
    }
    case "score":
      return { case: type, value: writeLevels(criteria, field) };
    default:
      throw invalid(`${where}: type must be noul, choice, score or tags`);
  }
}

function writeOptions(criteria: Ordered<string, Json>, field: string) {
  return entries(criteria, field).map(([key, about]) => ({ key, description: value(about, field) }));
}

function writeLevels(criteria: Levels, field: string) {
  if (Array.isArray(criteria)) return { levels: criteria.map((level) => value(level, field)) };
  if (typeof criteria !== "object" || criteria === null) {
    throw invalid(`${field} must be an array, an object or a Map`);
  }
  const valuedLevels = (criteria instanceof Map ? [...criteria] : Object.entries(criteria)).map(
    ([key, about]) => {
      if (!NUMBER.test(String(key))) {
        throw invalid(`${field}: a level's value must be a number, not ${JSON.stringify(String(key))}`);
      }
      return { value: Number(key), description: value(about, field) };
    },
  );
  return { valuedLevels: valuedLevels.sort((one, other) => one.value - other.value) };
}

function writeNoul(criteria: NonNullable<Noul["criteria"]>, field: string) {
  if (typeof criteria !== "object" || Symbol.iterator in criteria)
    throw invalid(`${field} must be an object`);
  const sides = new Map<string, Json>();
  for (const [key, about] of Object.entries(criteria)) {
    const side = SIDES.get(key.toLowerCase());
    if (!side) throw unknownField(field, key, [...SIDES.keys()]);
    if (sides.has(side)) throw invalid(`${field}: the key "${side}" is given twice`);
    sides.set(side, about);
  }
  return {
    trueDescription: value(sides.get("true"), field),
    falseDescription: value(sides.get("false"), field),
  };
}

function writeType(name: string, description?: string | null): pb.EntityType {
  return create(pb.EntityTypeSchema, {
    name: text(name, "a type's name"),
    description: text(description ?? "", `type ${JSON.stringify(name)}: description`),
  });
}

/** A misspelt field in a task file would change the prompt, and the compiler never sees that file. */
export function checkFields(given: unknown, where: string, allowed: string[]): void {
  if (typeof given !== "object" || given === null) throw invalid(`${where} must be an object`);
  const unknown = Object.keys(given).find((key) => !allowed.includes(key));
  if (unknown !== undefined) throw unknownField(where, unknown, allowed);
}

function unknownField(where: string, key: string, allowed: string[]): Error {
  return invalid(`${where} has the unknown field ${JSON.stringify(key)}; it takes ${allowed.join(", ")}`);
}
