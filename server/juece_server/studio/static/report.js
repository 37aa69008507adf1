// The result of an evaluation.

import { drawCertificates } from "./certificates.js";
import { reliability, riskCoverage } from "./charts.js";
import { reworded } from "./complaints.js";
import { count, fill, h, percent, t } from "./dom.js";
import { HEADINGS } from "./messages.js";
import { card, download, segments, stats, table } from "./widgets.js";

const heading = (en) => t(en, HEADINGS[en] ?? en);

/** A cell of the server's, with its interval on a line below. */
function figure(cell) {
  const [, value, low, high] = cell.match(/^([\d.%+-]+) \((\S+) to (\S+)\)$/) ?? [];
  return value ? [value, h("small", t(` (${low} to ${high})`, `（${low} 至 ${high}）`))] : cell;
}

function drawTable({ headings, rows }) {
  const first = (cell, place) => {
    if (headings[0] === "Error") return t(reworded(cell));
    return cell === "All" && place === rows.length - 1 && place > 1 ? t("All", "全部") : cell;
  };
  return table(
    headings.map(heading),
    rows.map(([cell, ...others], place) => [first(cell, place), ...others.map(figure)]),
  );
}

const isComparison = ({ headings }) => headings[0] === "Comparison";

/** One model's report, or a comparison of two with a switch between their reports. */
export function drawResult(name, { models, ...file }, task) {
  if (models.length === 1) return drawReport(name, file, models[0], task);
  const shown = h(".stack");
  const choose = (place) => fill(shown, drawReport(name, file, models[place], task));
  const names = models.map(({ report }, place) => [place, report.model]);
  return [drawComparison(...models), segments(t("Report", "报告"), names, 0, choose, "chips"), choose(0)];
}

function drawComparison(first, second) {
  const [one, other, { comparison }] = [first.report.model, second.report.model, second.report];
  const title = t(`${one} and ${other}`, `${one} 与 ${other} 对比`);
  if (!comparison) {
    return card(title, h("p.notice", t("No row was answered by both.", "没有哪一行是两个模型都答出的。")));
  }
  const [paired, changed, fixed, broken] = ["paired", "changed", "fixed", "broken"].map((key) =>
    count(comparison[key]),
  );
  const rows = second.tables
    .find(isComparison)
    .rows.map(([metric, ...cells]) => [heading(metric), ...cells.map(figure)]);
  return h(
    "section.card.comparison",
    h("h2", title),
    table([t("Metric", "指标"), one, other, t("Difference", "差值")], rows),
    h(
      "p.hint",
      t(
        `Of ${paired} cases that both answered, ${changed} differ: only ${one} is right on ${broken}, and only ${other} on ${fixed}. A difference whose interval holds 0 may be chance.`,
        `两者都答出的 ${paired} 个样本中有 ${changed} 个答案不同：${broken} 个只有 ${one} 答对，${fixed} 个只有 ${other} 答对。差值的区间若包含 0，可能只是偶然。`,
      ),
    ),
  );
}

function drawReport(name, { rows, unlabelled, notes }, { report, tables, matrices, html, thresholds }, task) {
  const { overall, details } = report;
  const headline = {
    accuracy: "Accuracy",
    constant_accuracy: "Constant",
    macro_f1: "Macro F1",
    ece: "ECE",
    span_f1: "Span F1",
  };
  const figures = Object.entries(headline).filter(([key]) => overall[key] !== null);
  const certificate = (question) => thresholds.certificates?.find((one) => one.name === question);
  const failed = count(overall.failed);
  return [
    card(
      null,
      h(
        ".row",
        h("h2", name),
        h("span.hint", report.model),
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
      notes.map((note) => h("p.notice", t(reworded(note)))),
      tables.filter((one) => !isComparison(one)).map(drawTable),
      h(
        "p.hint",
        t("Brackets hold 95% intervals. ", "括号内为 95% 置信区间。"),
        overall.constant_accuracy !== null &&
          t(
            "Constant is the score of giving every row the same answer. ",
            "“固定答案”是对每一行都给同一个答案的得分。",
          ),
        overall.micro_f1 !== null &&
          t(
            "Accuracy counts a row of tags as right only if all are. ",
            "多选题要每一项都对，才算这一行答对。",
          ),
        unlabelled > 0 &&
          t(
            `Rows left out for having no label: ${count(unlabelled)}.`,
            `另有 ${count(unlabelled)} 行没有标签，已跳过。`,
          ),
      ),
    ),
    drawCertificates(thresholds, task),
    Object.entries(details).map(([question, found], place) =>
      inDetail(question, found, matrices[question], certificate(question), place === 0),
    ),
  ];
}

function inDetail(name, details, matrix, certificate, open) {
  const part = (title, hint, content) => h("section", h("h3", title), h("p.hint", hint), content);
  const mistakes = details.mistakes.map(({ text, id, gold, answer, confidence }) => [
    h("span.text", text),
    gold,
    answer,
    confidence.toFixed(3),
    id,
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
            [t("Text", "文本"), t("Label", "标签"), t("Answer", "答案"), t("Confidence", "置信度"), "id"],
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
