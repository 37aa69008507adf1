// A caller's metadata, checked as in the Python SDK. No message shows a value, which may be a secret.

import { invalid } from "./errors.js";
import { text } from "./values.js";

/** Values are printable ASCII, or bytes if the key ends in -bin. */
export type Metadata = Readonly<Record<string, string | Uint8Array>>;

export const REQUEST_ID = "x-request-id";

const MAX_BYTES = 3072; // the client's, a call's and a key must fit the 8 KiB that gRPC takes
const ENTRY_BYTES = 32; // what HTTP/2 adds for each
const RESERVED =
  /^(grpc-.*|content-(type|length)|te|host|user-agent|(proxy-)?connection|keep-alive|transfer-encoding|upgrade)$/;

/** With the keys in lower case. */
export function checkMetadata(given: Metadata = {}, requestId?: string): Map<string, string | Buffer> {
  if (typeof given !== "object" || given === null || Symbol.iterator in given) {
    throw invalid("metadata must be a plain object");
  }
  const [pairs, checked] = [Object.entries(given), new Map<string, string | Buffer>()];
  if (requestId !== undefined) pairs.push([REQUEST_ID, text(requestId, "requestId")]);
  let size = 0;
  for (const [name, value] of pairs) {
    const [key, where] = [name.toLowerCase(), `metadata: ${JSON.stringify(name)}`];
    if (!/^[\w.-]+$/.test(name)) throw invalid(`${where}: a key has only ASCII letters, digits, -, _ and .`);
    if (key === "authorization") throw invalid(`${where} is reserved; give apiKey`);
    if (RESERVED.test(key)) throw invalid(`${where} is reserved`);
    if (checked.has(key)) throw invalid(`${where} is given twice`);
    checked.set(key, checkValue(key, value, where));
    size += key.length + value.length + ENTRY_BYTES;
  }
  if (size > MAX_BYTES) throw invalid(`metadata has ${size} bytes; the limit is ${MAX_BYTES}`);
  return checked;
}

function checkValue(key: string, value: unknown, where: string): string | Buffer {
  if (key.endsWith("-bin")) {
    if (value instanceof Uint8Array) return Buffer.from(value);
    throw invalid(`${where} must be bytes`);
  }
  const given = text(value, where);
  if (key === REQUEST_ID && !/^[\w.:-]{1,64}$/.test(given)) {
    throw invalid("a request id is 1 to 64 ASCII letters, digits, -, _, . or :"); // the server would choose another
  }
  if (/[^ -~]/.test(given))
    throw invalid(`${where} must be printable ASCII; a key that ends in -bin takes bytes`);
  return given;
}
