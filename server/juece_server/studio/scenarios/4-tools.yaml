title: {en: Tool selection, zh: 工具选择}
about:
  en: An agent picks its next tool. The more harm a tool can do, the surer the model must be.
  zh: 智能体选择下一步调用的工具；工具的风险越高，要求的置信度也越高。
kind: decide
questions:
  tool:
    type: choice
    instructions: {en: "Which tool serves this request?", zh: 处理这个请求应该调用哪个工具？}
    criteria:
      weather: {en: Look up a forecast, zh: 查询天气预报}
      search: {en: Search the web, zh: 搜索网页}
      calendar: {en: Add or move an appointment, zh: 新建或改动日程}
      message: {en: Send someone a message, zh: 给联系人发消息}
      transfer: {en: Send someone money, zh: 给联系人转账}
      none: {en: No tool is needed, zh: 不需要工具}
  incomplete:
    type: noul
    instructions:
      en: Is a detail missing that the task needs, such as who, when or how much?
      zh: 请求是否缺少办事必需的信息，比如对象、时间或金额？
    criteria: {"false": {en: Nothing is missing, zh: 信息齐全}, "true": {en: Something is missing, zh: 缺少信息}}
sliders:
  read: {label: {en: Confidence to look up, zh: 查询类的置信度}, value: 0.4}
  write: {label: {en: Confidence to change, zh: 写入类的置信度}, value: 0.65}
  money: {label: {en: Confidence to pay, zh: 资金类的置信度}, value: 0.85}
  ask: {label: {en: Ask back from, zh: 追问阈值}, value: 0.7}
rules:
  - {question: tool, is: [none], route: note, say: {en: Just reply, zh: 直接回复}}
  - {question: incomplete, of: ["true"], from: ask, route: review, say: {en: Ask back, zh: 先追问}}
  - {question: tool, is: [weather, search], below: read, route: review, say: &confirm {en: Confirm first, zh: 请用户确认}}
  - {question: tool, is: [calendar, message], below: write, route: review, say: *confirm}
  - {question: tool, is: [transfer], below: money, route: review, say: *confirm}
  - {route: accept, say: {en: Call the tool, zh: 调用工具}}
samples:
  - text: {en: "Will I need an umbrella in Porto tomorrow?", zh: 明天去厦门要带伞吗？}
    answers: {tool: [weather], incomplete: ["false"]}
  - text: {en: Put the dentist in for Friday at half past nine., zh: 周五上午九点半看牙，帮我记到日程里。}
    answers: {tool: [calendar], incomplete: ["false"]}
  - text: {en: Send Mira 45 euros for the concert ticket., zh: 给小敏转三百二，是演唱会的票钱。}
    answers: {tool: [transfer], incomplete: ["false"]}
  - text: {en: Pay him back for me., zh: 帮我把钱还给他。}
    answers: {tool: [transfer], incomplete: ["true"]}
  - text: {en: Tell Dad that my train is twenty minutes late., zh: 告诉我爸，火车晚点二十分钟。}
    answers: {tool: [message], incomplete: ["false"]}
  - text: {en: "Thanks, that is all for now.", zh: 谢谢，暂时没别的事了。}
    answers: {tool: [none], incomplete: ["false"]}
