// The served models, and which of them are asked.

import { call } from "./api.js";
import { h, t } from "./dom.js";
import { kept } from "./store.js";
import { field, live, select } from "./widgets.js";

/** What the server says of each model that this key may call, by name. The default is first. */
export const served = new Map();
export const chosen = kept("models", { model: "" });

export async function findModels() {
  const first = await call("/studio/api/info");
  const ask = (name) =>
    name === first.model ? first : call(`/studio/api/info?model=${encodeURIComponent(name)}`);
  served.set(first.model, first);
  for (const info of await Promise.all(Object.keys(first.models).map(ask))) served.set(info.model, info);
  if (!served.has(chosen.model)) chosen.model = first.model;
}

const named = (names) => names.map((name) => [name, name]);
const rivals = () => [...served.keys()].filter((name) => name !== chosen.model);

/** The chosen model, and then the one that a view compares it with. */
export const asked = ({ rival }) => [chosen.model, ...rivals().filter((name) => name === rival)];

export function modelPicker() {
  const about = (name) => {
    const { engine, device, precision, fingerprint } = served.get(name);
    return h("span", { title: fingerprint }, `${engine} · ${device} · ${precision}`);
  };
  return [
    served.size > 1
      ? select(chosen, "model", named([...served.keys()]), { "aria-label": t("Model", "模型") })
      : h("b", { title: chosen.model }, chosen.model),
    live(() => chosen.model, about),
  ];
}

export function rivalPicker(settings) {
  const draw = () => {
    settings.rival = asked(settings)[1] ?? "";
    const options = [["", t("No other model", "不对比")], ...named(rivals())];
    return h(".inline", field(t("Compare with", "对比模型"), select(settings, "rival", options)));
  };
  return served.size > 1 && live(() => chosen.model, draw);
}
