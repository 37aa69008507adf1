// What the compiler must accept and refuse. This is checked, never run.

import {
  Client,
  Item,
  type JueceError,
  band,
  choice,
  confident,
  loadThresholds,
  noul,
  score,
  strictest,
} from "juece";

const client = new Client();
const questions = {
  dept: choice("Who handles this?", { billing: "Payments", sales: "New orders" }),
  floor: choice("Which floor?", ["2", "1"]),
  year: choice("Which year?", [
    ["2024", "now"],
    ["2023", { past: true }],
  ]),
  urgent: noul("Is it urgent?"),
  anger: score("How angry?", ["calm", "furious"]),
  stars: score("How was it?", { 1: "awful", 3: "fair", 5: "great" }),
};

const { answers } = await client.decide({ text: "…" }, questions);
answers.dept.choice satisfies "billing" | "sales";
answers.floor.choice satisfies "2" | "1";
answers.year.choice satisfies "2024" | "2023";
answers.urgent.noul satisfies number;
answers.anger.score satisfies number;
answers.stars.score satisfies number;
// @ts-expect-error: no such question
answers.other;
// @ts-expect-error: a choice has no probability of yes
answers.dept.noul;
// @ts-expect-error: no such option
answers.dept.probabilities.get("legal");

(await client.tournament("…", questions.dept)).answer.choice satisfies "billing" | "sales";
// @ts-expect-error: only a choice can be played
await client.tournament("…", questions.urgent);

for await (const item of client.decideStream(["…", new Item("mine", { text: "…" })], questions)) {
  // @ts-expect-error: the error comes first
  item.result.answers;
  if (!item.error) item.result.answers.urgent.noul satisfies number;
}

const policy = strictest(
  band("urgent", { review: 0.3, reject: 0.8 }),
  confident("dept", 0.5, { billing: 0.7 }),
);
policy(await client.decide("…", questions, { model: "support" }).catch((error: JueceError) => error));
policy(await client.tournament("…", questions.dept)).route satisfies "accept" | "review" | "reject";
for await (const item of client.decideStream([new Item("mine", "…", { questions })])) {
  loadThresholds("thresholds.json", questions).dept?.(item);
}
// @ts-expect-error: spans have no route
policy(await client.extract("…", ["name"]));
