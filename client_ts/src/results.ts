// What comes back.

import type * as pb from "./gen/juece/v1/decision_pb.js";
import type { Choice, Noul, Question, Questions, Tags } from "./questions.js";

interface Answer<K extends string> {
  /** In the order of the options. */
  probabilities: Map<K, number>;
  /** 0 if all options are as likely, and 1 if one is certain. This is sharpness, not accuracy. */
  confidence: number;
  /** If the state was too long to read at once: in how many overlapping parts it was read. */
  windows?: number;
}

export interface NoulAnswer extends Answer<"false" | "true"> {
  type: "noul";
  /** The probability of yes. */
  noul: number;
}

export interface ChoiceAnswer<K extends string = string> extends Answer<K> {
  type: "choice";
  choice: K;
  /** The options did not fit one prompt, and were played in rounds. */
  tournament: boolean;
}

export interface ScoreAnswer extends Answer<string> {
  type: "score";
  /** The expected level: each level's value, times its probability. */
  score: number;
  /** The levels' descriptions, lowest first. */
  legend: string[];
}

export interface TagsAnswer<K extends string = string> extends Answer<K> {
  type: "tags";
  /** Those whose probability reaches their threshold. */
  tags: K[];
  thresholds: Map<K, number>;
}

export type AnswerTo<Q extends Question> =
  Q extends Choice<infer K>
    ? ChoiceAnswer<K>
    : Q extends Tags<infer K>
      ? TagsAnswer<K>
      : Q extends Noul
        ? NoulAnswer
        : ScoreAnswer;

/** A span of the text. Offsets count UTF-16 units, so `text.slice(start, end)` is the span. */
export interface Entity {
  text: string;
  label: string;
  start: number;
  end: number;
  score: number;
}

interface Result {
  usage: { inputTokens: number; computedTokens: number };
  model: string;
  /** Changes with the weights, the temperature, the prompt and the precision. */
  fingerprint: string;
  /** Finds the call in the server's log. It is not enumerable, so JSON and comparisons leave it out. */
  readonly requestId?: string;
}

export interface ExtractResult extends Result {
  /** By start. */
  entities: Entity[];
}

export interface DecideResult<Q extends Questions = Questions> extends ExtractResult {
  answers: { [Name in keyof Q]: AnswerTo<Q[Name]> };
}

export interface TournamentResult<K extends string = string> extends Result {
  /** Of the final, so it covers the finalists only. */
  answer: ChoiceAnswer<K>;
  /** Every option, likeliest first. */
  ranking: Map<K, number>;
  rounds: { groups: { probabilities: Map<K, number>; advanced: K[] }[] }[];
  decisions: number;
  /** The model that picked the finalists, or "". */
  shortlist: string;
}

export interface FillSlotsResult extends Result {
  intent: string;
  intentProbability: number;
  /** The best value of each slot that was found. */
  slots: Map<string, string>;
  /** Highest score first, labelled with the slot's key. */
  spans: Entity[];
}

export function withId<R extends object>(result: R, requestId?: string): R {
  return Object.defineProperty(result, "requestId", { value: requestId });
}

export function readDecide<Q extends Questions>(
  reply: pb.DecideResponse,
  request: pb.DecideRequest,
): DecideResult<Q> {
  const answers = Object.fromEntries(reply.answers.map((answer) => [answer.name, readAnswer(answer)]));
  const entities = reply.entities.length
    ? readSpans(reply.entities, request.text ?? shown(request.state!))
    : [];
  return { answers: answers as DecideResult<Q>["answers"], entities, ...readResult(reply) };
}

export function readTournament<K extends string>(reply: pb.TournamentResponse): TournamentResult<K> {
  return {
    answer: readAnswer(reply.answer!) as ChoiceAnswer<K>,
    ranking: readProbabilities(reply.ranking),
    rounds: reply.rounds.map((round) => ({
      groups: round.groups.map((group) => ({
        probabilities: readProbabilities(group.probabilities),
        advanced: group.advanced as K[],
      })),
    })),
    decisions: reply.decisions,
    shortlist: reply.shortlist,
    ...readResult(reply),
  };
}

export function readExtract(reply: pb.ExtractResponse, request: pb.ExtractRequest): ExtractResult {
  return { entities: readSpans(reply.entities, request.text), ...readResult(reply) };
}

export function readFillSlots(reply: pb.FillSlotsResponse, request: pb.FillSlotsRequest): FillSlotsResult {
  const { intent, intentProbability } = reply;
  const [spans, slots] = [readSpans(reply.spans, request.query), printable(new Map<string, string>())];
  for (const { label, text } of spans) if (!slots.has(label)) slots.set(label, text);
  return { intent, intentProbability, slots, spans, ...readResult(reply) };
}

function readAnswer({ value, probabilities, confidence, legend, tournament, windows }: pb.Answer) {
  const details = value.case === "choice" ? { tournament } : value.case === "score" ? { legend } : {};
  return {
    type: value.case,
    [value.case!]: value.value,
    probabilities: readProbabilities(probabilities),
    confidence,
    ...details,
    ...(value.case === "tags" && {
      tags: value.value.keys,
      thresholds: readProbabilities(value.value.thresholds),
    }),
    ...(windows > 0 && { windows }),
  };
}

function readProbabilities<K extends string>(list: pb.Probability[]): Map<K, number> {
  return printable(new Map(list.map(({ key, probability }) => [key as K, probability])));
}

/** `JSON.stringify` would write a Map as {}. */
function printable<K extends string, V>(map: Map<K, V>): Map<K, V> {
  return Object.defineProperty(map, "toJSON", { value: () => Object.fromEntries(map) });
}

function readSpans(spans: pb.Entity[], source: string): Entity[] {
  const indexes = [0]; // of each code point, which is what the server counts
  for (const character of source) indexes.push(indexes.at(-1)! + character.length);
  return spans.map(({ text, label, start, end, score }) => ({
    text,
    label,
    start: indexes[start]!,
    end: indexes[end]!,
    score,
  }));
}

/** A state that has spans is text, or a JSON string. */
function shown({ kind }: pb.Value): string {
  return kind.case === "json" ? JSON.parse(kind.value) : kind.value!;
}

function readResult({ usage, model }: { usage?: pb.Usage; model?: pb.Model }): Result {
  const { inputTokens, computedTokens } = usage!;
  return { usage: { inputTokens, computedTokens }, model: model!.name, fingerprint: model!.fingerprint };
}
