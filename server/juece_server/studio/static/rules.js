// What a scenario makes of an outcome: where its rules send it, and whether it is what the sample expects.

import { percent, t } from "./dom.js";

/** The first rule that holds, and the figure that it read. */
export function judge(rules, { answers, spans }, limits) {
  for (const rule of rules) {
    if (rule.spans) {
      if (spans.some(({ score }) => score >= limits[rule.spans])) return { rule };
      continue;
    }
    if (!rule.question) return { rule };
    for (const answer of answers.filter(({ name }) => [rule.question].flat().includes(name))) {
      if (rule.is && !rule.is.includes(answer.best.key)) continue;
      if (!rule.from && !rule.below) return { rule };
      const [name, value] = measure(rule, answer);
      const limit = limits[rule.from ?? rule.below];
      if (rule.from ? value >= limit : value < limit) {
        return {
          rule,
          why: [`${answer.name}: `, name, ` ${percent(value)} ${rule.from ? "≥" : "<"} ${percent(limit, 0)}`],
        };
      }
    }
  }
}

function measure({ of }, { options, best, confidence }) {
  if (!of) return [t("confidence", "置信度"), confidence];
  const keys = of === "best" ? [best.key] : of;
  return [
    `P(${keys.join(" + ")})`,
    options.reduce((sum, { key, p }) => sum + (keys.includes(key) ? p : 0), 0),
  ];
}

/** Where an outcome is not as expected: answers, expected spans that it lacks, and spans that it adds. */
export function misses(expected, { answers, spans = [] }, limits) {
  const found = spans.filter(({ score }) => score >= limits.spans);
  const fits = ([label, texts], span) => span.label === label && texts.includes(span.text);
  const wanted = expected.spans ?? [];
  return {
    answers: answers.filter(({ name, best }) => expected.answers?.[name]?.includes(best.key) === false),
    lacking: wanted.filter((one) => !found.some((span) => fits(one, span))),
    added: found.filter((span) => !wanted.some((one) => fits(one, span))),
  };
}
