import { follow } from "./api.js";
import { callOf } from "./calls.js";
import { histogram } from "./charts.js";
import { checkCall } from "./checks.js";
import { count, figure, fill, h, t } from "./dom.js";
import { KINDS, borrowed, summary } from "./drafts.js";
import { chosen, served } from "./models.js";
import { reveal, runner, staleness } from "./runner.js";
import { kept } from "./store.js";
import { card, empty, heading, number, stats, table } from "./widgets.js";

export function load() {
  const settings = kept("load", { callers: 4, seconds: 10 });
  const draft = () => borrowed(...Object.keys(KINDS));
  const [history, runs] = [h(""), []];
  const output = h(
    ".output",
    empty(
      t("How fast is this server?", "这台服务器有多快？"),
      t(
        "Each caller sends its next call as soon as the last is answered.",
        "每个并发调用方收到回复后，立即发出下一次调用。",
      ),
    ),
  );

  async function run(signal) {
    checkCall(draft(), [chosen.model]);
    const [{ callers, seconds }, { kind, state }, { model }] = [settings, draft(), chosen];
    const meter = h("progress", { max: seconds, value: 0, "aria-label": t("Progress", "进度") });
    const [figures, earlier] = [h(".stack"), [...output.children]];
    let measured = {};
    const show = (found) => {
      meter.value = found.seconds;
      fill(figures, drawFigures((measured = found)));
    };
    reveal(
      fill(
        output,
        staleness(() => [draft(), chosen, settings], state),
        card(null, meter, figures),
      ),
    );
    try {
      show(await follow("/studio/api/load", { ...callOf(draft(), model), callers, seconds }, signal, show));
    } finally {
      // What was measured stands, though the test was stopped or a call failed.
      meter.remove();
      if (measured.calls) runs.unshift({ kind, model, callers, ...measured });
      else fill(output, earlier);
      fill(history, runs.length > 0 && drawRuns(runs));
    }
  }

  const form = runner(
    t("Start", "开始压测"),
    output,
    run,
    summary(draft),
    h(
      ".fields",
      number(t("Callers at once", "并发数"), settings, "callers", 1, 64),
      number(t("Seconds", "持续秒数"), settings, "seconds", 1, 60),
    ),
    h(
      "p.hint",
      t(
        "Each call's text starts with a new number, so the cache cannot answer it. Times cover the queue and the model, not the network. Other callers' short calls go first.",
        "每次调用的文本都以一个新数字开头，因此不会命中缓存。耗时包含排队和模型计算，不含网络。其他用户的短请求优先处理。",
      ),
    ),
  );
  return h(
    "",
    heading(
      t("Load test", "压测"),
      t(
        "Repeat a call for up to a minute, and measure latency and throughput.",
        "在一分钟以内反复发起同一种调用，测量延迟和吞吐量。",
      ),
    ),
    h(".columns", card(null, form), h(".stack", output, history)),
  );
}

function drawRuns(runs) {
  const headings = [
    t("Call", "调用"),
    t("Callers", "并发数"),
    t("Seconds", "秒数"),
    t("Calls", "调用次数"),
    t("Calls/s", "每秒调用"),
    "p50 ms",
    "p99 ms",
  ];
  const row = ({ kind, model, callers, seconds, calls, calls_per_second, latency_ms }) => [
    [t(KINDS[kind]), served.size > 1 && ` · ${model}`],
    callers,
    figure(seconds),
    count(calls),
    ...[calls_per_second, latency_ms.p50, latency_ms.p99].map(figure),
  ];
  return card(t("Runs so far", "历次结果"), table(headings, runs.map(row)));
}

function drawFigures(found) {
  if (!found.calls) return h("p.hint", t("Waiting for the first answer…", "正在等待第一个回复…"));
  return [
    stats(
      [t("Calls a second", "每秒调用"), figure(found.calls_per_second)],
      [t("Tokens computed a second", "每秒计算 token"), count(found.tokens_per_second)],
      [t("Calls", "调用次数"), count(found.calls)],
      [t("Time", "用时"), figure(found.seconds), "s"],
    ),
    stats(
      ...Object.entries(found.latency_ms).map(([name, ms]) => [
        name === "max" ? t("Slowest", "最慢") : name,
        figure(ms),
        "ms",
      ]),
    ),
    histogram(found.histogram),
  ];
}
