// Above the Playground's form: opening and saving a task, and the drafts that were put aside.

import { encoded, follow } from "./api.js";
import { taskOf } from "./calls.js";
import { checkTask } from "./checks.js";
import { fill, h, t } from "./dom.js";
import { blank, example, namesIn, open, workspace } from "./drafts.js";
import { checkNumbers, showBeside } from "./runner.js";
import { button, changed, live, problem, save } from "./widgets.js";

export function toolbar(kind) {
  const said = h("");

  async function read({ target }) {
    const [file] = target.files;
    if (!file) return;
    fill(said, h("p.hint", t("Reading the file…", "正在读取文件…")));
    try {
      const task = await follow("/studio/api/task", { task: await encoded(file) });
      const { state, json } = workspace.drafts[task.kind]; // a task has no text
      open({ ...blank(task.kind, state), json, ...task });
      fill(said);
    } catch (error) {
      fill(said, problem(error));
    }
    target.value = ""; // so that the same file can be chosen again
  }

  function write({ target }) {
    try {
      checkNumbers(target.form);
      checkTask(workspace.drafts[kind]);
      save("task.json", taskOf(workspace.drafts[kind]));
    } catch (error) {
      showBeside(target.form, error);
    }
  }

  const bar = h(
    ".toolbar",
    h("label.link", h("input", { type: "file", onchange: read }), t("Open a task", "打开任务")),
    kind !== "slots" && button("link", t("Save the task", "保存任务"), write),
    button("link", t("Back to the example", "恢复示例"), () => open(example(kind))),
  );
  const earlier = live(
    () => workspace.earlier,
    (drafts) => drafts.filter((draft) => draft.kind === kind).map(putAside),
  );
  return [bar, said, earlier];
}

function putAside(draft) {
  function discard() {
    workspace.earlier = workspace.earlier.filter((one) => one !== draft);
    changed();
  }

  return h(
    ".aside",
    h("b", t("Earlier draft", "之前的草稿")),
    h("span.excerpt", [draft.state, ...namesIn(draft)].join(" · ")),
    button("link", t("Bring back", "找回"), () => open(draft)),
    button("remove", "×", discard, { "aria-label": t("Discard this draft", "丢弃这份草稿") }),
  );
}
