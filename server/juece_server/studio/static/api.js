// Calls to the server, and the key that they carry.

import { reworded } from "./complaints.js";
import { fill, h, t } from "./dom.js";
import { field, problem } from "./widgets.js";

const KEY = "juece.key";
let asking = null;

/** An error that the page itself words, in both languages. `at` holds the object and the key that it is about. */
export const failure = (en, zh, at) => Object.assign(new Error(en), { wording: { en, zh }, at });
const refusal = (message) => Object.assign(new Error(message), { wording: reworded(message) });

/** An object that keeps its order and any repeated key. JavaScript's own would move "2" before "b". */
export class Pairs {
  constructor(pairs) {
    this.pairs = pairs;
  }
}

/** JSON that is sent as it was typed, since the model reads 1.0 and 1 differently. */
export class Typed {
  constructor(source) {
    this.source = source;
  }
}

/** With a line break for `indent`, each entry gets a line. */
export function encode(value, indent = "") {
  if (value instanceof Typed) return value.source;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = indent && `${indent}  `;
  if (Array.isArray(value)) return `[${value.map((one) => inner + encode(one, inner))}${indent}]`;
  const pairs = (value instanceof Pairs ? value.pairs : Object.entries(value)).filter(
    ([, one]) => one !== undefined,
  );
  return `{${pairs.map(([key, one]) => `${inner}${JSON.stringify(key)}: ${encode(one, inner)}`)}${indent}}`;
}

/** A file as the server takes it. */
export function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () =>
      reject(
        failure(
          `${file.name} has changed or moved. Choose it again.`,
          `${file.name} 已被修改或移动，请重新选择。`,
        ),
      );
    reader.readAsDataURL(file);
  });
}

export const call = async (route, body, signal) => (await send(route, body, signal)).json();

/** Pass each progress line of a long run to `show`, and return the result. */
export async function follow(route, body, signal, show) {
  const reader = (await send(route, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read().catch(unreachable)).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const { progress, result, error } of lines.map((line) => JSON.parse(line))) {
      if (error) throw refusal(error);
      if (result) return result;
      show(progress);
    }
  }
  unreachable();
}

function unreachable() {
  throw failure(
    "The connection to the server failed. Is it still running?",
    "连接不上服务器，请确认它仍在运行。",
  );
}

async function send(route, body, signal) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
    const options = { headers, signal, ...(body && { method: "POST", body: encode(body) }) };
    const response = await fetch(`.${route}`, options).catch(unreachable);
    if (response.ok) return response;
    const { detail } = await response.json().catch(() => ({})); // a proxy's error need not be JSON
    if (response.status !== 401) throw detail ? refusal(detail) : new Error(`HTTP ${response.status}`);
    await (asking ??= askForKey(Boolean(key)).finally(() => (asking = null)));
  }
}

function askForKey(refused) {
  sessionStorage.removeItem(KEY);
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const dialog = h("dialog", { "aria-labelledby": "key-title" });
  return new Promise((resolve, reject) => {
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, input.value.trim());
      dialog.remove();
      resolve();
    };
    dialog.addEventListener("close", () => {
      dialog.remove();
      reject(failure("This server needs an API key.", "这台服务器需要 API 密钥。"));
    });
    const form = h(
      "form.stack",
      { onsubmit },
      h("h2", { id: "key-title" }, t("This server needs a key", "这台服务器需要密钥")),
      h(
        "p.hint",
        t(
          "It stays in this tab, and goes only to this server.",
          "密钥只保存在当前标签页，也只发给这台服务器。",
        ),
      ),
      refused && problem(failure("The server refused that key.", "服务器拒绝了这个密钥。")),
      field(t("API key", "API 密钥"), input),
      h("button.primary", t("Continue", "继续")),
    );
    document.body.append(fill(dialog, form));
    dialog.showModal();
  });
}
