// A reply, drawn: probability bars, a tournament's rounds, and spans.

import { optionsOf } from "./calls.js";
import { count, figure, h, percent, t } from "./dom.js";
import { table } from "./widgets.js";

const SHOWN = 8; // of a long choice, the likeliest
const HUES = [255, 155, 65, 330, 200, 25, 115, 295];

/**
 * Any kind of reply as answers and spans. An answer's `options` are `{key, about, p}`, in the order asked.
 * Its `given` are those that the model answers with, and except for tags that is one, the `best`.
 */
export function outcomeOf(draft, reply) {
  const answers = draft.questions.map((question) => {
    const answer = reply.answers ? reply.answers[question.name] : reply.answer;
    const probabilities = reply.ranking ?? answer.probabilities;
    // The server may spell a level's value in another way.
    const levels = Object.keys(probabilities).sort((one, other) => one - other);
    const options = optionsOf(question).map(([key, about], place) => {
      const p = probabilities[question.type === "score" ? levels[place] : key];
      return { key, about, p, threshold: answer.thresholds?.[key] };
    });
    const best =
      options.find(({ key }) => key === answer.choice) ??
      options.reduce((one, other) => (other.p > one.p ? other : one));
    return {
      ...question,
      options,
      best,
      score: answer.score,
      windows: answer.windows,
      given: answer.tags ? options.filter(({ key }) => answer.tags.includes(key)) : [best],
      // A final's confidence is among the finalists only, so it would not fit these probabilities.
      ...(reply.ranking ? { final: answer.probabilities } : { confidence: answer.confidence }),
    };
  });
  if (draft.kind === "slots") {
    const best = { key: reply.intent, p: reply.intent_probability };
    answers.push({ name: "intent", type: "choice", options: [best], best, given: [best] });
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

export function verdict(type, { key, about }) {
  if (type === "noul") return key === "true" ? t("Yes", "是") : t("No", "否");
  return (type === "score" && about) || key;
}

export const drawAnswers = ({ answers, reply }) => [
  ...answers.map(drawAnswer),
  reply.rounds && drawRounds(reply),
];

/** One model's answers, or two models' side by side. */
export function drawOutcomes(outcomes) {
  const [ours, theirs] = outcomes.map((outcome) =>
    [
      ...drawAnswers(outcome),
      outcome.spans && h("article.answer", highlighted(outcome), spanTable(outcome.spans)),
    ].filter(Boolean),
  );
  const title = (words, { reply }) =>
    h(".row", h("h2", words), h("span.hint", { role: "status" }, cost(reply)));
  if (!theirs) return h("section.card.result", title(t("Answers", "结果"), outcomes[0]), ours);
  const [one, other] = outcomes.map(({ answers, spans }) => [
    ...answers.map(({ name, given }) => [name, String(given.map(({ key }) => key))]),
    [t("the spans", "片段"), String(spans?.map(({ label, start, end }) => [label, start, end]))],
  ]);
  const differing = one
    .filter(([, found], place) => found !== other[place][1])
    .map(([name]) => h("code", name));
  const pair = (...cells) =>
    h(
      ".versus",
      cells.map((cell, side) => h("", { "data-model": outcomes[side].reply.model }, cell)),
    );
  return h(
    "section.card.result",
    h(
      ".tags.agreement",
      differing.length
        ? [t("The models differ on", "两个模型的分歧："), differing]
        : t("The models agree.", "两个模型的答案一致。"),
    ),
    pair(...outcomes.map((outcome) => title(outcome.reply.model, outcome))),
    ours.map((block, place) => pair(block, theirs[place])),
  );
}

function drawAnswer(answer) {
  const { name, type, instructions, options, given, score, confidence, windows, final } = answer;
  const listed = given.map(({ key }) => key).join(", ") || t("none", "无");
  return h(
    "article.answer",
    h(
      "header",
      h("h3", h("code", name), h("span", instructions)),
      type === "tags" && h("span.hint", t("tags given ", "选中 "), h("b", listed)),
      score !== undefined && h("span.hint", t("expected level ", "期望等级 "), h("b", score.toFixed(2))),
      confidence !== undefined && h("span.hint", t("confidence ", "置信度 "), h("b", confidence.toFixed(2))),
      windows !== undefined && h("span.hint", t(`read in ${windows} windows`, `分 ${windows} 个窗口读取`)),
    ),
    final && winner(answer),
    bars(".bars", options, (option) => given.includes(option), options.length > SHOWN + 2),
    type === "tags" &&
      h(
        "p.hint",
        t("Each tag is judged alone, and given from its mark.", "每一项单独判断，概率达到刻度线即选中。"),
      ),
  );
}

function winner({ options, best, final }) {
  const [all, finalists] = [count(options.length), Object.keys(final).length];
  const share = percent(final[best.key]);
  const why = t(
    `It has ${share} among the ${finalists} finalists. The bars below cover all ${all} options, as those that went out keep a share.`,
    `它在 ${finalists} 个决赛候选项中占 ${share}。被淘汰的也分得一些概率，所以下面列出的是全部 ${all} 个候选项的概率。`,
  );
  return h(
    ".winner",
    h("p", t("Winner: ", "胜出："), h("b", best.key), h("span.about", best.about)),
    finalists < options.length && h("p.hint", why),
  );
}

/** If `folded`, the likeliest come first, and those past them are behind a click unless they are chosen. */
function bars(selector, options, isChosen, folded) {
  const draw = (some) =>
    h(
      selector,
      some.map((option) => bar(option, isChosen(option))),
    );
  if (!folded) return draw(options);
  const ranked = options.toSorted((one, other) => other.p - one.p);
  const { true: shown, false: rest } = Object.groupBy(
    ranked,
    (option, place) => place < SHOWN || isChosen(option),
  );
  return [
    draw(shown),
    rest && h("details.more", h("summary", t(`${rest.length} more`, `其余 ${rest.length} 个`)), draw(rest)),
  ];
}

function bar({ key, about, p, threshold }, chosen) {
  return h(
    chosen ? ".bar.chosen" : ".bar",
    { "--p": p },
    h("span.label", h("span.key", key), about && h("span.about", about)),
    h("span.track", h("i"), threshold && h("u", { "--p": threshold, title: percent(threshold) })),
    h("span.value", percent(p)),
  );
}

function drawRounds({ rounds, answer, decisions, shortlist }) {
  const group = ({ probabilities, advanced }) => {
    const ranked = Object.entries(probabilities).map(([key, p]) => ({ key, p }));
    ranked.sort((one, other) => other.p - one.p);
    return h(
      "",
      bars(".bars.group", ranked, ({ key }) => advanced.includes(key), shortlist),
    );
  };
  const round = (title, groups) => h("section.round", h("h4", title), h(".groups", groups.map(group)));
  const title = (place) =>
    shortlist
      ? t(`Shortlist by ${shortlist}`, `${shortlist} 初筛`)
      : t(`Round ${place + 1}`, `第 ${place + 1} 轮`);
  return h(
    "article.answer",
    h(
      "header",
      h("h3", t("Rounds", "比赛过程")),
      h("span.hint", t("questions asked ", "提问次数 "), h("b", decisions)),
    ),
    h(
      "p.hint",
      t("Each figure is within its own group. Those in bold went on.", "数字是组内的概率，加粗的晋级。"),
    ),
    rounds.map(({ groups }, place) => round(title(place), groups)),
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
