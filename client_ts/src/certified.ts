// The file that `juece thresholds` writes, and the policies made from it. docs/formats.md has the format.

import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { status as Code } from "@grpc/grpc-js";
import { type Ask, asAsk } from "./asked.js";
import { JueceError, invalid, messageOf } from "./errors.js";
import { type Judge, type Policy, byConfidence, confidences, onQuestion, share } from "./policies.js";
import { type Questions, writeQuestions } from "./questions.js";
import type { TagsAnswer } from "./results.js";
import { text } from "./values.js";

const [FORMAT, VERSION] = ["juece-thresholds", 1];
const quote = JSON.stringify;

/** A threshold on an answer's confidence, what it promises, and the evidence. */
export interface Certificate {
  /** Null if nothing could be certified. */
  minConfidence: number | null;
  maxError: number;
  level: number;
  rows: number;
  accepted: number;
  /** Among the accepted. */
  wrong: number;
  /** Of tags. The fields above are for the whole answer, and these for each tag's own yes or no. */
  tags: Map<string, Certificate>;
}

/** Accepts what the certificate covers. It throws FAILED_PRECONDITION for a result from another model. */
export type Certified = Policy & {
  certificate: Certificate;
  /** The tags, given or not, that their own certificates do not cover. */
  unsure(answer: TagsAnswer): string[];
};

export interface Settings {
  /** Those that you will ask with. */
  orders?: number;
  /** The server's, to learn of a mismatch at once. Each result's is checked as it is routed. */
  fingerprint?: string;
}

interface Entry {
  name: string;
  ask: Ask;
  certificate: Certificate;
}

/** The policies in a threshold file, by question, if `questions` are those that it was made for. */
export function loadThresholds(
  path: string | URL,
  questions: Questions,
  settings: Settings = {},
): Record<string, Certified> {
  return parseThresholds(readFileSync(path), questions, settings, String(path));
}

/** `loadThresholds`, for a file's content. */
export function parseThresholds(
  content: string | Uint8Array,
  questions: Questions,
  { orders = 1, fingerprint }: Settings = {},
  name = "the threshold file",
): Record<string, Certified> {
  const file = read(content, name);
  if (fingerprint !== undefined) checkModel(file.fingerprint, fingerprint);
  if (orders !== file.orders) throw refusal(`with orders=${file.orders}, not ${orders}`);
  const asked = new Map(writeQuestions(questions).map((question) => [question.name, asAsk(question)]));
  for (const { name, ask } of file.entries) {
    const now = asked.get(name);
    if (!now) throw refusal(`for question ${quote(name)}, which is not among ${quote([...asked.keys()])}`);
    for (const part of ["type", "instructions", "options", "thresholds"] as const) {
      if (!isDeepStrictEqual(ask[part], now[part]))
        throw refusal(`before the ${part} of question ${quote(name)} changed`);
    }
  }
  return Object.fromEntries(file.entries.map((entry) => [entry.name, certified(entry, file.fingerprint)]));
}

function certified({ name, certificate }: Entry, fingerprint: string): Certified {
  const judge: Judge = (answer) => {
    if (certificate.minConfidence === null) return ["review", "no threshold is certified"];
    const [route, rule] = byConfidence(name, certificate.minConfidence)(answer);
    return [route, `${rule} (certified)`];
  };
  const policy = onQuestion(name, judge, (result) => {
    checkModel(fingerprint, result.fingerprint);
    if (!("ranking" in result)) return;
    throw new JueceError(
      Code.FAILED_PRECONDITION,
      "the thresholds were certified for decide, not for tournament",
    );
  });
  const unsure = (answer: TagsAnswer) =>
    [...confidences(answer)].flatMap(([key, sure]) =>
      sure >= (certificate.tags.get(key)?.minConfidence ?? Infinity) ? [] : [key],
    );
  return Object.assign(policy, { certificate, unsure });
}

function read(
  content: string | Uint8Array,
  name: string,
): { fingerprint: string; orders: number; entries: Entry[] } {
  let file;
  try {
    file = JSON.parse(
      typeof content === "string" ? content : new TextDecoder("utf-8", { fatal: true }).decode(content),
    );
  } catch (error) {
    throw invalid(`${name} is not valid JSON: ${messageOf(error)}`);
  }
  if (file?.format !== FORMAT) throw invalid(`${name} was not written by \`juece thresholds\``);
  if (file.version !== VERSION)
    throw invalid(`${name} has version ${quote(file.version)}; this Juece reads version ${VERSION}`);
  try {
    const entries = list(file.questions, "questions").map(readEntry);
    if (!entries.length || new Set(entries.map((entry) => entry.name)).size < entries.length) {
      throw invalid("it needs one or more questions, with different names");
    }
    text(file.model, "model");
    return {
      fingerprint: text(file.fingerprint, "fingerprint"),
      orders: count(file.orders, "orders"),
      entries,
    };
  } catch (error) {
    throw invalid(`${name} is damaged: ${messageOf(error)}`);
  }
}

function readEntry(given: unknown): Entry {
  const entry = (given ?? {}) as Record<string, unknown>;
  const [name, type] = [text(entry.name, "name"), text(entry.type, "type")];
  const options = pairs(entry.options, "options", text);
  const thresholds = new Map(type === "tags" ? pairs(entry.thresholds ?? [], "thresholds", share) : []);
  const [certificate, tags] = [readCertificate(entry), (entry.tags ?? {}) as Record<string, unknown>];
  for (const [key] of type === "tags" ? options : []) certificate.tags.set(key, readCertificate(tags[key]));
  return {
    name,
    ask: { type, instructions: text(entry.instructions, "instructions"), options, thresholds },
    certificate,
  };
}

function readCertificate(given: unknown): Certificate {
  const entry = (given ?? {}) as Record<string, unknown>;
  return {
    minConfidence: entry.min_confidence === null ? null : share(entry.min_confidence, "min_confidence"),
    maxError: share(entry.max_error, "max_error"),
    level: share(entry.level, "level"),
    rows: count(entry.rows, "rows"),
    accepted: count(entry.accepted, "accepted"),
    wrong: count(entry.wrong, "wrong"),
    tags: new Map(),
  };
}

function pairs<V>(given: unknown, field: string, read: (value: unknown, field: string) => V): [string, V][] {
  return list(given, field).map((pair) => {
    const [key, value, ...more] = list(pair, `each of the ${field}`);
    if (more.length) throw invalid(`${field} must be pairs`);
    return [text(key, `${field}: a key`), read(value, `${field}: a value`)];
  });
}

function list(given: unknown, field: string): unknown[] {
  if (!Array.isArray(given)) throw invalid(`${field} must be an array`);
  return given;
}

function count(given: unknown, field: string): number {
  if (typeof given !== "number" || given >>> 0 !== given)
    throw invalid(`${field} must be a whole number from 0`);
  return given;
}

function checkModel(certified: string, serving: string): void {
  if (serving !== certified)
    throw refusal(`for the model with fingerprint ${quote(certified)}, not ${quote(serving)}`);
}

function refusal(difference: string): JueceError {
  const message = `the thresholds were certified ${difference}; run \`juece thresholds\` again`;
  return new JueceError(Code.FAILED_PRECONDITION, message);
}
