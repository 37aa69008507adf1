// The server's common messages in Chinese. As with gettext, each is found by its English, and a test
// holds all that English to the source.
//
// An entry has the English, the Chinese, and optionally better English (`en`) and the `fields` that it is
// about, if it names none. In the first, `{}` is any text, `{name}` a quoted one and `{n}` a number, and the
// others take them as `$1`, `$2` and so on. `{rest}` is a message in its turn, and is taken as `$rest`.

const TOO_LONG = [
  "文本太长，这个模型最多读取 $2 个 token。",
  { en: "The text is too long. This model reads at most $2 tokens.", fields: ["state"] },
];
const TOO_MUCH = [
  "这次调用的内容太多，上限是 $2 个 token。",
  { en: "The call holds too much. The limit is $2 tokens." },
];
const OWN_ANSWERS = [
  "$1 的标签像是 juece label 写出的答案。请把人工核对过的标签放进新的一列，并在“标签列”里按“问题=列名”填写。",
  {
    en: "the labels of $1 look like the answers of juece label. Put checked labels in a new column, and name it in `gold`, as question=column",
    fields: ["gold"],
  },
];
const NOT_TEXT = [
  "$1 不是 $2 编码的文本。请另存为 UTF-8，或填写“编码”，例如 gbk。",
  { en: "$1 is not $2 text. Save it as UTF-8, or fill in `encoding`, as with gbk or cp1252." },
];
const BUSY = ["服务器正忙，请稍后再试。", { en: "The server is busy. Try again in a moment." }];

const CALLS = [
  ["state{} tokens; the limit is {n}", ...TOO_LONG],
  ["text{} tokens; the limit is {n}", ...TOO_LONG],
  ["query{} tokens; the limit is {n}", ...TOO_LONG],
  ["types{} tokens; the limit is {n}", ...TOO_MUCH],
  ["the request{} tokens; the limit is {n}", ...TOO_MUCH],
  [
    "question {name}{} tokens; the limit is {n}",
    "问题 $1 连同文本或候选项太长，上限是 $3 个 token。",
    { en: "Question $1 is too long, with its text or options. The limit is $3 tokens." },
  ],
  [
    "the call has {n} characters; the Studio's limit for this is {n}",
    "这次调用有 $1 个字符，这项功能的上限是 $2 个。",
  ],
  [
    "the body {}; the limit is {n} bytes",
    "内容太大，上限是 $2 字节。",
    { en: "This is too large. The limit is $2 bytes." },
  ],
  [
    "the body{} is not valid JSON: {}the key {} is given twice",
    "JSON 里的键 $3 重复了。",
    { en: "The JSON has the key $3 twice.", fields: ["schema", "state"] },
  ],
  [
    "question {name}: criteria{} has {n} entries; {} {n}",
    "问题 $1 有 $3 个候选项，上限是 $5 个。",
    { en: "Question $1 has $3 options. The limit is $5." },
  ],
  [
    "questions{} has {n} entries; {} {n}",
    "共有 $2 个问题，上限是 $4 个。",
    { en: "There are $2 questions. The limit is $4." },
  ],
  [
    "group_size{}; it must be from {n} to {n}",
    "每组数量：这个模型最多 $3 个。",
    { en: "Group size: this model takes at most $3.", fields: ["group_size"] },
  ],
  ["has the unknown field {}; it takes {}", "有未知字段 $1；可用的字段是 $2"],
  ["must be {}an object{}, not {}", "应为对象，而不是 $3"],
  ["must be {}a string{}, not {}", "应为字符串，而不是 $3"],
  ["must be {}an array{}, not {}", "应为数组，而不是 $3"],
  ["has {0} entries; it needs from {}", "不能为空", { en: "must not be empty" }],
  ["question {name} is a {}, but this model answers only {}", "这个模型无法回答问题 $1：它不支持 $2 题型。"],
  ["this model has no span head{}", "这个模型没有跨度头，无法抽取片段。"],
  ["{}: the model gave a value that is not finite", "模型算出了无效的数值（$1）。"],
];

