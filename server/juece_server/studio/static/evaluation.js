import { encoded, failure, follow } from "./api.js";
import { taskOf } from "./calls.js";
import { checkAbilities, checkTask } from "./checks.js";
import { count, fill, h, t } from "./dom.js";
import { borrowed, summary } from "./drafts.js";
import { asked, rivalPicker } from "./models.js";
import { drawResult } from "./report.js";
import { reveal, runner, staleness } from "./runner.js";
import { kept } from "./store.js";
import {
  bound,
  card,
  check,
  empty,
  field,
  group,
  heading,
  live,
  number,
  segments,
  standFor,
} from "./widgets.js";

const MAX_BYTES = 3_000_000; // in base64, they must fit a body of 4 MiB

export function evaluation() {
  const settings = kept("evaluation", {
    task: "playground",
    rival: "",
    error: 5,
    level: 95,
    flips: 0,
    text: "",
    gold: "",
    sheet: "",
    header_row: "",
    no_header: false,
    separator: "",
    encoding: "",
  });
  const draft = () => borrowed("tournament", "extract");
  const data = picker(
    t("Drop a labelled file here, or choose one", "把带标签的文件拖到这里，或点击选择"),
    t("CSV, TSV, a workbook, Parquet or JSON, up to 3 MB", "CSV、TSV、工作簿、Parquet 或 JSON，不超过 3 MB"),
  );
  const task = picker(
    t("Drop a task file here, or choose one", "把任务文件拖到这里，或点击选择"),
    t("JSON or YAML, as for juece eval", "JSON 或 YAML，格式同 juece eval"),
  );
  const sources = {
    playground: h(
      ".stack",
      summary(draft, false),
      live(() => columnsOf(draft()), needs),
    ),
    file: task.element,
    rows: h(
      "p.hint",
      t(
        "Each line of JSON has its own questions or types, and gold.",
        "每行 JSON 自带 questions 或 types，以及 gold。",
      ),
    ),
  };
  const output = h(
    ".output",
    empty(
      t("How good is it on your data?", "它在你的数据上表现如何？"),
      t(
        "You get accuracy, calibration, and a threshold above which answers need no review.",
        "你会得到准确率、校准情况，以及一个无需人工复核的置信度阈值。",
      ),
    ),
  );

  function ownTask() {
    checkTask(draft());
    checkAbilities(draft(), asked(settings));
    return new File([taskOf(draft())], "task.json");
  }

  /** All that a report depends on. */
  const inputs = () => [
    settings,
    asked(settings),
    data.stamp(),
    { playground: () => ({ ...draft(), state: "" }), file: task.stamp }[settings.task]?.(),
  ];

  async function run(signal) {
    const rows = data.file();
    const questions = { playground: ownTask, file: task.file }[settings.task]?.();
    if (rows.size + (questions?.size ?? 0) > MAX_BYTES) {
      throw failure(
        "The Studio takes up to 3 MB. Use juece eval for a larger file.",
        "Studio 最多接收 3 MB，更大的文件请使用 juece eval。",
        [data, "file"],
      );
    }
    const [options, stale, meter] = [optionsOf(settings), staleness(inputs), progress(rows.name)];
    const toSave = settings.task === "playground" && questions;
    output.prepend(meter.element); // the last report stays until there is another
    reveal(output);
    try {
      const body = { data: await encoded(rows), task: questions && (await encoded(questions)), options };
      const result = await follow("/studio/api/evaluation", body, signal, meter.show);
      fill(output, stale, drawResult(rows.name, result, toSave));
    } finally {
      meter.element.remove();
    }
  }

  const text = (label, name, selector = "input") =>
    field(label, bound(selector, settings, name, { rows: 1, spellcheck: "false" }));
  const labels = [
    ["playground", t("Playground", "实验台")],
    ["file", t("Task file", "任务文件")],
    ["rows", t("In the rows", "数据自带")],
  ];
  const form = runner(
    t("Evaluate", "开始评测"),
    output,
    run,
    data.element,
    group(
      t("Questions", "问题来源"),
      h(
        ".stack",
        segments(t("Questions", "问题来源"), labels, settings.task, (source) => (settings.task = source)),
        live(
          () => settings.task,
          (source) => sources[source],
        ),
      ),
    ),
    rivalPicker(settings),
    h(
      ".fields",
      number(t("Wrong at most, %", "错误率上限（%）"), settings, "error", 0.01, 99, "any"),
      number(t("How sure, %", "置信水平（%）"), settings, "level", 50, 99.99, "any"),
    ),
    h(
      "details.more",
      h("summary", t("Columns and more", "列名与更多设置")),
      h(
        ".stack",
        text(t("Text columns, one a line", "文本列，每行一个"), "text", "textarea"),
        text(
          t("Label columns, one question=column a line", "标签列，每行一个“问题=列名”"),
          "gold",
          "textarea",
        ),
        h(
          ".fields",
          text(t("Sheet", "工作表"), "sheet"),
          field(
            t("Header", "表头行"),
            bound("input", settings, "header_row", { type: "number", min: 1, max: 10000, step: 1 }),
          ),
        ),
        check(t("No header", "没有表头"), settings, "no_header"),
        text(t("Separator", "分隔符"), "separator"),
        h(
          ".fields",
          text(t("Encoding", "编码"), "encoding"),
          number(t("Option shuffles", "打乱候选的次数"), settings, "flips", 0, 3),
        ),
      ),
    ),
  );
  return h(
    "",
    heading(
      t("Evaluation", "评测"),
      t(
        "Score the model on rows that you have labelled, and certify a threshold.",
        "用你标注过的数据给模型打分，并认证一个阈值。",
      ),
    ),
    h(".columns", card(null, form), output),
  );
}

