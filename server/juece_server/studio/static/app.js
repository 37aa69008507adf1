// The frame around the views.

import { call } from "./api.js";
import { fill, h, language, setLanguage, t } from "./dom.js";
import { useExamples } from "./drafts.js";
import { evaluation } from "./evaluation.js";
import { load } from "./load.js";
import { findModels, modelPicker } from "./models.js";
import { playground } from "./playground.js";
import { robustness } from "./robustness.js";
import { scenarios } from "./scenarios.js";
import { footer } from "./store.js";
import { button, changed, problem } from "./widgets.js";

// A view is built once and then only hidden, so that its results and its running work outlast a visit elsewhere.
const VIEWS = {
  playground: [playground, t("Playground", "实验台")],
  scenarios: [scenarios, t("Scenarios", "应用场景")],
  robustness: [robustness, t("Robustness", "鲁棒性")],
  evaluation: [evaluation, t("Evaluation", "评测")],
  load: [load, t("Load test", "压测")],
};

const [main, model] = [h("main"), h(".model")];
const links = Object.entries(VIEWS).map(([name, [, title]]) => h("a", { href: `#${name}` }, title));
const otherLanguage = button(
  "quiet",
  t("中文", "English"),
  () => setLanguage(language === "en" ? "zh" : "en"),
  { lang: t("zh", "en") },
);
const markLanguage = () => (document.documentElement.lang = language === "zh" ? "zh-Hans" : "en");

async function start() {
  const [examples] = await Promise.all([call("/studio/scenarios.json"), findModels()]);
  useExamples(examples);
  fill(model, modelPicker());
  const views = Object.values(VIEWS).map(([build]) => build(examples));
  fill(main, views);

  function show() {
    const chosen = Math.max(
      links.findIndex((link) => link.hash === location.hash),
      0,
    );
    views.forEach((element, place) => {
      element.hidden = place !== chosen;
      links[place].ariaCurrent = place === chosen ? "page" : null;
    });
    return views[chosen];
  }

  addEventListener("hashchange", () => {
    show().querySelector("h1").focus();
    changed("change"); // a link may have chosen another kind of call
  });
  addEventListener("language", () => changed("change"));
  show();
}

function tryToStart() {
  start().catch((error) =>
    fill(main, h(".stack", problem(error), button("quiet", t("Try again", "重试"), tryToStart))),
  );
}

// A file that misses its box would otherwise replace the page, and all results with it.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) =>
      event.dataTransfer.types.includes("Files") && event.target.type !== "file" && event.preventDefault(),
  );
}
addEventListener("language", markLanguage);
markLanguage();
const keeping = footer();
document.body.append(
  h(
    "header.top",
    h("span.brand", h("img", { src: "studio/icon.svg", alt: "" }), h("b", "Juece"), "Studio"),
    h("nav", links),
    model,
    h("a.reference", { href: "docs", target: "_blank" }, "API"),
    otherLanguage,
  ),
  keeping.warning,
  main,
  keeping.element,
);
tryToStart();
