# Python, TypeScript and Go must each give these routes and errors.
#
# A case is [policy, reply, outcome]. The outcome is a route with its rule, or an error's code with words from its
# message. A reply has each question's probabilities, a bare number being a yes, or else a ranking or an error.
# A tag has its probability and its threshold. A policy with `unsure` gives that method's tags in place of its rule.
# Each is also tried as a stream's item.

band: &band {band: q, review: 0.3, reject: 0.8}
unwanted: &unwanted {band: q, review: 0.6, reject: 0.6000000000000001, options: [a, b, c]}
tiers: &tiers {confident: q, at_least: 0.5, by_option: {pay: 0.75}}
both: &both {strictest: [*band, {band: r, review: 0.3, reject: 0.8}]}
down: &down {error: UNAVAILABLE}
sure: &sure {team: {b: 0.75, a: 0.25}, urgent: 1}

# A `certified` policy loads this file for these questions. `file` and `questions` replace a text in either.
file: |
  {"format": "juece-thresholds", "version": 1, "model": "m", "fingerprint": "abc", "orders": 1, "questions": [
   {"name": "team", "type": "choice", "instructions": "谁处理？", "options": [["b", "money"], ["a", "null"]],
    "min_confidence": 0.5, "max_error": 0.02, "level": 0.95, "rows": 500, "accepted": 300, "wrong": 1},
   {"name": "urgent", "type": "noul", "instructions": "", "options": [["false", "否"], ["true", "today"]],
    "min_confidence": null, "max_error": 0.1, "level": 0.9, "rows": 20, "accepted": 0, "wrong": 0},
   {"name": "stars", "type": "score", "instructions": "How?",
    "options": [["-1", "bad"], ["0", "dull"], ["1e-05", "poor"], ["0.5", "fair"], ["1000000000000000", "good"]],
    "min_confidence": 0, "max_error": 0.2, "level": 0.9, "rows": 50, "accepted": 50, "wrong": 2},
   {"name": "anger", "type": "score", "options": [["0", "calm"], ["1", "[true]"]],
    "instructions": "{\"9\":[1.0,100.0,1e-07,1e+16,0,-0.0,12345678901234567891],\"1\":\"é <\\b\\u0001\\\"/😀\u2028\"}",
    "min_confidence": 1, "max_error": 0.3, "level": 0.9, "rows": 60, "accepted": 30, "wrong": 3},
   {"name": "mood", "type": "tags", "instructions": "", "options": [["joy", ""], ["rage", ""], ["fear", ""]],
    "thresholds": [["joy", 0.125], ["rage", 0.25]],
    "min_confidence": 0.25, "max_error": 0.4, "level": 0.9, "rows": 70, "accepted": 30, "wrong": 4, "tags": {
     "joy": {"min_confidence": 0.75, "max_error": 0.4, "level": 0.9, "rows": 70, "accepted": 9, "wrong": 0},
     "rage": {"min_confidence": 0.125, "max_error": 0.4, "level": 0.9, "rows": 70, "accepted": 9, "wrong": 0},
     "fear": {"min_confidence": null, "max_error": 0.4, "level": 0.9, "rows": 70, "accepted": 0, "wrong": 0}}}]}
questions: |
  [{"name": "team", "instructions": {"text": "谁处理？"}, "choice": {"options": [
     {"key": "b", "description": {"text": "money"}}, {"key": "a", "description": {"json": "null"}}]}},
   {"name": "urgent", "instructions": {"json": " null"}, "noul": {"trueDescription": {"text": "today"}}},
   {"name": "more", "noul": {}},
   {"name": "mood", "tags": {"options": [{"key": "joy"}, {"key": "rage"}, {"key": "fear"}],
     "thresholds": [{"key": "rage", "probability": 0.25}, {"key": "joy", "probability": 0.125}]}},
   {"name": "stars", "instructions": {"json": "\"How\\u003f\""}, "score": {"valuedLevels": [
     {"value": -1, "description": {"text": "bad"}}, {"value": -0.0, "description": {"text": "dull"}},
     {"value": 0.00001, "description": {"text": "poor"}}, {"value": 0.5, "description": {"text": "fair"}},
     {"value": 1e15, "description": {"text": "good"}}]}},
   {"name": "anger", "score": {"levels": [{"text": "calm"}, {"json": "[ true ]"}]}, "instructions": {"json":
     "{ \"9\": [1.00, 1E2, 0.0000001, 1e16, -0, -0.0, 12345678901234567891],\n \"1\": \"\\u00e9 \\u003c\\u0008\\u0001\\\"\\/\\ud83d\\ude00\\u2028\"}"}}]

