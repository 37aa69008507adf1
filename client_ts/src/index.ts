export { status as Code } from "@grpc/grpc-js";
export * from "./client.js";
export type { CallOptions, ClientOptions, Tls } from "./connection.js";
export { JueceError } from "./errors.js";
export { choice, noul, score, tags } from "./questions.js";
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
export { type Inputs, Item, type StreamItem } from "./stream.js";
export { type Json, JsonText, type Ordered } from "./values.js";
