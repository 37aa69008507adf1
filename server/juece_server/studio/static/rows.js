// A list of keys and descriptions, which takes rows pasted from a spreadsheet.

import { filled } from "./calls.js";
import { count, fill, h, t } from "./dom.js";
import { bound, button, changed, live, standFor } from "./widgets.js";

const LISTS = {
  choice: { key: { en: "Key", zh: "键" }, add: { en: "Add an option", zh: "添加候选项" } },
  tags: { key: { en: "Key", zh: "键" }, add: { en: "Add a tag", zh: "添加候选项" } },
  score: { key: { en: "Value", zh: "分值" }, add: { en: "Add a level", zh: "添加等级" } },
  types: { key: { en: "Type", zh: "类型" }, add: { en: "Add a type", zh: "添加类型" } },
};
const CELL = /(?:"((?:[^"]|"")*)"|([^\t\n]*))(\t|\n|$)/gy;

/** Spreadsheets quote a cell that holds a line break or a tab, and some one that holds a quotation mark. */
function cellsOf(text) {
  const table = [[]];
  for (const [, quoted, plain, end] of text.replace(/\r\n?/g, "\n").matchAll(CELL)) {
    const cell = plain ?? (/["\t\n]/.test(quoted) ? quoted.replaceAll('""', '"') : `"${quoted}"`);
    table.at(-1).push(cell.trim());
    if (end === "\n") table.push([]);
    if (!end) break;
  }
  return filled(table);
}

const asKey = (cell) => cell.replace(/\s+/g, " ");

function insert(field, text) {
  field.setRangeText(text, field.selectionStart, field.selectionEnd, "end");
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

export function rows(items, kind) {
  const [list, said] = [h(`.pairs.of-${kind}`), h(".pasted", { role: "status" })];
  const add = button("add", t(LISTS[kind].add), () => edit([...items, ["", ""]], items.length));

  /** Each offer is a label, and the rows that it would give instead. */
  function edit(next, focused, words, ...offers) {
    const before = [...items];
    items.length = 0;
    for (const one of next) items.push(one);
    fill(list, items.map(row));
    const offer = ([label, other]) => button("link", label, () => edit(other, 0));
    fill(said, words && [words, [...offers, [t("Undo", "撤销"), before]].map(offer)]);
    (list.children[focused]?.querySelector("textarea") ?? add).focus();
    changed();
  }

  function paste(event, place, inKey) {
    const text = event.clipboardData.getData("text");
    const table = cellsOf(text);
    const oneColumn = table.every((cells) => cells.length === 1);
    // Such a text is the browser's to paste: a word, or a description of several lines.
    if (!/[\t\n]/.test(text) || !table.length || (oneColumn && table[1] && !inKey && kind !== "score"))
      return;
    event.preventDefault();
    if (oneColumn && !table[1]) return insert(event.target, inKey ? asKey(table[0][0]) : table[0][0]);
    const areLevels = oneColumn && kind === "score" && (!inKey || table.some(isNaN));
    addRows(
      table.map(([first, ...others]) =>
        areLevels ? ["", first] : [asKey(first), others.filter(Boolean).join(" ")],
      ),
      place,
    );
  }

  function addRows(pasted, place) {
    if (pasted.length === 1)
      return edit(items.with(place, pasted[0]), place, t("1 row was pasted.", "已粘贴 1 行。"));
    const isBlank = !filled([items[place]]).length;
    const both = items.toSpliced(place, isBlank ? 1 : 0, ...pasted);
    const [number, others] = [count(pasted.length), filled(items).length];
    if (!others) return edit(pasted, 0, t(`${number} rows were pasted.`, `已粘贴 ${number} 行。`));
    if (place === 0 && !isBlank) {
      const words = t(
        `${number} pasted rows replaced ${others}.`,
        `已用粘贴的 ${number} 行替换原有的 ${others} 行。`,
      );
      return edit(pasted, 0, words, [t("Keep both", "两者都保留"), both]);
    }
    const words = t(
      `${number} pasted rows were added to ${others}.`,
      `已在原有的 ${others} 行之外加入 ${number} 行。`,
    );
    edit(both, place, words, [t("Keep only those", "只保留粘贴的"), pasted]);
  }

  function row(item, place) {
    const cell = (selector, column, label, more) =>
      bound(selector, item, column, { rows: 1, "aria-label": t(label), placeholder: t(label), ...more });
    const pasting = (inKey) => ({ onpaste: (event) => paste(event, place, inKey) });
    return h(
      ".pair",
      cell("textarea.line.mono", 0, LISTS[kind].key, {
        spellcheck: "false",
        ...pasting(true),
        ...(kind === "score" && { placeholder: String(place) }),
      }),
      cell("textarea.line", 1, { en: "Description", zh: "说明" }, pasting(false)),
      kind === "tags" &&
        cell("input.threshold", 2, { en: "Threshold", zh: "阈值" }, { inputmode: "decimal" }),
      button("remove", "×", () => edit(items.toSpliced(place, 1), place), {
        "aria-label": t("Remove the row", "删除这一行"),
      }),
    );
  }

  const clear = () => edit([["", ""]], 0, t("The rows were cleared.", "已清空。"));
  const size = live(
    () => (kind === "score" ? items : filled(items)).length,
    (number) => h("b.size", t(`${count(number)} row${number === 1 ? "" : "s"}`, `共 ${count(number)} 行`)),
  );
  list.addEventListener("input", () => fill(said)); // an offer would undo this edit too
  const hint = t(
    "Paste from a spreadsheet into the first row to replace them.",
    "从表格复制多行，粘贴到第一行即可全部替换。",
  );
  return h(
    ".rows",
    h(".row", size, h("span.hint", hint), button("link", t("Clear", "清空"), clear)),
    said,
    fill(list, items.map(row)),
    standFor(add, items, "add"),
  );
}
