import { failure, follow } from "./api.js";
import { count, fill, h, t } from "./dom.js";
import { borrowed, summary, taskOf } from "./drafts.js";
import { drawReport } from "./report.js";
import { bound, card, empty, field, heading, number, runner, segments } from "./widgets.js";

const MAX_BYTES = 3_000_000; // in base64, they must fit a body of 4 MiB

export function evaluation() {
  const settings = {
    task: "playground",
    error: 5,
    level: 95,
    flips: 0,
    text: "",
    gold: "",
    sheet: "",
    "header-row": "",
    "no-header": false,
    separator: "",
    encoding: "",
  };
  const draft = () => borrowed("tournament", "extract");
  const data = picker(
    t("Drop a labelled file here, or choose one", "把带标签的文件拖到这里，或点击选择"),
    t(
      "CSV, TSV, a workbook, Parquet or JSON, up to 3 MB",
      "CSV、TSV、工作簿、Parquet 或 JSON，不超过 3 MB",
    ),
  );
  const task = picker(
    t("Drop a task file here, or choose one", "把任务文件拖到这里，或点击选择"),
    t("JSON or YAML, as for juece eval", "JSON 或 YAML，格式同 juece eval"),
  );
  const sources = {
    playground: h(".stack"),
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

  function show() {
    const columns = [
      "text",
      ...(draft().kind === "extract" ? ["gold"] : draft().questions.map(({ name }) => name)),
    ].join(", ");
    const needs = h(
      "p.hint",
      t(
        `Name the file's columns ${columns}. A label may be left empty.`,
        `文件的列名应为 ${columns}，标签可以留空。`,
      ),
    );
    fill(sources.playground, summary(draft(), false), needs);
    for (const [name, part] of Object.entries(sources)) part.hidden = name !== settings.task;
  }

  async function run(signal) {
    const tasks = {
      playground: () => new File([taskOf(draft())], "task.json"),
      file: task.file,
      rows: () => null,
    };
    const [rows, questions] = [data.file(), tasks[settings.task]()];
    if (rows.size + (questions?.size ?? 0) > MAX_BYTES) {
      throw failure(
        "The Studio takes up to 3 MB. Use juece eval for a larger file.",
        "Studio 最多接收 3 MB，更大的文件请使用 juece eval。",
      );
    }
    const lines = (name) => settings[name].split("\n").filter((line) => line.trim());
    const row = settings["header-row"].trim();
    const options = {
      text: lines("text"),
      gold: lines("gold"),
      sheet: lines("sheet")[0],
      header_row: /^\d+$/.test(row) ? Number(row) : row || null,
      no_header: settings["no-header"],
      separator: settings.separator.trim() || null,
      encoding: settings.encoding.trim() || null,
      flips: settings.flips,
      max_error: Number(`${settings.error}e-2`), // dividing would not give the nearest number
      level: Number(`${settings.level}e-2`),
    };
    const [meter, said] = [
      h("progress", { "aria-label": t("Progress", "进度") }),
      h("p.hint", t("Reading the file…", "正在读取文件…")),
    ];
    fill(output, card(rows.name, meter, said));
    let start;
    const body = { data: await encoded(rows), task: questions && (await encoded(questions)), options };
    const result = await follow("/studio/api/evaluation", body, signal, ({ done, total }) => {
      start ??= performance.now();
      Object.assign(meter, { max: total, value: done });
      const left = count(((performance.now() - start) / 1000 / done) * (total - done));
      fill(
        said,
        `${count(done)} / ${count(total)}`,
        done > total / 50 && t(` · about ${left} s left`, ` · 还需约 ${left} 秒`),
      );
    });
    fill(output, drawReport(rows.name, result));
  }

  const text = (label, name, selector = "input") =>
    field(
      [label, " ", h("code", `--${name}`)],
      bound(selector, settings, name, { rows: 1, spellcheck: "false" }),
    );
  const labels = [
    ["playground", t("Playground", "实验台")],
    ["file", t("Task file", "任务文件")],
    ["rows", t("In the rows", "数据自带")],
  ];
  const choose = (chosen) => {
    settings.task = chosen;
    show();
  };
  const form = runner(
    t("Evaluate", "开始评测"),
    output,
    run,
    data.element,
    h(
      "fieldset",
      h("legend", t("Questions", "问题来源")),
      h(
        ".stack",
        segments(t("Questions", "问题来源"), labels, settings.task, choose),
        Object.values(sources),
      ),
    ),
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
        text(t("QUESTION=COLUMN, one a line", "问题=标签列，每行一个"), "gold", "textarea"),
        h(".fields", text(t("Sheet", "工作表"), "sheet"), text(t("Header", "表头行"), "header-row")),
        h(
          "label.check",
          h("input", { type: "checkbox", onchange: ({ target }) => (settings["no-header"] = target.checked) }),
          t("No header", "没有表头"),
        ),
        text(t("Separator", "分隔符"), "separator"),
        h(
          ".fields",
          text(t("Encoding", "编码"), "encoding"),
          number(t("Option shuffles", "打乱候选的次数"), settings, "flips", 0, 3),
        ),
      ),
    ),
  );
  const element = h(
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
  return { element, show };
}

/** The input covers the whole box unseen, so the browser itself handles drops, clicks and keys. */
function picker(prompt, hint) {
  const name = h("span.chosen-file");
  const input = h("input", { type: "file", onchange: () => fill(name, input.files[0]?.name) });
  const element = h("label.drop", input, name, h("strong", prompt), h("span.hint", hint));
  for (const type of ["dragenter", "dragleave", "drop"]) {
    input.addEventListener(type, () => element.classList.toggle("over", type === "dragenter"));
  }
  const file = () => {
    if (!input.files.length) throw failure("Choose a file first.", "请先选择文件。");
    return input.files[0];
  };
  return { element, file };
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () =>
      reject(
        failure(
          `${file.name} has changed or moved. Choose it again.`,
          `${file.name} 已被修改或移动，请重新选择。`,
        ),
      );
    reader.readAsDataURL(file);
  });
}
