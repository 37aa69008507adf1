// A form that starts a run, and shows where that went wrong.

import { failure } from "./api.js";
import { h, t } from "./dom.js";
import { changed, controlOf, live, problem } from "./widgets.js";

/** Scroll to the top of an element, unless it is in the window. */
export function reveal(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight - 150) element.scrollIntoView({ block: "start" });
}

/** A notice for a result, which appears while `read()` is not what it is now. `text` is what was asked about. */
export function staleness(read, text) {
  const then = JSON.stringify(read());
  const notice = () =>
    h(
      ".notice.stale",
      t("Out of date: edited since this run.", "结果已过时：运行之后内容有改动。"),
      text && h("p.excerpt", t("It was about: ", "当时的文本："), text),
    );
  return live(
    () => JSON.stringify(read()) !== then,
    (stale) => stale && notice(),
  );
}

/** Show an error beside its field, until the next edit. False if the form has no such field. */
export function showBeside(form, error) {
  const named = error.wording?.fields?.map((name) => form.querySelector(`[data-field="${name}"]`));
  const control = error.control ?? (error.at ? controlOf(...error.at) : named?.find(Boolean));
  if (!form.contains(control ?? null)) return false;
  clearBeside(form);
  const said = Object.assign(problem(error), { id: "fault" });
  (control.closest(".pair, .row, .fields, .state, .drop") ?? control.closest(".field") ?? control).after(
    said,
  );
  for (let part = control; (part = part.parentElement?.closest("details"));) part.open = true;
  control.ariaInvalid = "true";
  control.setAttribute("aria-describedby", said.id);
  control.focus({ preventScroll: true });
  said.scrollIntoView({ block: "center" });
  addEventListener("input", () => clearBeside(form), { once: true });
  return true;
}

function clearBeside(form) {
  form.querySelector("#fault")?.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.ariaInvalid = null;
    control.removeAttribute("aria-describedby");
  }
}

/** The browser's own message would be in the browser's language. */
export function checkNumbers(form) {
  const control = form.querySelector("[type=number]:invalid");
  if (!control) return;
  const { min, max, step } = control;
  const [label, whole] = [control.labels[0].firstChild.firstChild.wording, step === "1"];
  const error = failure(
    `${label.en}: enter a ${whole ? "whole " : ""}number from ${min} to ${max}.`,
    `${label.zh}：请输入 ${min} 到 ${max} 之间的${whole ? "整数" : "数字"}。`,
  );
  throw Object.assign(error, { control });
}

/**
 * A form whose button starts `work(signal)`, and stops it when pressed again. Stopping closes the connection,
 * which ends the work on the server. Neither that nor a failure takes anything from `output`.
 */
export function runner(label, output, work, ...children) {
  const [go, halt] = [h("span", label), h("span", t("Stop", "停止"))];
  const submit = h("button.primary", { onclick: stop }, go, halt);
  const form = h(
    "form.runner",
    { novalidate: true, onsubmit: start, onkeydown: shortcut, oninput: () => (typing = true) },
    ...children,
    h(".actions", submit, h("kbd", "Ctrl ↵")),
  );
  let [running, said, typing] = [null, null, false];

  function show() {
    [go.hidden, halt.hidden] = [Boolean(running), !running];
    submit.classList.toggle("running", Boolean(running));
    output.ariaBusy = String(Boolean(running));
  }

  function stop(event) {
    if (!running) return;
    event.preventDefault();
    // Not the second half of a double click, and not Enter in a field, which also clicks this button.
    if (event.detail === 1 || (event.detail === 0 && document.activeElement === submit)) running.abort();
  }

  function shortcut(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    if (event.ctrlKey || event.metaKey || (event.target.matches("textarea.line") && !event.shiftKey)) {
      event.preventDefault();
      form.requestSubmit();
    }
  }

  async function start(event) {
    event.preventDefault();
    if (running) return;
    [running, typing] = [new AbortController(), false];
    said?.remove();
    clearBeside(form);
    show();
    let beside = false;
    try {
      checkNumbers(form);
      await work(running.signal);
    } catch (error) {
      const stopped = running.signal.aborted;
      beside = !stopped && !typing && showBeside(form, error);
      said = stopped ? h("p.notice", { role: "status" }, t("Stopped.", "已停止。")) : problem(error);
      if (!beside) output.prepend(said);
    }
    running = null;
    show();
    changed("change"); // the draft may have been edited meanwhile
    if (!beside && !typing) reveal(output);
  }

  show();
  return form;
}
