// The result of an evaluation.

import { reliability, riskCoverage } from "./charts.js";
import { count, h, percent, t } from "./dom.js";
import { card, download, stats, table } from "./widgets.js";

// The server words its tables in English.
const HEADINGS = {
  ...{
    Question: "问题",
    Type: "类型",
    Source: "来源",
    Decisions: "决策数",
    Soft: "软标签",
    Accuracy: "准确率",
  },
  ...{
    "Macro F1": "宏平均 F1",
    "Score MAE": "评分 MAE",
    Flips: "翻转率",
    "Gold spans": "标注片段",
    Found: "找到",
  },
  ...{ Constant: "固定答案", Always: "总是回答", "Constant F1": "固定答案 F1", "Constant MAE": "固定答案 MAE" },
  ...{ Option: "选项", Labels: "标签数", Answers: "回答数" },
  ...{
    Precision: "精确率",
    Recall: "召回率",
    "Span F1": "片段 F1",
    Error: "错误",
    Count: "次数",
    "First id": "首个 id",
  },
};
const heading = (en) => t(en, HEADINGS[en] ?? en);

export function drawReport(name, { rows, unlabelled, notes, report, tables, matrices, html, thresholds }) {
  const { overall, details } = report;
  const headline = {
    accuracy: "Accuracy",
    constant_accuracy: "Constant",
    macro_f1: "Macro F1",
    ece: "ECE",
    span_f1: "Span F1",
  };
  const figures = Object.entries(headline).filter(([key]) => overall[key] !== null);
  const certificate = (question) => thresholds.questions?.find((one) => one.name === question);
  const failed = count(overall.failed);
  return [
    card(
      null,
      h(
        ".row",
        h("h2", name),
        download(t("Save report", "保存报告"), "report.html", html),
        download("JSON", "report.json", JSON.stringify(report)),
      ),
      stats(
        [t("Rows", "行数"), count(rows)],
        ...figures.map(([key, label]) => [heading(label), percent(overall[key])]),
      ),
      overall.failed > 0 &&
        h(
          "p.problem",
          t(
            `Cases that failed, and are in no metric: ${failed}.`,
            `有 ${failed} 个样本出错，未计入任何指标。`,
          ),
        ),
      notes.map((note) => h("p.notice", note)),
      tables.map((one) => table(one.headings.map(heading), one.rows)),
      h(
        "p.hint",
        t("Brackets hold 95% intervals. ", "括号内为 95% 置信区间。"),
        unlabelled > 0 &&
          t(
            `Rows left out for having no label: ${count(unlabelled)}.`,
            `另有 ${count(unlabelled)} 行没有标签，已跳过。`,
          ),
      ),
    ),
    certificates(thresholds),
    Object.entries(details).map(([question, found], place) =>
      inDetail(question, found, matrices[question], certificate(question), place === 0),
    ),
  ];
}

function certificates({ refusal, questions, rows_needed, file }) {
  const title = t("Certified thresholds", "认证阈值");
  if (refusal) return card(title, h("p.hint", refusal));
  const [error, level] = [questions[0].max_error, questions[0].level].map(
    (share) => `${+(100 * share).toPrecision(6)}%`,
  );

  function explain({ name, min_confidence, rows, accepted, wrong }) {
    const line = (badge, words) => h(".certificate", h("code", name), badge, h("span.hint", words));
    const [all, needed] = [count(rows), count(rows_needed)];
    if (min_confidence !== null) {
      const [some, share] = [count(accepted), percent(accepted / rows)];
      return line(
        h("span.badge.accept", t("confidence ≥ ", "置信度 ≥ "), String(+min_confidence.toPrecision(9))),
        t(
          `Accepts ${some} of ${all} rows (${share}), ${count(wrong)} of them wrong.`,
          `${all} 行中采纳 ${some} 行（${share}），其中 ${count(wrong)} 行有误。`,
        ),
      );
    }
    return line(
      h("span.badge.review", t("Not certified", "未通过认证")),
      rows < rows_needed
        ? t(
            `It takes ${needed} independent rows even with no mistake, and there are ${all}.`,
            `即使全对也需要 ${needed} 行独立数据，目前只有 ${all} 行。`,
          )
        : t(
            `Too few of the ${all} rows are answered both surely and rightly.`,
            `${all} 行中，既有把握又答对的太少。`,
          ),
    );
  }

  return card(
    null,
    h(
      ".row",
      h("h2", title),
      file && download(t("Save thresholds", "保存阈值文件"), "thresholds.json", file),
    ),
    h(
      "p.hint",
      t(
        `With ${level} confidence, at most ${error} of the accepted answers are wrong, if these rows are a random sample of those to come. Trying targets until one passes voids that.`,
        `若这些行是今后数据的随机样本，则有 ${level} 的把握保证：被采纳的答案中错误不超过 ${error}。反复更换目标直到通过，这个保证就不再成立。`,
      ),
    ),
    h("", questions.map(explain)),
  );
}

function inDetail(name, details, matrix, certificate, open) {
  const part = (title, hint, content) => h("section", h("h3", title), h("p.hint", hint), content);
  const mistakes = details.mistakes.map(({ text, id, gold, answer, confidence }) => [
    h("span.text", text),
    id,
    gold,
    answer,
    confidence.toFixed(3),
  ]);
  return h(
    "details.card.detail",
    { open },
    h("summary", h("h2", t("Question ", "问题 "), h("code", name))),
    h(
      ".stack",
      h(
        ".charts",
        part(
          t("Reliability", "校准曲线"),
          t("Below the dashed line the model is too sure.", "落在虚线下方，说明模型过于自信。"),
          reliability(details.reliability),
        ),
        part(
          t("Risk and coverage", "风险与覆盖率"),
          t("Accepting from the most confident down.", "按置信度从高到低依次采纳。"),
          riskCoverage(details.risk_coverage, certificate),
        ),
      ),
      part(
        t("Confusion", "混淆矩阵"),
        t("Labels down, answers across.", "行是标签，列是模型的答案。"),
        confusion(matrix),
      ),
      mistakes.length > 0 &&
        part(
          t("Most confident mistakes", "最自信的错误"),
          t(
            "Check these labels first: some may be the ones that are wrong.",
            "先核对这些标签，错的也可能是标签。",
          ),
          table(
            [t("Text", "文本"), "id", t("Label", "标签"), t("Answer", "答案"), t("Confidence", "置信度")],
            mistakes,
          ),
        ),
    ),
  );
}

function confusion({ columns, rows }) {
  const cells = ({ label, counts }) => {
    const most = Math.max(...counts);
    const cell = (cases, place) =>
      h(columns[place] === label ? "span.cell.right" : "span.cell", { "--share": cases / most }, cases || "");
    return [label, ...counts.map(cell)];
  };
  return table(["", ...columns.map((key) => key ?? t("(others)", "（其他）"))], rows.map(cells), "matrix");
}
