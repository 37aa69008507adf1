# docs/studio.md describes these fields.
title: {en: Ticket triage, zh: 工单分流}
about:
  en: One call asks four things about a ticket. The rules, not the model, pick its queue.
  zh: 一次调用对工单问四个问题；派给哪个队列由规则决定，模型只给概率。
kind: decide
questions:
  team:
    type: choice
    instructions: {en: "Which team should handle this?", zh: 这张工单应该交给哪个团队？}
    criteria:
      billing: {en: "Charges, invoices and refunds", zh: 扣款、发票和退款}
      technical: {en: Errors and outages, zh: 报错和服务故障}
      account: {en: Passwords and signing in, zh: 密码和登录}
      sales: {en: Prices and new plans, zh: 报价和购买套餐}
  urgent:
    type: noul
    instructions: {en: "Does this need an answer today?", zh: 这件事是否需要今天答复？}
    criteria: {"false": {en: It can wait, zh: 可以等}, "true": {en: It is urgent, zh: 很紧急}}
  mood:
    type: score
    instructions: {en: "How does the customer feel?", zh: 客户的情绪如何？}
    criteria: [{en: Calm, zh: 平静}, {en: Annoyed, zh: 不耐烦}, {en: Furious, zh: 愤怒}]
  leaving:
    type: noul
    instructions: {en: "Does the customer threaten to leave?", zh: 客户是否表示要停用或换别家？}
    criteria: {"false": {en: "No", zh: 否}, "true": {en: "Yes", zh: 是}}
sliders:
  sure: {label: {en: Confidence to assign, zh: 自动派单的置信度}, value: 0.5}
  leaving: {label: {en: Risk of leaving, zh: 流失风险}, value: 0.7}
  urgent: {label: {en: Urgency, zh: 紧急程度}, value: 0.7}
rules:
  - {question: team, below: sure, route: review, say: {en: Sort by hand, zh: 人工分派}}
  - {question: leaving, of: ["true"], from: leaving, route: reject, say: {en: Call them back, zh: 主管回电}}
  - {question: urgent, of: ["true"], from: urgent, route: note, say: {en: Fast lane, zh: 加急队列}}
  - {route: accept, say: {en: Assigned, zh: 自动派单}}
samples:
  - text:
      en: You charged my card twice for March. Please refund the second payment today.
      zh: 三月份的费用扣了我两次，请今天就把多扣的退回来。
    answers: {team: [billing], urgent: ["true"], mood: ["0", "1"], leaving: ["false"]}
  - text:
      en: Every export has ended in error 502 since noon, and payroll is due at five.
      zh: 从中午开始导出一直报 502，五点前我们就要发工资了。
    answers: {team: [technical], urgent: ["true"], mood: ["0", "1"], leaving: ["false"]}
  - text:
      en: What would forty more seats cost? No hurry, we are planning for next year.
      zh: 再加四十个席位要多少钱？不着急，我们在做明年的预算。
    answers: {team: [sales], urgent: ["false"], mood: ["0"], leaving: ["false"]}
  - text:
      en: I have a new phone and the sign-in codes still go to the old one.
      zh: 我换了手机号，登录验证码还是发到旧号码上。
    answers: {team: [account], mood: ["0", "1"], leaving: ["false"]}
  - text:
      en: Third outage this month. One more and we move everything to your competitor.
      zh: 这个月已经挂了三次，再有一次我们就全部迁到别家去。
    answers: {team: [technical], mood: ["1", "2"], leaving: ["true"]}
  - text:
      en: Hello, something looked odd yesterday. Could someone get in touch?
      zh: 你好，昨天好像有点不对劲，能联系我一下吗？
    answers: {urgent: ["false"], mood: ["0"], leaving: ["false"]}