const SERVER = [
  [
    "there is no model {}; the models are: {}",
    "没有模型 $1；现有的模型是：$2。请刷新页面。",
    { en: "There is no model $1 now, only $2. Reload the page." },
  ],
  ["this key may not call {}; its models are: {}", "这个密钥不能调用 $1；它可用的模型是：$2。"],
  ["this key's rate is limited to {} requests a second", "这个密钥每秒最多发起 $1 次请求。"],
  ["the server is busy{}", ...BUSY],
  ["the server's streams hold too much{}", ...BUSY],
  ["the server is stopping", "服务器正在停止。"],
  ["the server has no working engine", "服务器没有可用的推理引擎。"],
  ["the server's model changed during the run", "运行期间服务器更换了模型。"],
  ["another {}, and the server runs one at a time", "服务器正在处理另一个同类任务，一次只能运行一个。"],
  [
    "calls were still waiting {n} s after the test's end{}",
    "压测结束 $1 秒后仍有调用在排队，请减少并发数。",
    { fields: ["callers"] },
  ],
  [
    "reading a file needs the 'data' extra{}",
    "读取文件需要服务器安装 data 扩展：在 Juece 的源码目录运行 pip install '.[data]'，无需重启。",
  ],
  [
    "the evaluation passed the Studio's limit of {}; use `juece eval`",
    "评测超出了 Studio 的限制（$1），请改用 juece eval。",
  ],
];

const FILES = [
  ["bad rows: {n}", "有 $1 行有误"],
  [
    "{rest}. If row {n} is not the header, give `header_row` or `no_header`",
    "$rest。如果第 $2 行不是表头，请填写“表头行”或勾选“没有表头”",
    { en: "$rest. If row $2 is not the header, fill in `header_row` or tick `no_header`" },
  ],
  [
    "name the column to read with `text`{}; the columns are {}",
    "请在“文本列”里填写模型要读的列。现有的列：$2",
  ],
  ["there is no column {}; the columns are {}", "没有 $1 这一列。现有的列：$2", { fields: ["text"] }],
  [
    "name the column with the labels of question {}, as `gold=QUESTION=COLUMN`; it could be {}",
    "请在“标签列”里按“问题=列名”填写问题 $1 的标签在哪一列。可选的列：$2",
    { en: "say in `gold`, as question=column, where the labels of question $1 are. They could be in $2" },
  ],
  [
    "unless the task has one question, give `gold` as QUESTION=COLUMN",
    "有多个问题时，“标签列”的每一行都要写成“问题=列名”。",
    { en: "With several questions, write each line of `gold` as question=column." },
  ],
  ["`gold` names {}, which is not a question of the task", "“标签列”里的 $1 不是任务中的问题。"],
  ["the labels of question {name} are in the column that juece label wrote{}", ...OWN_ANSWERS],
  ["{name} looks like the answers of juece label{}", ...OWN_ANSWERS],
  ["{} holds labels, so the model must not read it", "$1 是标签列，不能同时作为文本列", { fields: ["text"] }],
  [
    "the label {} of question {name} is not {}a level from 0 to {n}{}",
    "问题 $2 的标签 $1 不是 0 到 $4 之间的等级；若从 1 开始计数，请给各等级填写分值",
  ],
  [
    "the label {} of question {name} is not {}one of {}, or {} by itself",
    "问题 $2 的标签 $1 不是可选的值：$4，或单独的 $5",
  ],
  ["the label {} of question {name} is not {}one of {}", "问题 $2 的标签 $1 不是可选的值：$4"],
  [
    "no label of question {name} is 0, so they may count from 0 or from 1{}",
    "问题 $1 的标签里没有 0，无法确定是从 0 还是从 1 开始计数；请给各等级填写分值",
  ],
  ["there is no text in {}", "$1 里没有文本"],
  ["no row has a label", "没有任何一行带标签。"],
  [
    "the row has no questions or types of its own{}",
    "这一行没有自带的问题或类型；请把“问题来源”改为实验台或任务文件",
    {
      en: "the row has no questions or types of its own; under “Questions”, choose the Playground or a task file",
    },
  ],
  ["rows left out because the model has learnt from them: {}", "有 $1 行是模型学习过的，已跳过"],
  [
    "the model has learnt from every one of these rows{}",
    "这些行模型都学习过，不能用来评测；请另外标注一些行。",
  ],
  ["the file has more than {n} rows{}", "文件超过 $1 行；更大的文件请使用 juece eval。"],
  ["the name must end in one of {}", "文件名的后缀必须是以下之一：$1"],
  ["there is no header row; the table is empty", "表格是空的"],
  ["most rows have more cells than the header", "多数行的单元格比表头多"],
  ["{n} columns are called {}", "有 $1 列都叫 $2"],
  [
    "is row {n} the header (give {}",
    "第 $1 行是表头还是数据？请填写“表头行”，或勾选“没有表头”",
    { en: "is row $1 the header, or a text? Fill in `header_row`, or tick `no_header`" },
  ],
  ["give either `header_row` or `no_header`", "“表头行”和“没有表头”只能选一个。"],
  ["the separator could be {}; name it with `separator`", "分隔符可能是 $1，请在“分隔符”里指明"],
  ["`separator` must be one character, tab or none", "“分隔符”必须是一个字符、tab 或 none。"],
  ["name a sheet with `sheet`; the sheets are {}", "请在“工作表”里填写要读的表。现有的表：$1"],
  ["only the sheet {} is read; name another with `sheet`", "只读取了工作表 $1；要读其他表，请填写“工作表”"],
  ["`encoding`: there is no text encoding {}", "没有 $1 这种编码。", { en: "There is no encoding $1." }],
  ["{} is not valid {} text. {}", ...NOT_TEXT],
  ["{} is not {} text; try {}", ...NOT_TEXT],
  ["read as {}. If that is wrong, give `encoding`", "按 $1 编码读取；如果不对，请填写“编码”"],
  ["the header is row {n}, so {} left out as a title", "表头在第 $1 行，它上面的内容视为标题，已跳过"],
  ["blank rows left out: {}", "已跳过 $1 个空行"],
  ["this is damaged, encrypted or not {}: {}", "文件已损坏、被加密，或者不是 $1 格式"],
];

