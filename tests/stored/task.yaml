questions:
  urgent: {type: noul, instructions: 紧急？}
  refund: {type: noul, instructions: "Refund?", criteria: {"true": wants money, "false": null}}
  team:
    type: choice
    instructions: {ask: "Which team?"}
    criteria: {billing: null, technical: {covers: [故障, bugs], tier: 2}, shipping: 物流, other: ""}
  anger: {type: score, instructions: null, criteria: [平静, null, {level: 愤怒}]}
types: {地点: 城市, person: null}
