title: {en: Intent tournament, zh: 意图淘汰赛}
about:
  en: A phone company has 30 intents, more than one prompt holds. They play in groups, and the best meet in a final.
  zh: 运营商客服有 30 个意图，一道题放不下；先分组比，各组的前几名再进决赛。
kind: tournament
questions:
  intent:
    type: choice
    instructions: {en: "What does the customer want?", zh: 客户想办什么事？}
    criteria:
      balance: {en: Check the balance, zh: 查询余额}
      top_up: {en: Add credit, zh: 充值话费}
      bill_copy: {en: Get a copy of a bill, zh: 补开账单或发票}
      bill_dispute: {en: Dispute a charge, zh: 对扣费有异议}
      autopay: {en: Set up automatic payment, zh: 开通自动缴费}
      data_left: {en: See how much data is left, zh: 查询剩余流量}
      data_pack: {en: Buy extra data, zh: 购买流量包}
      plan_up: {en: Move to a larger plan, zh: 升级套餐}
      plan_down: {en: Move to a cheaper plan, zh: 换更便宜的套餐}
      family: {en: Add a family member, zh: 办理亲情副卡}
      roaming: {en: Use the phone abroad, zh: 开通国际漫游}
      lost_phone: {en: Block a lost or stolen phone's SIM, zh: 手机丢失后挂失}
      new_sim: {en: Replace a damaged SIM, zh: 更换损坏的 SIM 卡}
      esim: {en: Activate an eSIM, zh: 开通 eSIM}
      puk: {en: Unlock a SIM after wrong PINs, zh: 输错 PIN 码后解锁}
      port_in: {en: Bring a number from another company, zh: 携号转入}
      port_out: {en: Take the number to another company, zh: 携号转出}
      close: {en: Close the account, zh: 注销号码}
      no_signal: {en: Report having no signal, zh: 反映没有信号}
      slow_data: {en: Report slow mobile data, zh: 反映手机上网慢}
      broadband_new: {en: Order home broadband, zh: 新装宽带}
      broadband_fault: {en: Report a broadband fault, zh: 宽带报修}
      broadband_move: {en: Move broadband to a new home, zh: 宽带移机}
      spam: {en: Stop nuisance calls, zh: 拦截骚扰电话}
      voicemail: {en: Set up voicemail, zh: 设置语音信箱}
      password: {en: Reset the account's password, zh: 重置服务密码}
      points: {en: Spend loyalty points, zh: 兑换积分}
      shop: {en: Find a shop, zh: 查找营业厅}
      complaint: {en: Complain about staff, zh: 投诉服务人员}
      other: {en: Something else, zh: 其他事情}
sliders:
  sure: {label: {en: Probability to act on, zh: 直接办理的概率}, value: 0.5}
rules:
  - {question: intent, of: best, below: sure, route: review, say: {en: Offer a menu, zh: 让客户选择}}
  - {question: intent, is: [complaint, other], route: note, say: {en: Pass to an agent, zh: 转人工}}
  - {route: accept, say: {en: Self-service, zh: 自助办理}}
samples:
  - text: {en: I left my phone in a taxi and someone is using it., zh: 手机落在出租车上了，好像有人在用。}
    answers: {intent: [lost_phone]}
  - text: {en: "I fly to Japan on Monday. Will my number work there?", zh: 我周一去日本，这个号在那边能用吗？}
    answers: {intent: [roaming]}
  - text: {en: We move house next month and want to keep our internet., zh: 下个月搬家，家里的网想一起迁过去。}
    answers: {intent: [broadband_move]}
  - text: {en: I pay for 100 GB and never use ten., zh: 每月一百个 G，我连十个都用不完。}
    answers: {intent: [plan_down]}
  - text: {en: The light on the router has been red all evening., zh: 光猫亮了一晚上红灯。}
    answers: {intent: [broadband_fault]}
