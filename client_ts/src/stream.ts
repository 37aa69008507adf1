// A stream that keeps its unanswered items, and sends them again on a new connection.

import { type DescMethod, type Message, fromBinary } from "@bufbuild/protobuf";
import { type ClientDuplexStream, type Metadata, status as Code } from "@grpc/grpc-js";
import { type CallOptions, type Connection, Tries, encode, idIn, isPassing } from "./connection.js";
import { CutError, JueceError, checkEcho, invalid, lacksModel, tooLarge } from "./errors.js";
import type * as pb from "./gen/juece/v1/decision_pb.js";
import { type Choice, type Questions, type Types, checkFields } from "./questions.js";
import { withId } from "./results.js";

const [MAX_ITEMS, MAX_BYTES] = [2048, 8 << 20]; // read ahead of the results
const [BATCH_ITEMS, BATCH_BYTES] = [256, 1 << 20];
// By default nginx cuts a call at 1 MiB. A stream that was cut so goes on in calls of at most this size.
const PROXY_BYTES = 1_000_000;

/** What an item may have in place of the stream's. */
export interface Own {
  questions?: Questions;
  /** For `tournamentStream`. */
  question?: Choice;
  types?: Types;
}

/** An input that has its own id, and perhaps its own questions or types. */
export class Item<S> {
  constructor(
    readonly id: string,
    readonly state: S,
    readonly own: Own = {},
  ) {}
}

export type Inputs<S> = Iterable<S | Item<S>> | AsyncIterable<S | Item<S>>;

/** One input's result or error. `id` is the Item's, or else the input's position from "0". */
export type StreamItem<R> =
  { id: string; result: R; error?: undefined } | { id: string; result?: undefined; error: JueceError };

/** One of the three streaming methods, with what its items share. */
export interface Rpc<S, Request, Reply, R> {
  method: DescMethod;
  shared: Record<string, unknown>;
  write(state: S, own: Own): Request;
  read(reply: Reply, request: Request): R;
}

interface Entry<Request> {
  id: string;
  position: string; // the id on the wire
  request: Request | JueceError;
  bytes: Buffer;
}

interface Replies<Reply> extends Message {
  items: { id: string; outcome: { case: "result"; value: Reply } | { case: "error"; value: pb.Error } }[];
}

export class Stream<S, Request extends object, Reply extends object, R extends object> {
  readonly #model: string;
  readonly #metadata: Metadata;
  readonly #shared: Buffer;
  readonly #window: Entry<Request>[] = []; // unanswered, oldest first
  #bytes = 0; // in the window
  #sent = 0; // of the window's entries, on this connection
  #carried = { items: 0, bytes: 0 }; // by the present call
  #callBytes = Infinity;
  #answered = 0;
  #ended = false; // no more inputs will come
  #failure?: { thrown: unknown }; // by the caller's iterator
  #call?: ClientDuplexStream<Buffer, Buffer>;
  #requestId?: string; // of that call
  #flushing?: NodeJS.Immediate;
  #wakeFeeder = () => {};

