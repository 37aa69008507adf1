// One text of a scenario, with its answers.

import { cost, drawAnswers, highlighted, outcomeOf, spanTable, verdict } from "./answers.js";
import { call } from "./api.js";
import { callOf } from "./calls.js";
import { fill, h, percent, t } from "./dom.js";
import { draftOf, open } from "./drafts.js";
import { judge, misses } from "./rules.js";
import { button } from "./widgets.js";

/** `given` has the `text`, and what is expected of it. A user's own has a way to `remove` it instead. */
export function sample(scenario, given, { model, spoken, limits }, remove) {
  const draft = draftOf(scenario, given.text, spoken);
  const [title, drawn, spanList] = [h("summary"), h(""), h("")];
  let outcome = null;

  function edit() {
    open({ ...structuredClone(draft), threshold: limits.spans ?? 0 });
    location.hash = "playground";
  }

  async function ask(signal) {
    const request = callOf(draft, model);
    outcome = outcomeOf(draft, await call(request.route, request.call, signal));
    fill(drawn, drawAnswers(outcome), h("p.hint", cost(outcome.reply)));
  }

  /** Draw the text as the sliders now route it. Gives its rule, and for a sample whether it is `right`. */
  function route() {
    if (!outcome) return void fill(title, h("p.text", given.text));
    const { rule, why } = judge(scenario.rules, outcome, limits);
    const brief = ({ name, type, best }) =>
      h("span.tag", `${name} `, h("b", verdict(type, best)), ` ${percent(best.p, 0)}`);
    const wrong = !remove && corrections(given, misses(given, outcome, limits));
    fill(
      title,
      highlighted(outcome, limits.spans),
      h(`span.badge.${rule.route}`, t(rule.say)),
      h(".tags", outcome.answers.map(brief), why && h("span.hint", why)),
      wrong &&
        (wrong.length
          ? h(".tags.missed", t("✗ Expected", "✗ 应为"), wrong)
          : h(".tags.met", t("✓ As expected", "✓ 符合预期"))),
    );
    if (outcome.spans) fill(spanList, spanTable(outcome.spans.filter(({ score }) => score >= limits.spans)));
    return { rule, right: wrong ? !wrong.length : undefined };
  }

  const actions = h(
    ".tags",
    button("quiet", t("Open in the Playground", "在实验台打开"), edit),
    remove && button("quiet", t("Remove", "删除"), remove),
  );
  return { element: h("details.sample", title, h(".stack", spanList, drawn, actions)), ask, route };
}

function corrections(expected, { answers, lacking, added }) {
  const right = ({ name, type, options }) =>
    expected.answers[name].map((key, place) => [
      place > 0 && " / ",
      verdict(type, options.find((option) => option.key === key) ?? { key }),
    ]);
  return [
    ...answers.map((answer) => h("span.tag", `${answer.name} `, h("b", right(answer)))),
    ...lacking.map(([label, [text]]) => h("span.tag", `${label} `, h("b", text))),
    ...added.map(({ label, text }) => h("span.tag", t("not ", "不含 "), `${label} `, h("b", text))),
  ];
}
