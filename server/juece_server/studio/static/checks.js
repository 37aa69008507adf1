// A draft's mistakes, found before it is sent, so that each can be shown beside its field in the page's words.

import { failure } from "./api.js";
import { filled } from "./calls.js";
import { h, t } from "./dom.js";
import { TYPES } from "./drafts.js";
import { served } from "./models.js";
import { live } from "./widgets.js";

/** Why a model cannot answer a draft, if it cannot. */
function lack(draft, model) {
  const { abilities, question_types } = served.get(model);
  if (
    !abilities.includes("extract") &&
    (["extract", "slots"].includes(draft.kind) || filled(draft.types).length)
  ) {
    return {
      en: `${model} has no span head, so it cannot find spans. The model “starter” has one.`,
      zh: `${model} 没有跨度头，无法抽取片段；可以改用 starter 模型。`,
    };
  }
  const { name, type } = draft.questions.find(({ type }) => !question_types.includes(type)) ?? {};
  return (
    type && {
      en: `${model} cannot answer “${name}”, as it takes no questions of the type “${TYPES[type].en}”.`,
      zh: `${model} 不支持“${TYPES[type].zh}”题型，无法回答“${name}”。`,
    }
  );
}

export const lackNotices = (draft, models) =>
  live(
    () => JSON.stringify(models().map((model) => lack(draft(), model))),
    (found) => JSON.parse(found).map((wording) => wording && h("p.notice", t(wording))),
  );

export function checkAbilities(draft, models) {
  const found = models.map((model) => lack(draft, model)).find(Boolean);
  if (found) throw failure(found.en, found.zh);
}

export function checkCall(draft, models) {
  if (draft.json) {
    const state = parsed(draft, "state", "State", "上下文");
    if (state === null || (typeof state !== "string" && filled(draft.types).length)) {
      const [en, zh] =
        state === null
          ? ["must not be null", "不能是 null"]
          : ["must be a text to find spans in", "要抽取片段，它必须是文本"];
      throw failure(`State: it ${en}. Untick JSON.`, `上下文：${zh}。请取消勾选 JSON。`, [draft, "state"]);
    }
  }
  if (draft.kind === "slots") parsed(draft, "schema", "Intents and slots", "意图与槽位");
  checkQuestions(draft);
  checkAbilities(draft, models);
}

export function checkTask(draft) {
  checkQuestions(draft);
  if (draft.shortlist) {
    const en = "Shortlist: a task cannot name one. Choose “None” to save or evaluate this task.";
    throw failure(en, "初筛模型：任务里不能指定它；要保存或评测，请选“不用”。", [draft, "shortlist"]);
  }
}

function parsed(draft, key, en, zh) {
  try {
    return JSON.parse(draft[key]);
  } catch (error) {
    const [, line, column] = error.message.match(/line (\d+) column (\d+)/) ?? [];
    throw failure(
      `${en}: this is not valid JSON${line ? `, at line ${line}, column ${column}` : ` (${error.message})`}.`,
      `${zh}：这不是合法的 JSON${line ? `（第 ${line} 行第 ${column} 列）` : ""}。`,
      [draft, key],
    );
  }
}

/** Gives a function that throws, for the part of the form with this name. */
const within = (place, zhPlace) => (at, en, zh) => {
  throw failure(`${place}: ${en}`, `${zhPlace}：${zh}`, at);
};

function checkNames(items, key, refuse, en, zh) {
  const seen = new Set();
  for (const item of items) {
    const name = item[key];
    if (!name.trim()) refuse([item, key], `a ${en} is missing.`, `缺少${zh}。`);
    if (seen.has(name)) refuse([item, key], `the ${en} “${name}” is given twice.`, `${zh}“${name}”重复了。`);
    seen.add(name);
  }
}

function checkQuestions(draft) {
  const { kind, questions, types } = draft;
  const [inList, inTypes] = [within("Questions", "问题列表"), within("Types", "抽取类型")];
  if (kind === "decide" && !questions.length)
    inList([questions, "add"], "add at least one.", "请至少添加一个。");
  checkNames(questions, "name", inList, "name", "名称");
  for (const question of questions) {
    const { name, type, options } = question;
    const refuse =
      kind === "decide" ? within(`Question “${name}”`, `问题“${name}”`) : within("Options", "候选项");
    if (type === "score") checkLevels(options, refuse);
    else if (!filled(options).length) refuse([options, "add"], "add an option.", "请添加候选项。");
    else checkNames(filled(options), 0, refuse, "key", "键");
    if (type === "tags") for (const row of filled(options)) checkTag(row, refuse);
  }
  if (kind === "extract" && !filled(types).length)
    inTypes([types, "add"], "add at least one.", "请至少添加一个。");
  checkNames(filled(types), 0, inTypes, "name", "名称");
  if (kind === "tournament") checkRules(draft);
}

function checkLevels(levels, refuse) {
  if (levels.length < 2)
    refuse([levels, "add"], "a score needs two levels or more.", "评分至少要有两个等级。");
  const valued = levels.some(([value]) => value);
  levels.forEach((row, place) => {
    if (!valued) {
      if (!row[1].trim())
        refuse([row, 1], `describe level ${place}, or remove it.`, `请说明等级 ${place}，或删除它。`);
    } else if (!row[0].trim() || !(Math.abs(row[0]) <= 1e15)) {
      refuse(
        [row, 0],
        "give every level a number, or none of them.",
        "分值要么每个等级都填数字，要么都不填。",
      );
    } else if (place && Number(row[0]) <= Number(levels[place - 1][0])) {
      refuse([row, 0], "each value must be above the one before.", "每个分值都要大于前一个。");
    }
  });
}

function checkTag(row, refuse) {
  const [key, , threshold] = row;
  if (key.includes(",") || key.trim().toLowerCase() === "none") {
    refuse([row, 0], "a tag cannot hold a comma, or be called “none”.", "键不能含英文逗号，也不能叫“none”。");
  }
  if (threshold && !(threshold > 0 && threshold < 1)) {
    refuse([row, 2], "a threshold must be above 0 and below 1.", "阈值必须大于 0 且小于 1。");
  }
}

function checkRules(draft) {
  const { shortlist, otherwise, group_size, keep, questions } = draft;
  const most = Math.floor(group_size / 2);
  if (!shortlist && keep > most) {
    within("Advance", "晋级数")(
      [draft, "keep"],
      `at most half of a group, which is ${most}.`,
      `最多为每组数量的一半，即 ${most}。`,
    );
  }
  if (shortlist && otherwise && !questions[0].options.some(([key]) => key === otherwise)) {
    within("Key of “none of these”", "“以上都不是”的键")(
      [draft, "otherwise"],
      "no option has this key.",
      "没有哪个候选项用这个键。",
    );
  }
}