  constructor(
    private readonly connection: Connection,
    private readonly rpc: Rpc<S, Request, Reply, R>,
    private readonly options: CallOptions,
  ) {
    [this.#model, this.#metadata] = [connection.model(options), connection.metadata(options)];
    this.#shared = encode(rpc.method.input, { ...rpc.shared, model: this.#model });
  }

  async *run(inputs: Inputs<S>): AsyncGenerator<StreamItem<R>, void> {
    if (
      typeof inputs !== "object" ||
      !inputs ||
      !(Symbol.iterator in inputs || Symbol.asyncIterator in inputs)
    ) {
      throw invalid("a stream's input must be an array or an iterator of inputs");
    }
    let tries = new Tries(this.connection, this.options);
    void this.#feed(inputs);
    try {
      let before: JueceError | undefined;
      while (!this.#done) {
        const answered = this.#answered;
        const { error, accepted } = yield* this.#attempt(tries, before);
        if (this.#done) break;
        if (error instanceof CutError && this.#carried.bytes > PROXY_BYTES) {
          if (this.#carried.items === 1) throw tooLarge(this.connection.target);
          this.#callBytes = PROXY_BYTES;
          continue;
        }
        // gRPC reports some broken connections as INTERNAL.
        if (error && !isPassing(error) && !lacksModel(error) && error.code !== Code.INTERNAL) throw error;
        // A server that accepts streams and never answers them uses up the time as one that is down does.
        if (accepted && (this.#answered > answered || !this.#window.length)) {
          tries = new Tries(this.connection, this.options);
        }
        if (error) await tries.pause(error);
        before = error;
      }
      if (this.#failure) throw this.#failure.thrown;
    } finally {
      this.#ended = true;
      this.#wakeFeeder();
    }
  }

  get #done(): boolean {
    return this.#ended && !this.#window.length;
  }

  /** Yields what one connection answers, and returns why it ended, unless that was the plan. */
  async *#attempt(
    tries: Tries,
    before?: JueceError,
  ): AsyncGenerator<StreamItem<R>, { error?: JueceError; accepted: boolean }> {
    const { connection, options, rpc } = this;
    const call = connection.open(rpc.method, this.#metadata, options.signal);
    const timer = setTimeout(
      // The last try may have had only a moment, so the one before it says more.
      () => call.destroy(before ?? connection.unavailable("the stream was not accepted in time")),
      tries.leftMs,
    );
    let acceptedAt = 0;
    call.once("metadata", (metadata) => {
      this.#requestId = idIn(metadata);
      clearTimeout(timer);
      connection.reached = true;
      acceptedAt = performance.now();
    });
    [this.#call, this.#sent, this.#carried] = [call, 0, { items: 0, bytes: 0 }];
    this.#flush();
    let error: JueceError | undefined;
    try {
      for await (const bytes of call) {
        for (const item of (fromBinary(rpc.method.output, bytes) as Replies<Reply>).items) {
          connection.check(options.signal);
          yield this.#match(item);
        }
      }
      if (!call.writableEnded || this.#sent) error = connection.unavailable("the stream ended early");
    } catch (failure) {
      error = connection.translate(failure, options.signal);
    } finally {
      clearTimeout(timer);
      this.#call = undefined;
      call.cancel();
    }
    if (acceptedAt) tries.extend(performance.now() - acceptedAt);
    return { error, accepted: acceptedAt > 0 };
  }

  /** Runs beside the reading of results, so that a live source never holds them back. */
  async #feed(inputs: Inputs<S>): Promise<void> {
    let position = 0;
    try {
      for await (const input of inputs) {
        const entry = this.#entry(String(position++), input);
        this.#window.push(entry);
        this.#bytes += entry.bytes.length;
        this.#flushing ??= setImmediate(() => this.#flush()); // inputs that are ready travel together
        while (!this.#ended && (this.#window.length >= MAX_ITEMS || this.#bytes >= MAX_BYTES)) {
          await new Promise<void>((wake) => (this.#wakeFeeder = wake));
        }
        if (this.#ended) return;
      }
    } catch (thrown) {
      this.#failure = { thrown }; // the caller gets it after the results of all earlier inputs
    }
    this.#ended = true;
    this.#flush();
  }

  #entry(position: string, input: S | Item<S>): Entry<Request> {
    const { id, state, own } = input instanceof Item ? input : new Item(position, input);
    const write = (request?: Request) =>
      encode(
        this.rpc.method.input,
        { items: [{ id: position, request }] },
        request ? this.#shared.length : 0,
      );
    try {
      checkFields(own, `item ${JSON.stringify(id)}`, Object.keys(this.rpc.shared));
      const request = this.rpc.write(state, own);
      return { id, position, request, bytes: write(request) };
    } catch (error) {
      if (!(error instanceof JueceError)) throw error;
      // An empty item holds its place, and this error replaces the server's answer.
      return { id, position, request: error, bytes: write() };
    }
  }

  #flush(): void {
    this.#flushing = undefined;
    const call = this.#call;
    if (!call?.writable) return;
    while (this.#sent < this.#window.length) {
      // Protobuf reads messages that are laid end to end as one, so each item is encoded only once.
      const parts = [this.#shared];
      const room = this.#callBytes - this.#carried.bytes;
      let size = this.#shared.length + 5; // with gRPC's prefix
      if (this.#carried.items && size + this.#window[this.#sent]!.bytes.length > room) return void call.end();
      for (const { bytes } of this.#window.slice(this.#sent, this.#sent + BATCH_ITEMS)) {
        if (parts.length > 1 && size + bytes.length > Math.min(room, BATCH_BYTES)) break;
        size += bytes.length;
        parts.push(bytes);
      }
      this.#sent += parts.length - 1;
      this.#carried.items += parts.length - 1;
      this.#carried.bytes += size;
      call.write(Buffer.concat(parts));
    }
    if (this.#ended) call.end();
  }

  #match({ id: position, outcome }: Replies<Reply>["items"][number]): StreamItem<R> {
    const entry = this.#window[0];
    if (entry?.position !== position) throw new JueceError(Code.UNKNOWN, "the server answered out of order");
    const requestId = this.#requestId;
    const failure = ({ code, message }: pb.Error) =>
      Object.assign(new JueceError(code, message), { requestId });
    if (outcome.case === "result") checkEcho(outcome.value, entry.request, this.#model);
    // No fault of this item, and the rest would fare no better.
    else if ([Code.NOT_FOUND, Code.PERMISSION_DENIED].includes(outcome.value.code))
      throw failure(outcome.value);
    const { id, request, bytes } = this.#window.shift()!;
    this.#bytes -= bytes.length;
    this.#sent--;
    this.#answered++;
    this.#wakeFeeder();
    if (request instanceof JueceError) return { id, error: request };
    if (outcome.case === "error") return { id, error: failure(outcome.value) };
    return { id, result: withId(this.rpc.read(outcome.value, request), requestId) };
  }
}
