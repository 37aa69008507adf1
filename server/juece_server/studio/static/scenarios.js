import { checkAbilities, lackNotices } from "./checks.js";
import { fill, h, language, localised, percent, t } from "./dom.js";
import { draftOf } from "./drafts.js";
import { chosen } from "./models.js";
import { runner } from "./runner.js";
import { sample } from "./sample.js";
import { kept } from "./store.js";
import { bound, button, card, changed, field, group, heading, live, segments } from "./widgets.js";

export function scenarios(all) {
  const settings = kept("scenarios", { shown: 0 });
  if (!all[settings.shown]) settings.shown = 0;
  const scenes = all.map(scene);
  return h(
    "",
    heading(
      t("Scenarios", "应用场景"),
      t(
        "The model gives probabilities, and your rules act on them. Move a threshold to see what changes.",
        "模型给出概率，规则据此行动。拖动阈值，看看结果如何变化。",
      ),
    ),
    segments(
      t("Scenario", "场景"),
      all.map(({ title }, place) => [place, [t(title), scenes[place].mark]]),
      settings.shown,
      (place) => (settings.shown = place),
      "chips",
    ),
    live(
      () => settings.shown,
      (place) => scenes[place].element,
    ),
  );
}

function scene(scenario) {
  const mine = kept(`scenario ${scenario.title.en}`, { limits: {}, texts: [], typed: "" });
  for (const [name, { value }] of Object.entries(scenario.sliders)) mine.limits[name] ??= value;
  const [made, draft] = [new Map(), draftOf(scenario, "")];
  const [tally, list, mark] = [
    h(".tally", { role: "status" }),
    h(".samples"),
    h("small", { "aria-hidden": "true" }),
  ];
  const own = bound("textarea", mine, "typed", {
    rows: 2,
    placeholder: t("Leave empty to run the samples", "留空则运行全部示例"),
  });
  let spoken = language; // of the samples and the questions
  let used = false;

  /** Each text keeps the answers that it has had, from each model and in each language. */
  function sampleOf(given, remove) {
    const key = JSON.stringify([chosen.model, spoken, given]);
    const setting = { model: chosen.model, spoken, limits: mine.limits };
    if (!made.has(key)) made.set(key, sample(scenario, given, setting, remove));
    return made.get(key);
  }

  const ownSample = (text) =>
    sampleOf({ text }, () => {
      mine.texts = mine.texts.filter((one) => one !== text);
      changed();
    });
  const samples = () => [
    ...mine.texts.map(ownSample),
    ...localised(scenario.samples, spoken).map((one) => sampleOf(one)),
  ];

  function route() {
    const routed = samples()
      .map((one) => one.route())
      .filter(Boolean);
    const marked = routed.filter(({ right }) => right !== undefined);
    const right = marked.filter(({ right }) => right).length;
    fill(mark, marked.length > 0 && `${right}/${marked.length}`);
    fill(tally, marked.length > 0 && score(chosen.model, right, marked.length), shares(scenario, routed));
  }

  async function run(signal) {
    checkAbilities(draft, [chosen.model]);
    used = true;
    const text = mine.typed;
    if (!text.trim()) {
      for (const one of samples()) await one.ask(signal).finally(route);
      return;
    }
    await ownSample(text).ask(signal); // if this fails, the text stays in its field
    mine.texts = [text, ...mine.texts.filter((one) => one !== text)];
    if (mine.typed === text) own.value = mine.typed = "";
    route();
  }

  function slider([name, { label }]) {
    const shown = h("span.amount", { "aria-hidden": "true" }, percent(mine.limits[name], 0));
    const oninput = () => {
      fill(shown, percent(mine.limits[name], 0));
      route();
    };
    const range = bound("input", mine.limits, name, { type: "range", min: 0, max: 1, step: 0.01 });
    return h(".slider", { oninput }, field(t(label), range), shown);
  }

  function draw() {
    route();
    const follow = () => {
      spoken = language;
      changed();
    };
    return [
      spoken !== language && button("quiet", t("Show the samples in English", "改用中文示例"), follow),
      h(
        "section.card.flush",
        tally,
        fill(
          list,
          samples().map(({ element }) => element),
        ),
      ),
    ];
  }

  addEventListener("language", () => used || (spoken = language));
  const shown = live(() => JSON.stringify([chosen.model, spoken, language, mine.texts]), draw);
  const output = h(".output", shown);
  addEventListener("input", ({ target }) => target.dataset?.field === "model" && route()); // for its chip
  const form = runner(
    t("Run", "运行"),
    output,
    run,
    h("h2", t(scenario.title)),
    h("p.hint", t(scenario.about)),
    lackNotices(
      () => draft,
      () => [chosen.model],
    ),
    group(
      t("Thresholds", "阈值"),
      h(
        ".stack",
        h(
          "p.hint",
          t(
            "The rules compare the model's figures with these. Moving one makes no new call.",
            "规则拿模型给出的数字与这些阈值比较；拖动不会重新调用模型。",
          ),
        ),
        Object.entries(scenario.sliders).map(slider),
      ),
    ),
    field(t("A text of your own", "加一条自己的文本"), own),
  );
  return { element: h(".columns", card(null, form), output), mark };
}

const score = (model, right, all) =>
  h(
    "p.score",
    h(
      "b",
      t(
        `${model} answers ${right} of ${all} samples as expected.`,
        `${all} 条示例中，${model} 有 ${right} 条符合预期。`,
      ),
    ),
    right < all &&
      h("span.hint", t(" A rule is only as good as the answers under it.", "答案错了，规则的结果也不可信。")),
  );

function shares({ rules }, routed) {
  const counted = [
    ...Map.groupBy(
      routed.map(({ rule }) => rule),
      ({ say }) => say.en,
    ).values(),
  ];
  counted.sort(([one], [other]) => rules.indexOf(other) - rules.indexOf(one));
  return [
    routed.length > 0 &&
      h(
        ".shares",
        counted.map((same) => h(`i.${same[0].route}`, { "--share": same.length })),
      ),
    counted.map((same) => h(`span.badge.${same[0].route}`, t(same[0].say), h("b", same.length))),
  ];
}