cases:
  # Bands
  - [*band, {q: 0}, {accept: "q: P(true) < 0.3"}]
  - [*band, {q: 0.29999999999999993}, {accept: "q: P(true) < 0.3"}]
  - [*band, {q: 0.3}, {review: "q: 0.3 <= P(true) < 0.8"}]
  - [*band, {q: 0.7999999999999999}, {review: "q: 0.3 <= P(true) < 0.8"}]
  - [*band, {q: 0.8}, {reject: "q: P(true) >= 0.8"}]
  - [{band: q, review: 0, reject: 0}, {q: 0}, {reject: "q: P(true) >= 0"}]
  - [{band: q, review: 1, reject: 1}, {q: 1}, {reject: "q: P(true) >= 1"}]
  - [{band: q, review: 0.00001, reject: 0.123456789}, {q: 0.1}, {review: "q: 1e-05 <= P(true) < 0.123457"}]
  # Added from the left, these make 0.6000000000000001, and the next 0.6.
  - [*unwanted, {q: {a: 0.1, b: 0.2, c: 0.3, d: 0.4}}, {reject: "q: P(a or b or c) >= 0.6"}]
  - [*unwanted, {q: {a: 0.3, b: 0.2, c: 0.1, d: 0.4}}, {review: "q: 0.6 <= P(a or b or c) < 0.6"}]
  - [{band: q, review: 0.9, reject: 0.1}, {q: 0}, {INVALID_ARGUMENT: must not be above}]
  - [{band: q, review: 0.1, reject: 80}, *down, {INVALID_ARGUMENT: reject must be a number from 0 to 1}]
  - [{band: q, review: -0.1, reject: 1}, {q: 0}, {INVALID_ARGUMENT: review must be a number from 0 to 1}]
  - [{band: q, review: 0, reject: 1, options: []}, {q: 0}, {INVALID_ARGUMENT: one or more different keys}]
  - [{band: q, review: 0, reject: 1, options: [a, a]}, {q: 0}, {INVALID_ARGUMENT: one or more different keys}]
  - [*band, {q: {a: 1}}, {INVALID_ARGUMENT: has no option}]
  - [*band, {r: 0}, {INVALID_ARGUMENT: has no question}]
  - [{confident: constructor, at_least: 0}, {q: 0}, {INVALID_ARGUMENT: has no question}]

  # Confidence
  - [*tiers, {q: {search: 0.75, pay: 0.25}}, {accept: "q: confidence >= 0.5"}]
  - [*tiers, {q: {search: 0.7499999999999999, pay: 0.25}}, {review: "q: confidence < 0.5"}]
  - [*tiers, {q: {search: 0.25, pay: 0.75}}, {review: "q: confidence < 0.75 for pay"}]
  - [*tiers, {q: {search: 0.125, pay: 0.875}}, {accept: "q: confidence >= 0.75 for pay"}]
  - [*tiers, {q: {pay: 0.5, search: 0.5}}, {review: "q: confidence < 0.75 for pay"}]
  - [*tiers, {q: {search: 0.5, pay: 0.5}}, {review: "q: confidence < 0.5"}]
  - [*tiers, {q: {pay: 1}}, {accept: "q: confidence >= 0.75 for pay"}]
  - [*tiers, {q: {toString: 1, pay: 0}}, {accept: "q: confidence >= 0.5"}]
  - [{confident: q, at_least: 0}, {q: 0.5}, {accept: "q: confidence >= 0"}]
  - [{confident: q, at_least: 1, by_option: {"true": 0}}, {q: 0.6}, {accept: "q: confidence >= 0 for true"}]
  - [*tiers, {q: {search: 1, pya: 0}}, {INVALID_ARGUMENT: has no option}]
  - [{confident: q, at_least: 1.1}, {q: 0}, {INVALID_ARGUMENT: must be a number from 0 to 1}]
  - [{confident: q, at_least: 0, by_option: {a: 2}}, {q: 0}, {INVALID_ARGUMENT: must be a number from 0 to 1}]

  # A tournament is judged on all its options.
  - [*tiers, {ranking: {search: 0.5, other: 0.45, pay: 0.05}}, {review: "q: confidence < 0.5"}]
  - [*tiers, {ranking: {search: 0.625, a: 0.125, b: 0.125, pay: 0.125}}, {accept: "q: confidence >= 0.5"}]
  - [*tiers, {ranking: {pay: 1}}, {accept: "q: confidence >= 0.75 for pay"}]
  - [*unwanted, {ranking: {d: 0.7, a: 0.1, b: 0.1, c: 0.1}}, {accept: "q: P(a or b or c) < 0.6"}]

  # Each tag stands alone, and has its own threshold only when it is given.
  - [*unwanted, {q: {a: [0.5, 0.5], b: [0.59, 0.5], c: [0.59, 0.5]}}, {accept: "q: P(b) < 0.6"}]
  - [*unwanted, {q: {d: [1, 0.5], c: [0.6, 0.9], b: [0, 0.5], a: [0, 0.5]}}, {review: "q: 0.6 <= P(c) < 0.6"}]
  - [*unwanted, {q: {a: [0, 0.5], b: [0, 0.5], c: [0, 0.5]}}, {accept: "q: P(a) < 0.6"}]
  - [*tiers, {q: {search: [1, 0.5], pay: [0.75, 0.5]}}, {review: "q: confidence < 0.75 for pay"}]
  - [*tiers, {q: {search: [1, 0.5], pay: [0.875, 0.5]}}, {accept: "q: confidence >= 0.75 for pay"}]
  - [*tiers, {q: {search: [1, 0.5], pay: [0.25, 0.5]}}, {accept: "q: confidence >= 0.5"}]
  - [*tiers, {q: {search: [0.13, 0.25], pay: [1, 0.5]}}, {review: "q: confidence < 0.5"}]
  - [*tiers, {q: {search: [0, 0.5], pay: [0.25, 0.25]}}, {review: "q: confidence < 0.75 for pay"}]
  - [*band, {q: {a: [1, 0.5]}}, {INVALID_ARGUMENT: has no option}]
  - - {certified: mood}
    - &mood {mood: {joy: [0.03125, 0.125], rage: [0.4375, 0.25], fear: [0, 0.5]}}
    - {accept: "mood: confidence >= 0.25 (certified)"}
  - [{certified: mood, unsure: true}, *mood, {accept: fear}]
  - [{certified: mood, unsure: true}, {mood: {joy: [0.04, 0.125], rage: [0.25, 0.25], fear: [1, 0.5]}}, {review: joy rage fear}]
  - [{certified: mood, questions: ["0.25", "0.26"]}, *mood, {FAILED_PRECONDITION: before the thresholds}]
  - [{certified: mood, file: ['"thresholds": [', '"x": [']}, *mood, {FAILED_PRECONDITION: before the thresholds}]
  - [{certified: mood, file: ['"fear": {', '"x": {']}, *mood, {INVALID_ARGUMENT: damaged}]
  - [{certified: mood, file: ["0.25]", "null]"]}, *mood, {INVALID_ARGUMENT: damaged}]

  # The strictest, and the earliest of equals
  - [*both, {q: 0, r: 0}, {accept: "q: P(true) < 0.3"}]
  - [*both, {q: 0, r: 0.5}, {review: "r: 0.3 <= P(true) < 0.8"}]
  - [*both, {q: 0.5, r: 0.9}, {reject: "r: P(true) >= 0.8"}]
  - [*both, {q: 0.9, r: 1}, {reject: "q: P(true) >= 0.8"}]
  - [*both, {q: .nan, r: 1}, {reject: "r: P(true) >= 0.8"}]
  - [*both, {q: 1}, {INVALID_ARGUMENT: has no question}]

  # A failure is reviewed.
  - [*band, *down, {review: error}]
  - [*both, {error: INVALID_ARGUMENT}, {review: error}]
  - [*band, {q: .nan}, {review: error}]
  - [{confident: q, at_least: 0}, {q: {a: .inf, b: 0}}, {review: error}]
  - [{confident: q, at_least: 0}, {ranking: {a: 1, b: .nan}}, {review: error}]

  # Certified thresholds
  - [{certified: team}, *sure, {accept: "team: confidence >= 0.5 (certified)"}]
  - [{certified: team}, {team: {b: 0.7499999999999999, a: 0.25}}, {review: "team: confidence < 0.5 (certified)"}]
  - [{certified: urgent}, *sure, {review: "urgent: no threshold is certified"}]
  - [{certified: stars}, {stars: {"0": 0.5, "0.5": 0.5}}, {accept: "stars: confidence >= 0 (certified)"}]
  - [{certified: anger}, {anger: {"0": 1, "1": 0}}, {accept: "anger: confidence >= 1 (certified)"}]
  - [{certified: team, fingerprint: abc}, *down, {review: error}]
  - [{certified: team, file: ['"model"', '"later": [], "model"']}, *down, {review: error}]
  - [{certified: team, file: ['{"format', "\ufeff{\"format"]}, *down, {review: error}]
  - [{certified: team, orders: 2, file: ['"orders": 1', '"orders": 2']}, *down, {review: error}]
  - [{certified: team}, {<<: *sure, fingerprint: xyz}, {FAILED_PRECONDITION: for the model with fingerprint}]
  - [{certified: team}, {ranking: {b: 1, a: 0}}, {FAILED_PRECONDITION: not for tournament}]
  - [{certified: team, fingerprint: xyz}, *sure, {FAILED_PRECONDITION: for the model with fingerprint}]
  - [{certified: team, orders: 2}, *sure, {FAILED_PRECONDITION: "orders=1, not 2"}]
  - [{certified: team, questions: [urgent, pressing]}, *sure, {FAILED_PRECONDITION: which is not among}]
  - [{certified: team, questions: [谁处理？, "谁处理?"]}, *sure, {FAILED_PRECONDITION: before the instructions}]
  - [{certified: team, questions: [money, Money]}, *sure, {FAILED_PRECONDITION: before the options}]
  - [{certified: team, questions: ['{"json": "null"}', "{}"]}, *sure, {FAILED_PRECONDITION: before the options}]
  - [{certified: team, questions: [trueD, falseD]}, *sure, {FAILED_PRECONDITION: before the options}]
  - [{certified: team, questions: ["0.5", "0.6"]}, *sure, {FAILED_PRECONDITION: before the options}]
  - [{certified: team, questions: ["1.00", "1"]}, *sure, {FAILED_PRECONDITION: before the instructions}]
  - [{certified: team, questions: ["891", "892"]}, *sure, {FAILED_PRECONDITION: before the instructions}]
  - [{certified: team, file: ["[true]", "[ true ]"]}, *sure, {FAILED_PRECONDITION: before the options}]
  - [{certified: team, file: [choice, score]}, *sure, {FAILED_PRECONDITION: before the type}]
  - - {certified: team, file: ['["b", "money"], ["a", "null"]', '["a", "null"], ["b", "money"]']}
    - *sure
    - {FAILED_PRECONDITION: before the options}

  # Damaged files
  - [{certified: team, file: ["}]}", ""]}, *sure, {INVALID_ARGUMENT: not valid JSON}]
  - [{certified: team, file: [juece-thresholds, other]}, *sure, {INVALID_ARGUMENT: was not written by}]
  - [{certified: team, file: ['"version": 1', '"version": 2']}, *sure, {INVALID_ARGUMENT: has version 2}]
  - [{certified: team, file: ['"fingerprint": "abc",', ""]}, *sure, {INVALID_ARGUMENT: fingerprint}]
  - [{certified: team, file: ['"orders": 1', '"orders": 1.5']}, *sure, {INVALID_ARGUMENT: orders}]
  - [{certified: team, file: ['"questions": [', '"questions": [], "x": [']}, *sure, {INVALID_ARGUMENT: one or more}]
  - [{certified: team, file: ['"questions": [', '"questions": [null, ']}, *sure, {INVALID_ARGUMENT: damaged}]
  - [{certified: team, file: [urgent, team]}, *sure, {INVALID_ARGUMENT: different names}]
  - [{certified: team, file: ['["b", "money"]', '["b"]']}, *sure, {INVALID_ARGUMENT: damaged}]
  - [{certified: team, file: ['"money"', '"money", "c"']}, *sure, {INVALID_ARGUMENT: damaged}]
  - [{certified: team, file: ['"min_confidence": 0.5,', ""]}, *sure, {INVALID_ARGUMENT: min_confidence}]
  - [{certified: team, file: [": 0.5,", ": -0.5,"]}, *sure, {INVALID_ARGUMENT: min_confidence}]
  - [{certified: team, file: [": 0.5,", ': "0.5",']}, *sure, {INVALID_ARGUMENT: min_confidence}]
  - [{certified: team, file: [": 0.5,", ": false,"]}, *sure, {INVALID_ARGUMENT: min_confidence}]
  - [{certified: team, file: [": 0.02", ": null"]}, *sure, {INVALID_ARGUMENT: max_error}]
  - [{certified: team, file: [": 500", ": -500"]}, *sure, {INVALID_ARGUMENT: rows}]
