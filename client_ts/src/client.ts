import { create } from "@bufbuild/protobuf";
import { type CallOptions, type ClientOptions, Connection } from "./connection.js";
import * as pb from "./gen/juece/v1/decision_pb.js";
import {
  type Choice,
  type Questions,
  type Schema,
  type Types,
  writeIntents,
  writeQuestion,
  writeQuestions,
  writeTypes,
} from "./questions.js";
import * as results from "./results.js";
import { type Inputs, type Own, Stream, type StreamItem } from "./stream.js";
import { type Json, text, value } from "./values.js";

const { method } = pb.DecisionService;

export interface ExtractOptions extends CallOptions {
  /** Leave out spans that score lower. */
  threshold?: number;
}

export interface DecideOptions extends ExtractOptions {
  /** Also extract these. */
  types?: Types;
  /** Average each choice over this many orders of its options. */
  orders?: number;
}

export interface TournamentOptions extends CallOptions {
  groupSize?: number;
  /** How many advance from each group. */
  keep?: number;
  seed?: number;
  /** A served embedding model, which picks the finalists in one round. */
  shortlist?: string;
  /** How many the shortlist picks. */
  finalists?: number;
  /** The key of an option that means "none of these", which joins the finalists. */
  otherwise?: string;
}

/** A client of one Juece server. It connects at the first call. */
export class Client {
  readonly #connection: Connection;

  /** `target` is HOST:PORT. */
  constructor(target = "localhost:50051", options: ClientOptions = {}) {
    this.#connection = new Connection(target, options);
  }

  /** Answers several questions about one state. `types` are extracted from `text`, which defaults to the state. */
  async decide<Q extends Questions>(
    state: Json,
    questions: Q,
    options: DecideOptions & { text?: string } = {},
  ): Promise<results.DecideResult<Q>> {
    const request = { ...decideRequest(state, options), ...decideShared(questions, options) };
    if (options.text !== undefined) request.text = text(options.text, "text");
    return this.#connection.call(method.decide, request, options, (reply) =>
      results.readDecide<Q>(reply, request),
    );
  }

  /** Plays a choice in groups, of which the best advance, until one final question is left. */
  async tournament<K extends string>(
    state: Json,
    question: Choice<K>,
    options: TournamentOptions = {},
  ): Promise<results.TournamentResult<K>> {
    const request = { ...tournamentRequest(state, options), question: writeQuestion("question", question) };
    return this.#connection.call(method.tournament, request, options, results.readTournament<K>);
  }

  /** Finds spans of the given types. The model follows their descriptions much more than their names. */
  async extract(source: string, types: Types, options: ExtractOptions = {}): Promise<results.ExtractResult> {
    const request = { ...extractRequest(source, options), types: writeTypes(types) };
    return this.#connection.call(method.extract, request, options, (reply) =>
      results.readExtract(reply, request),
    );
  }

  /** Picks the query's intent, then finds that intent's slots. */
  async fillSlots(
    query: string,
    schema: Schema,
    options: ExtractOptions = {},
  ): Promise<results.FillSlotsResult> {
    const request = create(pb.FillSlotsRequestSchema, {
      query: text(query, "query"),
      instructions: value(schema.instructions, "instructions"),
      intents: writeIntents(schema),
      threshold: options.threshold,
    });
    return this.#connection.call(method.fillSlots, request, options, (reply) =>
      results.readFillSlots(reply, request),
    );
  }

  /** Describes the model, the engine and the limits, and lists the models that the caller may use. */
  info(options: CallOptions = {}): Promise<pb.InfoResponse> {
    return this.#connection.call(method.info, {}, options, (reply) => reply);
  }

  /** `decide` for each state or Item, in input order. `questions` are for those that have none, and type the results. */
  async *decideStream<Q extends Questions = Questions>(
    states: Inputs<Json>,
    questions?: Q,
    options: DecideOptions = {},
  ): AsyncGenerator<StreamItem<results.DecideResult<Q>>, void> {
    const rpc = {
      method: method.decideStream,
      shared: decideShared(questions, options),
      write: (state: Json, own: Own) => ({
        ...decideRequest(state, options),
        ...decideShared(own.questions, own),
      }),
      read: results.readDecide<Q>,
    };
    yield* new Stream(this.#connection, rpc, options).run(states);
  }

  /** `tournament` for each state or Item, in input order. */
  async *tournamentStream<K extends string>(
    states: Inputs<Json>,
    question: Choice<K>,
    options: TournamentOptions = {},
  ): AsyncGenerator<StreamItem<results.TournamentResult<K>>, void> {
    const rpc = {
      method: method.tournamentStream,
      shared: { question: writeQuestion("question", question) },
      write: (state: Json, own: Own) => ({
        ...tournamentRequest(state, options),
        question: own.question && writeQuestion("question", own.question),
      }),
      read: results.readTournament<K>,
    };
    yield* new Stream(this.#connection, rpc, options).run(states);
  }

  /** `extract` for each text or Item, in input order. */
  async *extractStream(
    texts: Inputs<string>,
    types: Types = [],
    options: ExtractOptions = {},
  ): AsyncGenerator<StreamItem<results.ExtractResult>, void> {
    const rpc = {
      method: method.extractStream,
      shared: { types: writeTypes(types) },
      write: (source: string, own: Own) => ({
        ...extractRequest(source, options),
        types: writeTypes(own.types ?? []),
      }),
      read: results.readExtract,
    };
    yield* new Stream(this.#connection, rpc, options).run(texts);
  }

  /** Fails the calls that are under way, and all later ones. */
  close(): void {
    this.#connection.close();
  }
}

function decideShared(questions: Questions = {}, { types = [] }: { types?: Types }) {
  return { questions: writeQuestions(questions), types: writeTypes(types) };
}

function decideRequest(state: Json, { threshold, orders }: DecideOptions): pb.DecideRequest {
  return create(pb.DecideRequestSchema, { state: value(state, "state"), threshold, orders });
}

function tournamentRequest(state: Json, options: TournamentOptions): pb.TournamentRequest {
  const { groupSize, keep, seed, finalists } = options;
  return create(pb.TournamentRequestSchema, {
    state: value(state, "state"),
    groupSize,
    keep,
    seed,
    shortlist: text(options.shortlist ?? "", "shortlist"),
    finalists,
    otherwise: text(options.otherwise ?? "", "otherwise"),
  });
}

function extractRequest(source: string, { threshold }: ExtractOptions): pb.ExtractRequest {
  return create(pb.ExtractRequestSchema, { text: text(source, "text"), threshold });
}
