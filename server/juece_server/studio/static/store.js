// What the user has typed, kept in the browser. Never the key, a file or a result.

import { fill, h, t } from "./dom.js";
import { button, onChange } from "./widgets.js";

// A tab has its own copy, so that no other tab's overwrites it. A new tab starts from the last that was edited.
const [NAME, STORES] = ["juece.work.1", [sessionStorage, localStorage]];
let written = sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);
let cleared = false;
const work = JSON.parse(written ?? "{}");
const warning = h("");

/** An object whose fields outlast a reload. */
export const kept = (name, defaults) => (work[name] = { ...defaults, ...work[name] });

onChange(() => {
  const text = JSON.stringify(work);
  if (cleared || text === written) return;
  written = text;
  try {
    for (const store of STORES) store.setItem(NAME, text);
    fill(warning);
  } catch {
    const said = t(
      "The browser has no room for these drafts, so a reload would lose the latest changes.",
      "浏览器存不下这些草稿，刷新页面会丢失最近的修改。",
    );
    fill(warning, h("p.notice", { role: "alert" }, said));
  }
});

function clear() {
  cleared = true;
  for (const store of STORES) store.removeItem(NAME);
  location.reload();
}

export function footer() {
  const element = h("footer");
  const offer = () =>
    fill(
      element,
      t("Your drafts are kept in this browser.", "你的草稿保存在这个浏览器里。"),
      button("link", t("Clear drafts", "清除草稿"), confirm),
    );
  const confirm = () =>
    fill(
      element,
      t("Delete all your drafts, texts and results?", "删除全部草稿、文本和结果？"),
      button("link", t("Delete", "删除"), clear),
      button("link", t("Cancel", "取消"), offer),
    ).lastChild.focus();
  return { warning, element: offer() };
}
