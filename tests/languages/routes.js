// Prints the outcome of each case that test_routes.py sends.

import { json } from "node:stream/consumers";
import { fromJson } from "@bufbuild/protobuf";
import { JueceError, band, confident, loadThresholds, strictest } from "juece";
import * as pb from "juece/v1";
import { readDecide, readTournament } from "./dist/results.js";

const value = (given) => (given?.json === undefined ? given?.text : new JsonText(given.json));

function question({ name, instructions, ...kind }) {
  const [[type, { options, levels, valuedLevels, trueDescription, falseDescription }]] = Object.entries(kind);
  const described = (options ?? valuedLevels)?.map((one) => [one.key ?? one.value, value(one.description)]);
  const sides = { true: value(trueDescription), false: value(falseDescription) };
  const criteria = described ? new Map(described) : (levels?.map(value) ?? sides);
  const cuts = kind.tags && { thresholds: Object.fromEntries(kind.tags.thresholds.map(Object.values)) };
  return [name, { type, instructions: value(instructions), criteria, ...cuts }];
}

function policyOf(given) {
  if (given.band) return band(given.band, given);
  if (given.confident) return confident(given.confident, given.at_least, given.by_option);
  if (given.strictest) return strictest(...given.strictest.map(policyOf));
  const settings = { orders: given.request.orders ?? undefined, fingerprint: given.fingerprint ?? undefined };
  const asked = Object.fromEntries(given.request.questions.map(question));
  return loadThresholds(given.path, asked, settings)[given.certified];
}

for (const { policy, streamed, decide, tournament, error: failed } of await json(process.stdin)) {
  const error = failed && new JueceError(failed.code, failed.message);
  const result = decide
    ? readDecide(fromJson(pb.DecideResponseSchema, decide))
    : tournament && readTournament(fromJson(pb.TournamentResponseSchema, tournament));
  try {
    const made = policyOf(policy);
    const { route, rule, answer } = made(streamed ? { id: "0", result, error } : (error ?? result));
    print([route, policy.unsure ? made.unsure(answer).join(" ") : rule]);
  } catch (refusal) {
    print([Code[refusal.code] ?? refusal.name, refusal.message]);
  }
}
