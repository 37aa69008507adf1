export { status as Code } from "@grpc/grpc-js";
export * from "./client.js";
export type { CallOptions, ClientOptions, Tls } from "./connection.js";
export { JueceError } from "./errors.js";
export { choice, noul, score, tags } from "./questions.js";
export type { Metadata } from "./metadata.js";
export { band, confident, strictest } from "./policies.js";
export type { Outcome, Policy, Reply, Route } from "./policies.js";
export {
  type Certificate,
  type Certified,
  type Settings,
  loadThresholds,
  parseThresholds,
} from "./certified.js";
export type {
  Choice,
  Intent,
  Levels,
  Noul,
  Question,
  Questions,
  Schema,
  Score,
  Slot,
  Tags,
  Types,
} from "./questions.js";
export type {
  AnswerTo,
  ChoiceAnswer,
  DecideResult,
  Entity,
  ExtractResult,
  FillSlotsResult,
  NoulAnswer,
  ScoreAnswer,
  TagsAnswer,
  TournamentResult,
} from "./results.js";
export { type Inputs, Item, type Own, type StreamItem } from "./stream.js";
export { type Json, JsonText, type Ordered } from "./values.js";