const columnsOf = ({ kind, questions }) =>
  ["text", ...(kind === "extract" ? ["gold"] : questions.map(({ name }) => name))].join(", ");
const needs = (columns) =>
  h(
    "p.hint",
    t(
      `Name the file's columns ${columns}. A label may be left empty.`,
      `文件的列名应为 ${columns}，标签可以留空。`,
    ),
  );

function optionsOf(settings) {
  const lines = (name) => settings[name].split("\n").filter((line) => line.trim());
  return {
    models: asked(settings),
    text: lines("text"),
    gold: lines("gold"),
    sheet: lines("sheet")[0],
    header_row: settings.header_row || null,
    no_header: settings.no_header,
    separator: settings.separator.trim() || null,
    encoding: settings.encoding.trim() || null,
    flips: settings.flips,
    max_error: Number(`${settings.error}e-2`), // dividing would not give the nearest number
    level: Number(`${settings.level}e-2`),
  };
}

function progress(title) {
  const meter = h("progress", { "aria-label": t("Progress", "进度") });
  const said = h("p.hint", t("Reading the file…", "正在读取文件…"));
  let start;

  function show({ done, total }) {
    start ??= performance.now();
    Object.assign(meter, { max: total, value: done });
    const left = count(((performance.now() - start) / 1000 / done) * (total - done));
    fill(
      said,
      `${count(done)} / ${count(total)}`,
      done > total / 50 && t(` · about ${left} s left`, ` · 还需约 ${left} 秒`),
    );
  }

  return { element: card(title, meter, said), show };
}

/** The input covers the whole box unseen, so the browser itself handles drops, clicks and keys. */
function picker(prompt, hint) {
  const name = h("span.chosen-file");
  const input = h("input", { type: "file", onchange: () => fill(name, input.files[0]?.name) });
  const element = h("label.drop", input, name, h("strong", prompt), h("span.hint", hint));
  for (const type of ["dragenter", "dragleave", "drop"]) {
    input.addEventListener(type, () => element.classList.toggle("over", type === "dragenter"));
  }
  const picked = {
    element,
    stamp: () => [...input.files].map(({ name, size, lastModified }) => [name, size, lastModified]),
    file() {
      if (!input.files.length) throw failure("Choose a file first.", "请先选择文件。", [picked, "file"]);
      return input.files[0];
    },
  };
  standFor(input, picked, "file");
  return picked;
}
