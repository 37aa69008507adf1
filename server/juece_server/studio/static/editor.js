// The form that edits a draft.

import { fill, h, t } from "./dom.js";
import { TYPES } from "./drafts.js";
import { served } from "./models.js";
import { rows } from "./rows.js";
import {
  bound,
  button,
  changed,
  check,
  field,
  group,
  live,
  number,
  segments,
  select,
  standFor,
} from "./widgets.js";

export function editor(draft) {
  const threshold = () => number(t("Lowest span score", "片段最低得分"), draft, "threshold", 0, 1, "any");
  const types = () => rows(draft.types, "types");
  const parts = {
    decide: () => [
      questions(draft),
      h(
        "details.more",
        { open: draft.types.length > 0 || draft.orders > 1 },
        h("summary", t("Option orders and extraction", "选项顺序与抽取")),
        h(
          ".stack",
          h(".fields", number(t("Orders to average", "取平均的顺序数"), draft, "orders", 1, 26), threshold()),
          types(),
        ),
      ),
    ],
    tournament: () => [
      instructions(draft.questions[0]),
      group(t("Options", "候选项"), options(draft.questions[0])),
      rules(draft),
    ],
    extract: () => [group(t("Types", "抽取类型"), types()), h(".fields", threshold())],
    slots: () => [
      field(
        t("Intents and slots, as JSON", "意图与槽位（JSON）"),
        bound("textarea.mono", draft, "schema", { rows: 14, spellcheck: "false" }),
      ),
      h(".fields", threshold()),
    ],
  };
  return [state(draft), parts[draft.kind]()];
}

const instructions = (question) =>
  field(t("Question", "问题"), bound("textarea", question, "instructions", { rows: 1 }));

function state(draft) {
  const decides = ["decide", "tournament"].includes(draft.kind);
  return h(
    ".state",
    field(decides ? t("State", "上下文") : t("Text", "文本"), bound("textarea", draft, "state", { rows: 3 })),
    decides && check("JSON", draft, "json"),
  );
}

function rules(draft) {
  const able = [...served.values()].filter(({ abilities }) => abilities.includes("shortlist"));
  const names = [...new Set([...able.map(({ model }) => model), draft.shortlist])].filter(Boolean);
  const choices = [["", t("None: play in groups", "不用：分组比赛")], ...names.map((name) => [name, name])];
  const groups = () => [
    number(t("Group size", "每组数量"), draft, "group_size", 3, 26),
    number(t("Advance", "晋级数"), draft, "keep", 1, 13),
    number(t("Seed", "随机种子"), draft, "seed", 0, 2 ** 32 - 1),
  ];
  const finalists = () => [
    number(t("Finalists", "决赛名额"), draft, "finalists", 1, 25),
    field(t("Key of “none of these”", "“以上都不是”的键"), bound("input.mono", draft, "otherwise")),
  ];
  const about = able.length
    ? t(
        "With a shortlist, an embedding model picks the finalists in one round.",
        "使用初筛时，由向量模型一轮选出决赛的候选项。",
      )
    : t(
        "A shortlist picks the finalists in one round. It needs an embedding model, and none is served here.",
        "初筛可以一轮选出决赛的候选项，但需要向量模型；这台服务器没有加载。",
      );
  return [
    names.length > 0 && h(".inline", field(t("Shortlist", "初筛模型"), select(draft, "shortlist", choices))),
    live(
      () => Boolean(draft.shortlist),
      (shortlisted) => h(".fields", shortlisted ? finalists() : groups()),
    ),
    h("p.hint", about),
  ];
}

function questions(draft) {
  const list = h(".questions");
  const add = button("add", t("Add a question", "添加问题"), () => {
    let serial = draft.questions.length + 1;
    while (draft.questions.some(({ name }) => name === `q${serial}`)) serial++;
    const added = { name: `q${serial}`, type: "noul", instructions: "", options: blankOptions("noul") };
    draft.questions.push(added);
    list.append(show(added, true));
    list.lastChild.querySelector("textarea").focus();
    changed();
  });
  const show = (one, open) =>
    question(one, open, (element) => {
      draft.questions.splice(draft.questions.indexOf(one), 1);
      element.remove();
      add.focus();
      changed();
    });
  return group(
    t("Questions", "问题列表"),
    fill(
      list,
      draft.questions.map((one, place) => show(one, place === 0)),
    ),
    standFor(add, draft.questions, "add"),
  );
}

const blankOptions = (type) => (type === "noul" ? ["false", "true"] : ["", ""]).map((key) => [key, ""]);

function question(one, open, remove) {
  const [title, choices] = [h("summary"), h("", options(one))];
  const byType = { [one.type]: one.options }; // so that trying another type loses nothing
  const retitle = () =>
    fill(title, h("code", one.name), h("span.excerpt", one.instructions), h("span.tag", t(TYPES[one.type])));
  const retype = (type) => {
    const alike = byType[{ choice: "tags", tags: "choice" }[type]]?.map(([key, about]) => [key, about]);
    Object.assign(one, { type, options: (byType[type] ??= alike ?? blankOptions(type)) });
    fill(choices, options(one));
    retitle();
  };
  const element = h(
    "details.question",
    { open, oninput: retitle },
    retitle(),
    h(
      ".stack",
      h(
        ".row",
        bound("input.mono", one, "name", { "aria-label": t("Name", "名称"), spellcheck: "false" }),
        segments(
          t("Type", "题型"),
          Object.entries(TYPES).map(([type, label]) => [type, t(label)]),
          one.type,
          retype,
        ),
        button("remove", "×", () => remove(element), { "aria-label": t("Remove the question", "删除问题") }),
      ),
      bound("textarea", one, "instructions", {
        rows: 1,
        "aria-label": t("Question", "问题"),
        placeholder: t("What to decide", "要判断什么"),
      }),
      choices,
    ),
  );
  return element;
}

function options({ type, options }) {
  if (type !== "noul") return rows(options, type);
  const label = {
    false: { en: "What no means", zh: "“否”的含义" },
    true: { en: "What yes means", zh: "“是”的含义" },
  };
  const row = (pair) => {
    const { en, zh } = label[pair[0]];
    const words = { "aria-label": t(en, zh), placeholder: t(`${en}, if it needs saying`, `${zh}（可不填）`) };
    return h(".pair", h("code", pair[0]), bound("textarea.line", pair, 1, { rows: 1, ...words }));
  };
  return h(".pairs", options.map(row));
}