const TASKS = [
  ["{} is not valid JSON: {}", "$1 不是合法的 JSON：$2"],
  ["{} is not valid YAML: {}", "$1 不是合法的 YAML：$2"],
  ["the task has neither questions nor types", "任务里既没有问题，也没有抽取类型"],
  ["a task with a subject can be evaluated, but not edited", "带 subject 的任务可以评测，但不能在这里编辑。"],
  [
    "thresholds are certified for decide, {}",
    "淘汰赛不能认证阈值。请改用“决策”里的单选题，它也能处理很多候选项。",
    {
      en: "A tournament has no certified thresholds. Ask it as a choice under Decide, which takes many options too.",
    },
  ],
  ["no row has a label for a question; {}", "没有任何问题带标签；抽取的片段不能认证阈值。"],
  ["question {name} differs between rows, {}", "问题 $1 在各行的写法不同，而一个阈值只对应一个问题。"],
  [
    "{}rows with a label for question {} were picked by the model's confidence{}",
    "问题 $2 带标签的行是按模型的置信度挑出来的，不能代表其他行；请标注随机抽取的样本。",
  ],
];

export const MESSAGES = [...CALLS, ...SERVER, ...FILES, ...TASKS];

/** The headings of the server's tables. */
export const HEADINGS = {
  Question: "问题",
  Type: "类型",
  Source: "来源",
  Decisions: "决策数",
  Soft: "软标签",
  Accuracy: "准确率",
  "Macro F1": "宏平均 F1",
  "Score MAE": "评分 MAE",
  Flips: "翻转率",
  "Gold spans": "标注片段",
  Found: "找到",
  Constant: "固定答案",
  Always: "总是回答",
  "Constant F1": "固定答案 F1",
  "Constant MAE": "固定答案 MAE",
  Option: "选项",
  Labels: "标签数",
  Answers: "回答数",
  Threshold: "阈值",
  "Best here": "此处最佳阈值",
  "Micro F1": "微平均 F1",
  Precision: "精确率",
  Recall: "召回率",
  "Span F1": "片段 F1",
  Error: "错误",
  Count: "次数",
  "First id": "首个 id",
};
