import { drawOutcomes, outcomeOf } from "./answers.js";
import { call } from "./api.js";
import { callOf } from "./calls.js";
import { checkCall, lackNotices } from "./checks.js";
import { code } from "./code.js";
import { fill, h, t } from "./dom.js";
import { KINDS, example, isExample, workspace } from "./drafts.js";
import { editor } from "./editor.js";
import { asked, rivalPicker } from "./models.js";
import { runner, staleness } from "./runner.js";
import { toolbar } from "./tasks.js";
import { card, empty, heading, live, segments } from "./widgets.js";

export function playground() {
  const labels = Object.entries(KINDS).map(([kind, label]) => [kind, t(label)]);
  const kinds = segments(
    t("Kind of call", "调用类型"),
    labels,
    workspace.kind,
    (kind) => (workspace.kind = kind),
  );
  const panes = Object.fromEntries(labels.map(([kind]) => [kind, pane(kind)]));

  function form(kind) {
    kinds.querySelectorAll("input")[Object.keys(KINDS).indexOf(kind)].checked = true;
    return panes[kind].form;
  }

  const kind = () => workspace.kind;
  return h(
    "",
    heading(
      t("Playground", "实验台"),
      t(
        "Ask about any text, and see the probability of every option.",
        "对任意文本提问，查看每个候选项的概率。",
      ),
    ),
    h(
      ".columns.even",
      card(null, kinds, rivalPicker(workspace), live(kind, form)),
      live(kind, (chosen) => panes[chosen].output),
    ),
  );
}

/** Each kind of call has its own form and results, and its run goes on while another is shown. */
function pane(kind) {
  const [draft, models] = [() => workspace.drafts[kind], () => asked(workspace)];
  const output = h(
    ".output",
    empty(
      t("Probabilities appear here", "概率会显示在这里"),
      t("Change anything, or run the example as it is.", "随意修改，或者直接运行这个示例。"),
    ),
  );
  let used = false;

  /** The example follows the page's language, until it is edited or run. */
  function follow() {
    if (!used && isExample(draft())) workspace.drafts[kind] = example(kind);
  }

  async function run(signal) {
    checkCall(draft(), models());
    used = true;
    const [sent, outcomes] = [structuredClone(draft()), []]; // the user may go on typing
    const requests = models().map((model) => callOf(sent, model));
    const stale = staleness(() => [draft(), models()], sent.state);
    // In turn, so that neither model's time holds the other's.
    for (const request of requests)
      outcomes.push(outcomeOf(sent, await call(request.route, request.call, signal)));
    fill(output, stale, drawOutcomes(outcomes), code(requests[0], outcomes[0].reply));
  }

  follow();
  addEventListener("language", follow);
  const form = runner(
    t("Run", "运行"),
    output,
    run,
    toolbar(kind),
    lackNotices(draft, models),
    live(draft, editor),
  );
  return { form, output };
}
