title: {en: Live comments, zh: 弹幕审核}
about:
  en: During a film stream, hide abuse and adverts, fold spoilers, and pass questions to the host.
  zh: 电影直播间里，屏蔽辱骂和广告，折叠剧透，把观众的提问推给主播。
kind: decide
questions:
  kind:
    type: choice
    instructions: {en: "What kind of comment is this?", zh: 这条弹幕属于哪一类？}
    criteria:
      chat: {en: An ordinary reaction, zh: 普通的感想}
      question: {en: A question for the host, zh: 向主播提问}
      advert: {en: An advert or a lure to another site, zh: 广告或引流}
      abuse: {en: An insult, zh: 辱骂或人身攻击}
  spoiler:
    type: noul
    instructions: {en: "Does it give away what happens later in the film?", zh: 它是否透露了影片后面的情节？}
    criteria: {"false": {en: "No", zh: 否}, "true": {en: "Yes", zh: 是}}
sliders:
  hide: {label: {en: Hide abuse and adverts from, zh: 屏蔽阈值}, value: 0.6}
  fold: {label: {en: Fold spoilers from, zh: 剧透折叠阈值}, value: 0.6}
  pin: {label: {en: Pin questions from, zh: 提问置顶阈值}, value: 0.5}
rules:
  - {question: kind, of: [abuse, advert], from: hide, route: reject, say: {en: Hidden, zh: 屏蔽}}
  - {question: spoiler, of: ["true"], from: fold, route: review, say: {en: Folded, zh: 折叠}}
  - {question: kind, of: [question], from: pin, route: note, say: {en: Pinned, zh: 置顶}}
  - {route: accept, say: {en: Shown, zh: 显示}}
samples:
  - text: {en: That shot of the lighthouse gave me goosebumps, zh: 灯塔那个镜头看得我起鸡皮疙瘩}
    answers: {kind: [chat], spoiler: ["false"]}
  - text: {en: "Host, who wrote the music for this?", zh: 主播，这部片的配乐是谁写的？}
    answers: {kind: [question], spoiler: ["false"]}
  - text: {en: "Cheap followers, 1000 for a dollar, link in my profile", zh: 低价涨粉，一千个只要五块，看我主页}
    answers: {kind: [advert], spoiler: ["false"]}
  - text: {en: "Don't get attached, the captain drowns in the last scene", zh: 别太喜欢船长，他最后一幕淹死了}
    answers: {kind: [chat], spoiler: ["true"]}
  - text: {en: "Shut up, you clueless idiot", zh: 闭嘴吧，什么都不懂的蠢货}
    answers: {kind: [abuse], spoiler: ["false"]}
  - text: {en: "First time watching, no spoilers please", zh: 第一次看，大家别剧透啊}
    answers: {kind: [chat], spoiler: ["false"]}
