title: {en: Slot filling, zh: 槽位填充}
about:
  en: A voice assistant picks the intent of a command, then finds that intent's parameters in it.
  zh: 语音助手先判断指令的意图，再从原话里找出这个意图需要的参数。
kind: slots
schema:
  instructions: {en: "What does the user want?", zh: 用户想做什么？}
  intents:
    train:
      description: {en: Book a train, zh: 订火车票}
      slots:
        from: {name: {en: origin, zh: 出发地}, description: {en: The city to leave from, zh: 出发的城市或车站}}
        to: {name: {en: destination, zh: 目的地}, description: {en: The city to travel to, zh: 到达的城市或车站}}
        day: {name: {en: day, zh: 日期}, description: {en: The day of the journey, zh: 乘车的日期}}
    alarm:
      description: {en: Set an alarm, zh: 设置闹钟}
      slots:
        time: {name: {en: time, zh: 时间}, description: {en: When the alarm rings, zh: 闹钟响起的时刻}}
    heating:
      description: {en: Change a room's temperature, zh: 调节房间温度}
      slots:
        room: {name: {en: room, zh: 房间}, description: {en: The room to warm or cool, zh: 要调温的房间}}
        degrees: {name: {en: temperature, zh: 温度}, description: {en: The temperature wanted, zh: 想要的温度}}
    chat:
      description: {en: Small talk, zh: 闲聊}
sliders:
  sure: {label: {en: Probability of the intent, zh: 意图的概率}, value: 0.6}
  spans: {label: {en: Lowest score of a slot, zh: 槽位的最低得分}, value: 0.3}
rules:
  - {question: intent, of: best, below: sure, route: review, say: {en: Ask again, zh: 请用户再说一遍}}
  - {question: intent, is: [chat], route: note, say: {en: Just reply, zh: 直接回复}}
  - {spans: spans, route: accept, say: {en: Go ahead, zh: 开始办理}}
  - {route: review, say: {en: Ask for details, zh: 追问参数}}
samples:
  - text: {en: Get me a train from Lyon to Turin on Saturday., zh: 订一张周六从武汉到长沙的火车票。}
    answers: {intent: [train]}
    spans:
      - [from, {en: [Lyon], zh: [武汉]}]
      - [to, {en: [Turin], zh: [长沙]}]
      - [day, {en: [Saturday, on Saturday], zh: [周六]}]
  - text: {en: Wake me at a quarter to seven., zh: 明早六点四十五叫我起床。}
    answers: {intent: [alarm]}
    spans:
      - [time, {en: [a quarter to seven, quarter to seven], zh: [明早六点四十五, 六点四十五]}]
  - text: {en: Make the nursery 22 degrees., zh: 把儿童房调到二十四度。}
    answers: {intent: [heating]}
    spans:
      - [room, {en: [nursery, the nursery], zh: [儿童房]}]
      - [degrees, {en: [22 degrees, "22"], zh: [二十四度, 二十四]}]
  - text: {en: I need a train ticket., zh: 我要买张火车票。}
    answers: {intent: [train]}
    spans: []
  - text: {en: "Do you ever get bored?", zh: 你会不会觉得无聊？}
    answers: {intent: [chat]}
    spans: []
