// The server's messages, which are in English and name the API's fields, in the page's words.

import { MESSAGES } from "./messages.js";

// A message names a setting between backticks, as `juece.errors.reword` takes it. A quoted text is a user's.
const FIELD = /(?<!\w)(['"])(?:\\.|[^\\])*?\1|`(?<name>\w+)(?:=(?<value>[^`]+))?`/g;
const LABELS = new Map([
  ["text", { en: "Text columns", zh: "文本列" }],
  ["gold", { en: "Label columns", zh: "标签列" }],
  ["sheet", { en: "Sheet", zh: "工作表" }],
  ["header_row", { en: "Header", zh: "表头行" }],
  ["no_header", { en: "No header", zh: "没有表头" }],
  ["separator", { en: "Separator", zh: "分隔符" }],
  ["encoding", { en: "Encoding", zh: "编码" }],
]);

// What says where a fault is, in front of the message itself.
const PLACES = [
  [/^([^:]*[^: ]\.\w+): (?<rest>.*)$/s, "$1：$rest", { en: "$1: $rest" }],
  [/^(rows?) ([\d, -]+): (?<rest>.*)$/, "第 $2 行：$rest", { en: "$1 $2: $rest" }],
  [
    /^rows ([\d, -]+) and ([\d,]+) more: (?<rest>.*)$/,
    "第 $1 行及另外 $2 行：$rest",
    { en: "rows $1 and $2 more: $rest" },
  ],
  [
    /^((?:schema|intent) ?(?:'.*'|: \w+)?(?:: \w+)?) (?<rest>(?:has|must) .*)$/,
    "意图与槽位：$1 $rest",
    { en: "Intents and slots: $1 $rest", fields: ["schema"] },
  ],
  [/^the task (?<rest>(?:has the|must) .*)$/, "任务$rest"],
];

const BLANKS = {
  "{}": "(.*?)",
  "{name}": `('.*?'|".*?")`,
  "{n}": "([\\d,]+)",
  "{0}": "0",
  "{rest}": "(?<rest>.*)",
};
const patternOf = (english) =>
  new RegExp(`^${english.replace(/\{\w*\}|\W/g, (part) => BLANKS[part] ?? `\\${part}`)}$`, "s");
const KNOWN = [...PLACES, ...MESSAGES.map(([english, ...others]) => [patternOf(english), ...others])];

function word(text) {
  for (const [pattern, zh, { en, fields = [] } = {}] of KNOWN) {
    const found = text.match(pattern);
    if (!found) continue;
    const inner = found.groups && word(found.groups.rest);
    const put = (template, language) =>
      template.replace(/\$(\d)|\$rest/g, (_, group) => (group ? found[group] : inner[language]));
    return {
      en: en ? put(en, "en") : text,
      zh: put(zh, "zh"),
      fields: [...fields, ...(inner?.fields ?? [])],
    };
  }
  return { en: text, zh: `（服务器的英文原文）${text}`, fields: [] };
}

const labelled = (text, language) =>
  text.replace(FIELD, (whole, _quote, name, value) =>
    LABELS.has(name) ? `${value ? `${value} in ` : ""}“${LABELS.get(name)[language]}”` : whole,
  );

/**
 * `{en, zh, fields}`. The form shows it beside the first of those fields that it has.
 * A message about a file has a line for each of its faults.
 */
export function reworded(message) {
  const lines = (/^.*: bad rows: /.test(message) ? message.split("\n  ") : [message]).map(word);
  const all = (language) => lines.map((line) => labelled(line[language], language)).join("\n");
  const named = [...message.matchAll(FIELD)]
    .map(({ groups }) => groups.name)
    .filter((name) => LABELS.has(name));
  return { en: all("en"), zh: all("zh"), fields: [...lines.flatMap(({ fields }) => fields), ...named] };
}
