import { call } from "./api.js";
import { callOf, optionsOf } from "./calls.js";
import { checkCall } from "./checks.js";
import { fill, h, percent, t } from "./dom.js";
import { borrowed, summary } from "./drafts.js";
import { chosen } from "./models.js";
import { runner, staleness } from "./runner.js";
import { kept } from "./store.js";
import { card, empty, heading, number } from "./widgets.js";

const CHANGES = {
  reorder: { en: "Options reordered", zh: "打乱候选顺序" },
  rename: { en: "Keys renamed", zh: "替换候选键名" },
  noise: { en: "Typos in the state", zh: "上下文加入错字" },
};

export function robustness() {
  const settings = kept("robustness", { trials: 5, seed: 0 });
  const output = h(
    ".output",
    empty(
      t("Does the answer hold?", "答案稳不稳？"),
      t(
        "Each square will be one try. A red one changed the answer.",
        "每个方块是一次尝试，红色表示答案变了。",
      ),
    ),
  );

  async function run(signal) {
    checkCall(borrowed(), [chosen.model]);
    const draft = structuredClone(borrowed());
    const stale = staleness(() => [borrowed(), chosen, settings], draft.state);
    const { questions } = await call(
      "/studio/api/robustness",
      { ...callOf(draft, chosen.model), ...settings },
      signal,
    );
    fill(
      output,
      stale,
      questions.map((found, place) => question(draft.questions[place], found)),
    );
  }

  const form = runner(
    t("Run", "运行"),
    output,
    run,
    summary(borrowed),
    h(
      ".fields",
      number(t("Tries of each change", "每种扰动的次数"), settings, "trials", 1, 10),
      number(t("Seed", "随机种子"), settings, "seed", 0, 2 ** 32 - 1),
    ),
    h(
      "p.hint",
      t(
        "If reordering flips a choice, raise “Orders to average” in the Playground.",
        "如果打乱顺序会改变答案，可以在实验台调高“取平均的顺序数”。",
      ),
    ),
  );
  return h(
    "",
    heading(
      t("Robustness", "鲁棒性"),
      t(
        "Ask the same thing again with changes that should not matter, and see what flips.",
        "加入本不该影响结果的扰动再问一遍，看看哪些答案会变。",
      ),
    ),
    h(".columns", card(null, form), output),
  );
}

function question(asked, { name, answer, probability, changes }) {
  const levels = new Map(asked.type === "score" ? optionsOf(asked) : []);
  const named = (key) => levels.get(key) || key;

  function change([kind, label]) {
    if (!changes[kind]) {
      const why = t("needs options with different descriptions", "需要各候选项的说明互不相同");
      return (
        asked.type === "choice" &&
        kind === "rename" &&
        h(".change.skipped", h("span", t(label)), h("span.hint", why))
      );
    }
    const { flip_rate, trials } = changes[kind];
    const square = (trial) =>
      h(trial.answer === answer ? "i.accept" : "i.reject", trial.answer === answer ? "" : "×");
    const row = (trial) =>
      h(
        "li",
        h("span.text", trial.shown),
        h(trial.answer === answer ? "span.badge.accept" : "span.badge.reject", named(trial.answer)),
        trial.kept !== null && h("span.hint", `P(${named(answer)}) ${percent(trial.kept)}`),
      );
    return h(
      "details.change",
      h(
        "summary",
        h("span", t(label)),
        h("span.squares", { "aria-hidden": "true" }, trials.map(square)),
        h(flip_rate ? "b.flipped" : "b", t(`${percent(flip_rate, 0)} flip`, `${percent(flip_rate, 0)} 翻转`)),
      ),
      h("ul.trials", trials.map(row)),
    );
  }

  return card(
    null,
    h(
      "article.answer",
      h(
        "header",
        h("h3", h("code", name), h("span", asked.instructions)),
        h("span.tag", h("b", named(answer)), probability !== null && ` ${percent(probability)}`),
      ),
      h("", Object.entries(CHANGES).map(change)),
    ),
  );
}
