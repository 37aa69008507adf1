title: {en: Extraction, zh: 信息抽取}
about:
  en: Describe each kind of span, and get its place in the text. The description matters more than the name.
  zh: 写下每种类型的说明，模型就会标出它在原文中的位置；说明比类型名更重要。
kind: extract
types:
  - [&person {en: person, zh: 人名}, {en: "A person's name, without a title", zh: 人物的姓名，不含职务和称谓}]
  - [&organisation {en: organisation, zh: 机构}, {en: "A company, school, hospital or public body", zh: 公司、学校、医院或政府部门的名称}]
  - [&place {en: place, zh: 地点}, {en: "A city, district or street", zh: 城市、区县或道路的名称}]
  - [&time {en: time, zh: 时间}, {en: A date or a time of day, zh: 具体的日期或时刻}]
  - [&amount {en: amount, zh: 金额}, {en: A sum of money with its unit, zh: 钱的数目，包含货币单位}]
sliders:
  spans: {label: {en: Lowest score of a span, zh: 片段的最低得分}, value: 0.3}
rules:
  - {spans: spans, route: accept, say: {en: Spans found, zh: 有结果}}
  - {route: review, say: {en: Nothing found, zh: 没有结果}}
samples:
  - text:
      en: On 12 May, Nadia Okafor of Larkfield Foods signed a lease in Leeds for £84,000.
      zh: 5月12日，青禾食品公司的周若琳在成都签下了一份八十四万元的租约。
    spans:
      - [*time, {en: [12 May, On 12 May], zh: [5月12日]}]
      - [*person, {en: [Nadia Okafor], zh: [周若琳]}]
      - [*organisation, {en: [Larkfield Foods], zh: [青禾食品公司, 青禾食品]}]
      - [*place, {en: [Leeds], zh: [成都]}]
      - [*amount, {en: ["£84,000"], zh: [八十四万元]}]
  - text:
      en: Please deliver it to Tomas Reyes at 9 Alder Street before noon on Friday.
      zh: 请在周五中午前送到苏州市干将东路，收件人是陈嘉树。
    spans:
      - [*person, {en: [Tomas Reyes], zh: [陈嘉树]}]
      - [*place, {en: [9 Alder Street, Alder Street], zh: [苏州市干将东路, 苏州市, 干将东路]}]
      - [*time, {en: [noon on Friday, before noon on Friday, noon, Friday], zh: [周五中午, 周五中午前, 周五, 中午]}]
  - text:
      en: Riverbend Hospital will open a clinic in Dunedin next spring, led by Dr Amy Lau.
      zh: 澄江医院明年春天将在宁波开设分院，由刘思远医生负责。
    spans:
      - [*organisation, {en: [Riverbend Hospital], zh: [澄江医院]}]
      - [*place, {en: [Dunedin], zh: [宁波]}]
      - [*time, {en: [next spring], zh: [明年春天]}]
      - [*person, {en: [Amy Lau], zh: [刘思远]}]
  - text:
      en: Nothing much happened, and everyone went home.
      zh: 没发生什么特别的事，大家就各自回去了。
    spans: []
