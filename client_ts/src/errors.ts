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
