import { status as Code } from "@grpc/grpc-js";

/** A call, or one item of a stream, failed. */
export class JueceError extends Error {
  override name = "JueceError";
  /** Finds the call in the server's log. */
  requestId?: string;
  /** Set if the server was busy: how long it asked us to wait. */
  retryAfterMs?: number;

  constructor(
    readonly code: Code,
    message: string,
  ) {
    super(message);
  }

  /** `JSON.stringify` would leave out the message. */
  toJSON(): object {
    return { ...this, message: this.message };
  }
}

/** Something between the client and the server reset the call, or refused it for its size. */
export class CutError extends JueceError {}

/** The server ignored the name of the model, or of the shortlist. */
export class OldServerError extends JueceError {}

type Echo = { model?: { name: string; requested: string }; shortlist?: string };

export function checkEcho(reply: object, request: object, model: string): void {
  const { model: answered, shortlist } = reply as Echo;
  if ((request as Echo).shortlist && (request as Echo).shortlist !== shortlist) {
    const message = "the server is too old to know shortlists. Upgrade it, or name no shortlist";
    throw new OldServerError(Code.FAILED_PRECONDITION, message);
  }
  if (!model || answered?.requested === model) return;
  const swap = `${JSON.stringify(answered?.name)} answered a call for ${JSON.stringify(model)}`;
  const message = `the server is too old to know models by name: ${swap}. Upgrade it, or name no model`;
  throw new OldServerError(Code.FAILED_PRECONDITION, message);
}

/** During a rollout, another replica may have it. */
export function lacksModel(error: JueceError): boolean {
  return error.code === Code.NOT_FOUND || error instanceof OldServerError;
}

export function tooLarge(target: string): JueceError {
  const advice = "in nginx, set client_max_body_size 0";
  return new CutError(
    Code.RESOURCE_EXHAUSTED,
    `${target}: a proxy seems to refuse a request this large; ${advice}`,
  );
}

export function invalid(message: string): JueceError {
  return new JueceError(Code.INVALID_ARGUMENT, message);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
