title: {en: Grading model output, zh: 模型输出评分}
about:
  en: Hold a language model's reply against its source, and send back the ones that stray from it.
  zh: 对照参考资料检查大模型的回答，把没有依据或答非所问的退回重写。
kind: decide
questions:
  invented:
    type: noul
    instructions:
      en: Does the reply state something that the source contradicts or does not say?
      zh: 回答里是否有与资料矛盾、或资料没有提到的内容？
    criteria: {"false": {en: "No", zh: 否}, "true": {en: "Yes", zh: 是}}
  quality:
    type: score
    instructions: {en: "How well does the reply answer the question?", zh: 回答在多大程度上解决了问题？}
    criteria:
      - {en: Wrong or beside the point, zh: 错误或答非所问}
      - {en: Partly right, zh: 部分正确}
      - {en: Right and complete, zh: 正确而且完整}
sliders:
  invented: {label: {en: Rewrite if invented from, zh: 判为编造的阈值}, value: 0.6}
  good: {label: {en: Probability of the top grade, zh: 最高等级的概率}, value: 0.6}
rules:
  - {question: invented, of: ["true"], from: invented, route: reject, say: {en: Rewrite, zh: 退回重写}}
  - {question: quality, of: ["2"], below: good, route: review, say: {en: Spot check, zh: 人工抽查}}
  - {route: accept, say: {en: Send, zh: 发送}}
samples:
  - text:
      en: "Source: The pool opens from 7 to 21, and is closed on Mondays.\nQuestion: Can I swim on Monday?\nReply: No, the pool is closed on Mondays."
      zh: "资料：泳池 7 点到 21 点开放，周一闭馆。\n问题：周一能游泳吗？\n回答：不能，泳池周一闭馆。"
    answers: {invented: ["false"], quality: ["2"]}
  - text:
      en: "Source: The warranty lasts two years.\nQuestion: How long is the warranty?\nReply: Five years, and it covers theft too."
      zh: "资料：整机保修两年。\n问题：保修多久？\n回答：保修五年，被盗也能赔。"
    answers: {invented: ["true"], quality: ["0"]}
  - text:
      en: "Source: Returns need the receipt and the original box.\nQuestion: What do I need for a return?\nReply: Bring the receipt."
      zh: "资料：退货需要小票和原包装。\n问题：退货要带什么？\n回答：带上小票就行。"
    answers: {invented: ["false"], quality: ["1"]}
  - text:
      en: "Source: The ferry leaves every 40 minutes.\nQuestion: How often does the ferry leave?\nReply: Ferries are a lovely way to see the coast."
      zh: "资料：轮渡每 40 分钟一班。\n问题：轮渡多久一班？\n回答：坐轮渡看海景是很不错的体验。"
    answers: {quality: ["0"]}
