// Policies: pure functions from a reply to a route. They agree with Python's `juece.routing`.

import { status as Code } from "@grpc/grpc-js";
import { JueceError, invalid } from "./errors.js";
import type { Question } from "./questions.js";
import type { AnswerTo, DecideResult, TagsAnswer, TournamentResult } from "./results.js";
import type { StreamItem } from "./stream.js";
import { floatText } from "./values.js";

const ROUTES = ["accept", "review", "reject"] as const;

export type Route = (typeof ROUTES)[number];
export type Answered = DecideResult | TournamentResult;
export type Reply = Answered | StreamItem<Answered> | JueceError;
export type Policy = (reply: Reply) => Outcome;

export interface Outcome {
  route: Route;
  /** What decided, such as "dept: confidence < 0.5"; "error" if there was no answer. */
  rule: string;
  question: string;
  answer?: AnswerTo<Question>;
  error?: JueceError;
}

export type Judge = (answer: AnswerTo<Question>) => [Route, string];

/** Accepts below `review`, and rejects from `reject` up: probabilities of the unwanted `options`, or of a yes. */
export function band(
  question: string,
  { review, reject, options = ["true"] }: { review: number; reject: number; options?: readonly string[] },
): Policy {
  if (share(review, "review") > share(reject, "reject")) {
    throw invalid(`review (${review}) must not be above reject (${reject})`);
  }
  if (!Array.isArray(options) || !options.length || new Set(options).size < options.length) {
    throw invalid("options must be an array of one or more different keys");
  }
  return onQuestion(question, (answer) => {
    const probabilities = having(options, answer, question);
    // Of tags, each of which stands alone, the likeliest counts.
    const counted = answer.type === "tags" ? [highest(options, (key) => probabilities.get(key)!)] : options;
    const name = `P(${counted.join(" or ")})`;
    const risk = counted.reduce((sum: number, option: string) => sum + probabilities.get(option)!, 0);
    if (risk >= reject) return ["reject", `${name} >= ${short(reject)}`];
    if (risk >= review) return ["review", `${short(review)} <= ${name} < ${short(reject)}`];
    return ["accept", `${name} < ${short(review)}`];
  });
}

/** Accepts from this confidence, and reviews the rest. An option in `byOption` has its own threshold. */
export function confident(
  question: string,
  atLeast: number,
  byOption: Readonly<Record<string, number>> | ReadonlyMap<string, number> = {},
): Policy {
  return onQuestion(question, byConfidence(question, atLeast, byOption));
}

/** Rejects if any policy does, else reviews if any does, else accepts. The earliest such policy decides. */
export function strictest(first: Policy, ...others: Policy[]): Policy {
  const stricter = (one: Outcome, other: Outcome) =>
    ROUTES.indexOf(other.route) > ROUTES.indexOf(one.route) ? other : one;
  return (reply) => [first, ...others].map((policy) => policy(reply)).reduce(stricter);
}

export function byConfidence(
  question: string,
  atLeast: number,
  byOption: Parameters<typeof confident>[2] = {},
): Judge {
  share(atLeast, "atLeast");
  const own = new Map<string, number>(byOption instanceof Map ? byOption : Object.entries(byOption));
  for (const [option, threshold] of own) share(threshold, `byOption: ${JSON.stringify(option)}`);
  return (answer) => {
    // A misspelt key would leave a risky option on the default threshold.
    const best = likeliest(having(own.keys(), answer, question));
    const found = answer.type === "tags" ? confidences(answer) : new Map([[best, answer.confidence]]);
    const given = new Set(answer.type === "tags" ? answer.tags : [best]);
    const ownOf = (key: string) => (given.has(key) ? own.get(key) : undefined);
    const weakest = highest([...found.keys()], (key) => (ownOf(key) ?? atLeast) - found.get(key)!);
    const [needed, tier] =
      ownOf(weakest) === undefined ? [atLeast, ""] : [ownOf(weakest)!, ` for ${weakest}`];
    if (found.get(weakest)! >= needed) return ["accept", `confidence >= ${short(needed)}${tier}`];
    return ["review", `confidence < ${short(needed)}${tier}`];
  };
}

/** A policy on the answer to one question. A tournament has only one, whatever name is given here. */
export function onQuestion(question: string, judge: Judge, check?: (result: Answered) => void): Policy {
  const failed = (error: JueceError): Outcome => ({ route: "review", rule: "error", question, error });
  return (reply) => {
    if (reply instanceof JueceError) return failed(reply);
    if (reply instanceof Error) throw reply; // the caller's own, such as an abort
    const result = "id" in reply ? (reply.error ?? reply.result) : reply;
    if (result instanceof JueceError) return failed(result);
    check?.(result);
    const answer = answerIn(result, question);
    if (![...answer.probabilities.values()].every(Number.isFinite)) {
      return failed(new JueceError(Code.INTERNAL, "a probability is not finite"));
    }
    const [route, rule] = judge(answer);
    return { route, rule: `${question}: ${rule}`, question, answer };
  };
}

/** Of giving or not giving each tag: 0 at its threshold, and 1 at a probability of 0 or 1. */
export function confidences({ probabilities, thresholds }: TagsAnswer): Map<string, number> {
  const sure = (found: number, cut: number) => Math.max((found - cut) / (1 - cut), 1 - found / cut);
  return new Map([...probabilities].map(([key, found]) => [key, sure(found, thresholds.get(key) ?? 0.5)]));
}

export function share(given: unknown, name: string): number {
  if (typeof given === "number" && given >= 0 && given <= 1) return given;
  throw invalid(
    `${name} must be a number from 0 to 1, not ${typeof given === "number" ? given : JSON.stringify(given)}`,
  );
}

function answerIn(result: Answered, question: string): AnswerTo<Question> {
  if ("ranking" in result) {
    // All options, as the finalists' odds alone look too sure.
    const [{ size }, choice] = [result.ranking, likeliest(result.ranking)];
    const confidence =
      size > 1 ? Math.min(Math.max((size * result.ranking.get(choice)! - 1) / (size - 1), 0), 1) : 1;
    return { type: "choice", choice, probabilities: result.ranking, confidence, tournament: true };
  }
  if (Object.hasOwn(result.answers, question)) return result.answers[question]!;
  throw missing("the result has no question", question, Object.keys(result.answers));
}

function having(
  options: Iterable<string>,
  answer: AnswerTo<Question>,
  question: string,
): Map<string, number> {
  const probabilities: Map<string, number> = answer.probabilities;
  for (const option of options) {
    if (probabilities.has(option)) continue;
    throw missing(`question ${JSON.stringify(question)} has no option`, option, [...probabilities.keys()]);
  }
  return probabilities;
}

function missing(complaint: string, key: string, known: string[]): JueceError {
  return invalid(`${complaint} ${JSON.stringify(key)}; it has ${JSON.stringify(known)}`);
}

function likeliest(probabilities: Map<string, number>): string {
  return highest([...probabilities.keys()], (key) => probabilities.get(key)!);
}

/** The earliest on a tie. */
function highest(keys: readonly string[], measure: (key: string) => number): string {
  return keys.reduce((best, key) => (measure(key) > measure(best) ? key : best));
}

/** In six digits, as Python's `:g`. */
function short(threshold: number): string {
  return floatText(Number(threshold.toPrecision(6))).replace(/\.0$/, "");
}
