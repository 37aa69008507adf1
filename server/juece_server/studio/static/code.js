// A call as code to copy, and its reply.

import { call } from "./api.js";
import { fill, h, t } from "./dom.js";
import { button, problem, segments } from "./widgets.js";

const TOOLS = [
  ["python", "Python"],
  ["curl", "curl"],
  ["grpcurl", "grpcurl"],
  ["reply", "JSON"],
];
let tool = "python";

export function code(request, reply) {
  const [source, copied] = [h("pre", { tabindex: 0 }), h("span.hint", { role: "status" })];
  const written = call("/studio/api/code", { ...request, url: new URL(".", location).href }).catch(problem);

  async function choose(chosen) {
    tool = chosen;
    const snippets = await written; // or the element that says why there are none
    fill(source, tool === "reply" ? JSON.stringify(reply, null, 2) : (snippets[tool] ?? snippets));
    fill(copied);
  }

  async function copy() {
    getSelection().selectAllChildren(source);
    try {
      await navigator.clipboard.writeText(source.textContent);
      fill(copied, t("Copied", "已复制"));
    } catch {
      // Browsers keep the clipboard from a page on plain HTTP, unless it is on localhost.
      fill(copied, t("Press Ctrl+C", "请按 Ctrl+C"));
    }
  }

  choose(tool);
  const tools = segments(t("The call as code", "调用代码"), TOOLS, tool, choose);
  return h("section.card.code", h(".row", tools, copied, button("quiet", t("Copy", "复制"), copy)), source);
}
