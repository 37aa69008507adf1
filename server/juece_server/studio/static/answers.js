// A reply, drawn: probability bars, a tournament's rounds, and spans.

import { count, figure, h, percent, t } from "./dom.js";
import { optionsOf } from "./drafts.js";
import { table } from "./widgets.js";

const SHOWN = 8; // of a long choice, the likeliest
const HUES = [255, 155, 65, 330, 200, 25, 115, 295];

/** Any kind of reply as answers and spans. An answer's `options` are `{key, about, p}`, in the order asked. */
export function outcomeOf(draft, reply) {
  const answers = draft.questions.map((question) => {
    const answer = reply.answers ? reply.answers[question.name] : reply.answer;
    const probabilities = reply.ranking ?? answer.probabilities;
    const options = optionsOf(question).map(([key, about]) => ({ key, about, p: probabilities[key] }));
    const best = options.reduce((one, other) => (other.p > one.p ? other : one));
    // A final's confidence is among the finalists only, so it would not fit these probabilities.
    return {
      ...question,
      options,
      best,
      score: answer.score,
      windows: answer.windows,
      confidence: reply.ranking ? undefined : answer.confidence,
    };
  });
  if (draft.kind === "slots") {
    const best = { key: reply.intent, p: reply.intent_probability };
    answers.push({ name: "intent", type: "choice", options: [best], best });
  }
  const spans =
    reply.entities ?? reply.spans?.map((span) => ({ ...span, label: span.key, text: span.value }));
  const extracts = draft.kind !== "decide" || reply.task !== "decision";
  return {
    text: typeof reply.text === "string" ? reply.text : draft.state, // as JSON, it was typed with escapes
    labels: draft.types.map(([name]) => name),
    answers,
    spans: extracts ? spans : undefined,
    reply,
  };
}

export function cost({ latency_ms, usage }) {
  const [time, read, computed] = [
    figure(latency_ms),
    count(usage.input_tokens),
    count(usage.computed_tokens),
  ];
  return t(
    `${time} ms · ${read} tokens, ${computed} computed`,
    `${time} 毫秒 · ${read} 个 token，实际计算 ${computed} 个`,
  );
}

export function verdict({ type, best }) {
  if (type === "noul") return best.key === "true" ? t("Yes", "是") : t("No", "否");
  return type === "score" ? best.about : best.key;
}

export const drawAnswers = ({ answers, reply }) => [
  answers.map(drawAnswer),
  reply.rounds && drawRounds(reply),
];

function drawAnswer(answer) {
  const { name, instructions, options, best, score, confidence, windows } = answer;
  const long = options.length > SHOWN + 2;
  const ranked = long ? options.toSorted((one, other) => other.p - one.p) : options;
  const bars = (some) =>
    h(
      ".bars",
      some.map((option) => bar(option, option === best)),
    );
  const others = ranked.length - SHOWN;
  return h(
    "article.answer",
    h(
      "header",
      h("h3", h("code", name), h("span", instructions)),
      score !== undefined && h("span.hint", t("expected level ", "期望等级 "), h("b", score.toFixed(2))),
      confidence !== undefined && h("span.hint", t("confidence ", "置信度 "), h("b", confidence.toFixed(2))),
      windows !== undefined && h("span.hint", t(`read in ${windows} windows`, `分 ${windows} 个窗口读取`)),
    ),
    bars(long ? ranked.slice(0, SHOWN) : ranked),
    long &&
      h("details.more", h("summary", t(`${others} more`, `其余 ${others} 个`)), bars(ranked.slice(SHOWN))),
  );
}

function bar({ key, about, p }, chosen) {
  const label = h("span.label", { title: about || key }, h("span.key", key), about && h("span.about", about));
  return h(
    chosen ? ".bar.chosen" : ".bar",
    { "--p": p },
    label,
    h("span.track", h("i")),
    h("span.value", percent(p)),
  );
}

function drawRounds({ rounds, answer, decisions }) {
  const group = ({ probabilities, advanced }) => {
    const ranked = Object.entries(probabilities).sort(([, one], [, other]) => other - one);
    return h(
      ".bars.group",
      ranked.map(([key, p]) => bar({ key, p }, advanced.includes(key))),
    );
  };
  const round = (title, groups) => h("section.round", h("h4", title), h(".groups", groups.map(group)));
  return h(
    "article.answer",
    h(
      "header",
      h("h3", t("Rounds", "比赛过程")),
      h("span.hint", t("questions asked ", "提问次数 "), h("b", decisions)),
    ),
    rounds.map(({ groups }, place) => round(t(`Round ${place + 1}`, `第 ${place + 1} 轮`), groups)),
    round(t("Final", "决赛"), [{ probabilities: answer.probabilities, advanced: [answer.choice] }]),
  );
}

/** The text with its spans marked. Offsets count code points, which JavaScript's own indices do not. */
export function highlighted({ text, labels, spans = [] }, least = 0) {
  const [characters, parts] = [[...text], []];
  const known = [...new Set([...labels, ...spans.map(({ label }) => label)])];
  let done = 0;
  for (const { label, start, end, score } of spans.toSorted((one, other) => one.start - other.start)) {
    if (score < least) continue;
    const marks = {
      "--hue": HUES[known.indexOf(label) % HUES.length],
      "data-label": label,
      title: percent(score),
    };
    parts.push(
      characters.slice(done, start).join(""),
      h("mark", marks, characters.slice(start, end).join("")),
    );
    done = end;
  }
  return h("p.text", parts, characters.slice(done).join(""));
}

export function spanTable(spans) {
  if (!spans.length) return h("p.hint", t("No span was found.", "没有找到片段。"));
  return table(
    [t("Span", "片段"), t("Type", "类型"), t("Offsets", "位置"), t("Score", "得分")],
    spans.map(({ text, label, start, end, score }) => [text, label, `${start}–${end}`, percent(score)]),
  );
}
