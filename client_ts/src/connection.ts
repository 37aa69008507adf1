// The channel, credentials, errors and the retry policy.

import { setTimeout as sleep } from "node:timers/promises";
import {
  type DescMessage,
  type DescMethod,
  type MessageInitShape,
  type MessageShape,
  create,
  fromBinary,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { status as Code } from "@grpc/grpc-js";
import { CutError, JueceError, checkEcho, invalid, lacksModel, messageOf, tooLarge } from "./errors.js";
import { type Metadata, REQUEST_ID, checkMetadata } from "./metadata.js";
import { withId } from "./results.js";
import { text } from "./values.js";

const DEFAULT_TIMEOUT_MS = 120_000;
const FIRST_CONTACT_MS = 3000; // with no timeout given, a server that has never answered is probably not there
const MAX_MESSAGE_BYTES = 4 << 20;
const LOCAL = /^(unix:|(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$)/;
// The channel does not say how many replicas a name has, so it is asked this often and this long for a model.
const [SEARCH_TRIES, SEARCH_MS] = [16, 1000];

/** The contents of PEM files. `ca` defaults to the public roots; `cert` and `key` are for mutual TLS. */
export interface Tls {
  ca?: Buffer;
  cert?: Buffer;
  key?: Buffer;
}

export interface ClientOptions {
  /** The served model for calls that name none. */
  model?: string;
  /** Goes with every call. */
  metadata?: Metadata;
  /** Defaults to $JUECE_API_KEY. Without `tls` it is sent only to this machine, unless `insecure` is set. */
  apiKey?: string;
  tls?: Tls | boolean;
  insecure?: boolean;
  /** How long a call may take over all its tries, 120,000 by default. */
  timeoutMs?: number;
  /** False turns off retries, and the resuming of streams. Other replicas are still asked for a model. */
  retry?: boolean;
}

export interface CallOptions {
  /** The name of a served model, in place of the client's. */
  model?: string;
  /** Names the call in the server's log. */
  requestId?: string;
  /** Beside the client's. */
  metadata?: Metadata;
  /** Replaces the client's. For a stream it bounds each wait for a lost server. */
  timeoutMs?: number;
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

export class Connection {
  /** Whether a server has ever answered. */
  reached = false;
  readonly #channel: grpc.Client;
  readonly #metadata: Map<string, string | Buffer>;
  readonly #cancels = new Set<() => void>();
  #closed = false;

  constructor(
    readonly target: string,
    readonly options: ClientOptions,
  ) {
    if (/^https?:\/\//.test(target)) throw invalid("target must be the gRPC address, HOST:PORT, not a URL");
    const key = (options.apiKey ?? process.env.JUECE_API_KEY ?? "").trim();
    if (/[^ -~]/.test(key)) throw invalid("apiKey must be printable ASCII");
    const local = LOCAL.test(target);
    if (key && !(options.tls || local || options.insecure)) {
      const message = `the API key would travel to ${target} in clear: use TLS, or the insecure option`;
      throw new JueceError(Code.FAILED_PRECONDITION, message);
    }
    this.#metadata = checkMetadata(options.metadata);
    if (key) this.#metadata.set("authorization", `Bearer ${key}`);
    const tls = options.tls === true ? {} : options.tls;
    const credentials = tls
      ? grpc.credentials.createSsl(tls.ca, tls.key, tls.cert)
      : grpc.credentials.createInsecure();
    this.#channel = new grpc.Client(target, credentials, {
      "grpc.enable_http_proxy": Number(!local), // gRPC would send even localhost through a proxy
      "grpc.enable_retries": 0, // its own stop after five tries; ours go on until the deadline
      "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
      "grpc.service_config_disable_resolution": 1,
      "grpc.max_receive_message_length": -1,
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.keepalive_time_ms": 20_000, // finds a server that vanished during a call
    });
  }

  async call<I extends DescMessage, O extends DescMessage, R extends object>(
    method: DescMethod & { input: I; output: O },
    request: MessageInitShape<I>,
    options: CallOptions,
    read: (reply: MessageShape<O>) => R,
  ): Promise<R> {
    const [model, metadata] = [this.model(options), this.metadata(options)];
    const [bytes, tries] = [encode<I>(method.input, { ...request, model }), new Tries(this, options)];
    for (;;) {
      this.check(options.signal);
      try {
        let requestId: string | undefined;
        const reply = await new Promise<Buffer>((resolve, reject) => {
          const call = this.#channel.makeUnaryRequest(
            path(method),
            same,
            same,
            bytes,
            metadata,
            { deadline: Date.now() + tries.leftMs },
            (error, reply) => (error ? reject(error) : resolve(reply!)),
          );
          call.once("status", (status) => (requestId = idIn(status.metadata)));
          this.#watch(call, options.signal);
        });
        this.reached = true;
        const message = fromBinary<O>(method.output, reply);
        checkEcho(message, request, model);
        return withId(read(message), requestId);
      } catch (failure) {
        const error = this.translate(failure, options.signal);
        if (!isPassing(error) && !lacksModel(error)) throw error;
        await tries.pause(error);
      }
    }
  }

  model(options: CallOptions): string {
    return text(options.model ?? "", "model") || text(this.options.model ?? "", "model");
  }

  metadata(options: CallOptions): grpc.Metadata {
    const all = new grpc.Metadata();
    for (const pair of [...this.#metadata, ...checkMetadata(options.metadata, options.requestId)])
      all.set(...pair);
    return all;
  }

  open(
    method: DescMethod,
    metadata: grpc.Metadata,
    signal?: AbortSignal,
  ): grpc.ClientDuplexStream<Buffer, Buffer> {
    this.check(signal);
    const call = this.#channel.makeBidiStreamRequest(path(method), same, same, metadata);
    this.#watch(call, signal);
    return call.on("error", () => {}); // the reader sees it, unless it has left
  }

  close(): void {
    this.#closed = true;
    for (const cancel of this.#cancels) cancel();
    this.#channel.close();
  }

  /** Throws if the caller has given up. */
  check(signal?: AbortSignal): void {
    signal?.throwIfAborted();
    if (this.#closed) throw new JueceError(Code.FAILED_PRECONDITION, "the client is closed");
  }

  /** gRPC's error as ours. Any other is thrown. */
  translate(failure: unknown, signal?: AbortSignal): JueceError {
    this.check(signal);
    if (failure instanceof JueceError) return failure;
    const { code, details, metadata } = failure as grpc.ServiceError;
    if (!metadata) throw failure;
    const requestId = idIn(metadata);
    if (requestId === undefined) {
      if (code === Code.UNKNOWN && /\b413\b/.test(details)) return tooLarge(this.target);
      if (code === Code.INTERNAL && details.includes("RST_STREAM")) {
        const message = `the call to ${this.target} was cut on its way, as by a proxy: ${details}`;
        return new CutError(Code.UNAVAILABLE, message);
      }
    }
    // A server that is cut off cancels its calls.
    const lost = code === Code.UNAVAILABLE || code === Code.CANCELLED;
    const error = lost ? this.unavailable(details) : new JueceError(code, details);
    error.requestId = requestId;
    this.reached ||= error.requestId !== undefined;
    const pushback = String(metadata.get("grpc-retry-pushback-ms")[0]);
    if (code === Code.RESOURCE_EXHAUSTED && /^\d+$/.test(pushback)) error.retryAfterMs = Number(pushback);
    return error;
  }

  unavailable(cause: string): JueceError {
    return new JueceError(Code.UNAVAILABLE, `no Juece server answers at ${this.target}: ${cause}`);
  }

  #watch(call: grpc.Call, signal?: AbortSignal): void {
    const cancel = () => call.cancel();
    this.#cancels.add(cancel);
    signal?.addEventListener("abort", cancel);
    call.once("status", () => {
      this.#cancels.delete(cancel);
      signal?.removeEventListener("abort", cancel);
    });
  }
}

/** The tries of one call, or those that follow one break in a stream. */
export class Tries {
  #start = performance.now();
  #backoffMs = 100;
  #search?: { tries: number; until: number };
  readonly #givenMs?: number;

  constructor(
    private readonly connection: Connection,
    private readonly options: CallOptions,
  ) {
    this.#givenMs = options.timeoutMs ?? connection.options.timeoutMs;
    if (Number.isNaN(this.leftMs)) throw invalid("timeoutMs must be a number");
  }

  get leftMs(): number {
    const left = this.#start + (this.#givenMs ?? DEFAULT_TIMEOUT_MS) - performance.now();
    return Math.min(Math.ceil(left), 2 ** 31 - 1); // a longer timer fires at once
  }

  extend(ms: number): void {
    this.#start += ms;
  }

  /** Waits until the next try, or throws the error if there will be none. */
  async pause(error: JueceError): Promise<void> {
    const { connection, options } = this;
    if (lacksModel(error)) return this.#searchOn(error);
    const wait =
      error.retryAfterMs === undefined
        ? this.#backoffMs * Math.random()
        : error.retryAfterMs * (1 + Math.random() / 2);
    this.#backoffMs = Math.min(2 * this.#backoffMs, 2000);
    const patient = connection.reached || this.#givenMs !== undefined;
    const left = patient ? this.leftMs : this.#start + FIRST_CONTACT_MS - performance.now();
    if (connection.options.retry === false || wait >= left) throw error;
    await sleep(wait, undefined, { signal: options.signal }).catch(() => connection.check(options.signal));
  }

  /** The channel gives the next try to the next replica. */
  async #searchOn(error: JueceError): Promise<void> {
    const search = (this.#search ??= {
      tries: 0,
      until: performance.now() + Math.min(SEARCH_MS, this.leftMs / 2),
    });
    const single = LOCAL.test(this.connection.target);
    if (single || ++search.tries === SEARCH_TRIES || performance.now() > search.until) throw error;
    await sleep(4 * search.tries * Math.random()); // a replica may still be connecting
  }
}

export function idIn(metadata: grpc.Metadata): string | undefined {
  return metadata.get(REQUEST_ID)[0]?.toString();
}

export function isPassing(error: JueceError): boolean {
  return error.code === Code.UNAVAILABLE || error.retryAfterMs !== undefined;
}

/** `beside` counts the bytes that will travel in the same message. */
export function encode<D extends DescMessage>(schema: D, message: MessageInitShape<D>, beside = 0): Buffer {
  let bytes: Uint8Array;
  try {
    bytes = toBinary(schema, create(schema, message));
  } catch (error) {
    throw invalid(messageOf(error));
  }
  if (bytes.length + beside > MAX_MESSAGE_BYTES) {
    throw invalid(`the request has ${bytes.length + beside} bytes; the limit is ${MAX_MESSAGE_BYTES}`);
  }
  return Buffer.from(bytes);
}

function path(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

function same(bytes: Buffer): Buffer {
  return bytes;
}
