// The thresholds that an evaluation has certified, or why it has not.

import { reworded } from "./complaints.js";
import { count, h, percent, t } from "./dom.js";
import { card, download } from "./widgets.js";

/** `task` is the file that the questions went as, if they were the Playground's. */
export function drawCertificates({ refusal, certificates, rows_needed, file }, task) {
  const saveTask = task && download(t("Save the task", "保存任务"), "task.json", task);
  const title = file
    ? t("Certified thresholds", "已认证的阈值")
    : t("No threshold is certified", "没有通过认证的阈值");
  const top = h(
    ".row",
    h("h2", title),
    file && download(t("Save thresholds", "保存阈值文件"), "thresholds.json", file),
    saveTask,
  );
  if (refusal) return card(null, top, h("p.hint", t(reworded(refusal))));
  const [error, level] = [certificates[0].max_error, certificates[0].level].map(
    (share) => `${+(100 * share).toPrecision(6)}%`,
  );
  const promise = t(
    `Where there is a threshold, at most ${error} of the answers that it accepts are wrong, with ${level} confidence, if these rows are a random sample of those to come. Trying targets until one passes voids that. A threshold holds only for this task and model.`,
    `对于有阈值的问题，若这些行是今后数据的随机样本，则有 ${level} 的把握保证：被采纳的答案中错误不超过 ${error}。反复更换目标直到通过，这个保证就不再成立。阈值只对这个任务和这个模型有效。`,
  );
  const target = t(
    `These rows do not show that any answer can go unreviewed. The target was ${error} wrong, at a level of ${level}.`,
    `这些行不足以说明有答案可以免于复核。设定的目标是：错误率上限 ${error}，置信水平 ${level}。`,
  );
  return card(
    null,
    top,
    h("p.hint.promise", file ? promise : target),
    h(
      "",
      certificates.map((one) => explain(one, rows_needed)),
    ),
  );
}

function explain({ name, tag, min_confidence, rows, accepted, wrong, left_out }, rows_needed) {
  const [all, needed, related] = [rows, rows_needed, left_out].map(count);
  const line = (badge, words) =>
    h(
      ".certificate",
      h("code", name, tag !== null && [": ", tag]),
      badge,
      h(
        "span.hint",
        words,
        left_out > 0 &&
          t(
            ` Rows left out for sharing an id or a parent with another: ${related}.`,
            `另有 ${related} 行因与其他行的 id 或 parent 相同而未计入。`,
          ),
      ),
    );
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
