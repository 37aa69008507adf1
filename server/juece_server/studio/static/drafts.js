// A draft is a call while it is being edited. The Playground has one of each kind, and the other views use them.

import { filled } from "./calls.js";
import { h, language, localised, t } from "./dom.js";
import { kept } from "./store.js";
import { changed, live } from "./widgets.js";

export const KINDS = {
  decide: { en: "Decide", zh: "决策" },
  tournament: { en: "Tournament", zh: "淘汰赛" },
  extract: { en: "Extract", zh: "抽取" },
  slots: { en: "Slots", zh: "槽位" },
};
export const TYPES = {
  choice: { en: "Choice", zh: "单选" },
  noul: { en: "Yes or no", zh: "是否" },
  score: { en: "Score", zh: "评分" },
  tags: { en: "Tags", zh: "多选" },
};

export const workspace = kept("playground", { kind: "decide", drafts: {}, earlier: [], rival: "" });
let scenarios;

export const blank = (kind, state) => ({
  kind,
  state,
  json: false,
  questions: [],
  types: [],
  orders: 1,
  threshold: 0,
  group_size: 16,
  keep: 2,
  seed: 0,
  shortlist: "",
  finalists: 5,
  otherwise: "",
  values: [], // those of its texts that a task file gave as JSON
});

export function draftOf(scenario, state, spoken = language) {
  const { kind, questions = {}, types = [], schema } = localised(scenario, spoken);
  return {
    ...blank(kind, state),
    types,
    schema: schema && JSON.stringify(schema, null, 2),
    questions: Object.entries(questions).map(([name, { type, instructions, criteria }]) => ({
      name,
      type,
      instructions,
      options: type === "score" ? criteria.map((about) => ["", about]) : Object.entries(criteria),
    })),
  };
}

export function example(kind, spoken = language) {
  const scenario = scenarios.find((one) => one.kind === kind);
  return draftOf(scenario, scenario.samples[0].text[spoken], spoken);
}

export function useExamples(all) {
  scenarios = all;
  for (const kind of Object.keys(KINDS)) workspace.drafts[kind] ??= example(kind);
}

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const isExample = (draft) => ["en", "zh"].some((spoken) => same(draft, example(draft.kind, spoken)));

/** Show a draft in the Playground. The one in its place is put aside. */
export function open(draft) {
  const old = workspace.drafts[draft.kind];
  workspace.earlier = workspace.earlier.filter((one) => !same(one, draft) && !same(one, old));
  if (!isExample(old) && !same(old, draft)) workspace.earlier.unshift(old);
  workspace.drafts[(workspace.kind = draft.kind)] = draft;
  changed();
}

/** The Playground's present draft if it is one of `kinds`, or else its decision. */
export const borrowed = (...kinds) =>
  workspace.drafts[kinds.includes(workspace.kind) ? workspace.kind : "decide"];

export const namesIn = (draft) => [
  ...draft.questions.map(({ name }) => name),
  ...filled(draft.types).map(([name]) => name),
];

/** What another view shows of the draft that `borrow` gives. */
export function summary(borrow, withState = true) {
  const draw = (shown) => {
    const [kind, state, names] = JSON.parse(shown);
    const edit = { href: "#playground", onclick: () => (workspace.kind = kind) };
    return h(
      ".borrowed",
      h(".row", h("strong", t(KINDS[kind])), h("a", edit, t("Edit in the Playground", "到实验台编辑"))),
      withState && h("p.excerpt", state),
      h(
        ".tags",
        names.map((name) => h("code", name)),
      ),
    );
  };
  return live(() => JSON.stringify([borrow().kind, borrow().state, namesIn(borrow())]), draw);
}
