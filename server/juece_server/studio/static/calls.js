// A draft as a call, or as a task file.

import { Pairs, Typed, encode } from "./api.js";

export const filled = (rows) => rows.filter((row) => row.some(Boolean));
const hasValues = (levels) => levels.some(([value]) => value);

/** A question's options as they are sent. A score keeps every level, and numbers those without values. */
export function optionsOf({ type, options }) {
  if (type !== "score") return filled(options);
  return options.map(([value, about], level) => [String(hasValues(options) ? Number(value) : level), about]);
}

function asked(question, { values }) {
  const given = (text) => (values.includes(text) ? new Typed(text) : text);
  const { type, instructions } = question;
  const options = optionsOf(question).filter(([, about]) => about || type !== "noul");
  const pairs = options.map(([key, about]) => [key, given(about)]);
  const thresholds = options.filter((row) => row[2]).map(([key, , least]) => [key, Number(least)]);
  const listed = type === "score" && !hasValues(question.options);
  return {
    type,
    instructions: given(instructions),
    criteria: listed ? pairs.map(([, about]) => about) : new Pairs(pairs),
    thresholds: thresholds.length ? new Pairs(thresholds) : undefined,
  };
}

/** What a draft asks of every state: the fields of a task file. */
function sharedBy(draft) {
  const { kind, questions, types, threshold, orders } = draft;
  const extracts = filled(types).length > 0 || kind === "extract";
  return {
    ...(kind !== "extract" && {
      questions: new Pairs(questions.map((one) => [one.name, asked(one, draft)])),
    }),
    ...(extracts && { types: new Pairs(filled(types)), threshold: threshold || undefined }),
    ...(orders !== 1 && { orders }),
  };
}

const rulesOf = ({ shortlist, finalists, otherwise, group_size, keep, seed }) =>
  shortlist ? { shortlist, finalists, otherwise: otherwise || undefined } : { group_size, keep, seed };

export const taskOf = (draft) =>
  `${encode({ ...sharedBy(draft), ...(draft.kind === "tournament" && { tournament: rulesOf(draft) }) }, "\n")}\n`;

export function callOf(draft, model) {
  const state = draft.json ? new Typed(draft.state) : draft.state;
  const to = (route, fields) => ({ route, call: { ...fields, model } });
  switch (draft.kind) {
    case "decide":
      return to(filled(draft.types).length ? "/v1/predict" : "/v1/decide", { state, ...sharedBy(draft) });
    case "tournament":
      return to("/v1/tournament", { state, question: asked(draft.questions[0], draft), ...rulesOf(draft) });
    case "extract":
      return to("/v1/extract", { text: state, ...sharedBy(draft) });
    default:
      return to("/v1/slots", { query: state, schema: new Typed(draft.schema), threshold: draft.threshold });
  }
}
