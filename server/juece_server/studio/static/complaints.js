// The server's messages, which are in English and name the API's fields, in the page's words.

// A pattern, its Chinese, its English if that differs, and the fields that it is about, of which the form
// shows the first that it has. `$1` is passed on as it is, and `$rest` is worded in turn.
const KNOWN = [
  // Calls
  [
    /^(?:state|text|query)\b.* tokens; the limit is ([\d,]+)$/,
    "文本太长，这个模型最多读取 $1 个 token。",
    "The text is too long. This model reads at most $1 tokens.",
    "state",
  ],
  [
    /^question ('.*?'|".*?")\W.* tokens; the limit is ([\d,]+)$/,
    "问题 $1 连同文本或候选项太长，上限是 $2 个 token。",
    "Question $1 is too long, with its text or options. The limit is $2 tokens.",
  ],
  [
    /^(?:types|the request)\b.* tokens; the limit is ([\d,]+)$/,
    "这次调用的内容太多，上限是 $1 个 token。",
    "The call holds too much. The limit is $1 tokens.",
  ],
  [/^the call has ([\d,]+) characters; .* is ([\d,]+)$/, "这次调用有 $1 个字符，这项功能的上限是 $2 个。"],
  [
    /^the body has .*bytes; the limit is ([\d,]+) bytes$/,
    "内容太大，上限是 $1 字节。",
    "This is too large. The limit is $1 bytes.",
  ],
  [
    /^the body is not valid JSON: the key (.*) is given twice$/,
    "JSON 里的键 $1 重复了。",
    "The JSON has the key $1 twice.",
    "schema state",
  ],
  [
    /^question (.*): criteria has ([\d,]+) entries; .* ([\d,]+)$/,
    "问题 $1 有 $2 个候选项，上限是 $3 个。",
    "Question $1 has $2 options. The limit is $3.",
  ],
  [
    /^questions has ([\d,]+) entries; .* ([\d,]+)$/,
    "共有 $1 个问题，上限是 $2 个。",
    "There are $1 questions. The limit is $2.",
  ],
  [
    /^group_size is .* to ([\d,]+)$/,
    "每组数量：这个模型最多 $1 个。",
    "Group size: this model takes at most $1.",
    "group_size",
  ],
  [
    /^((?:schema|intent) ?(?:'.*'|: \w+)?(?:: \w+)?) (?<rest>(?:has|must) .*)$/,
    "意图与槽位：$1 $rest",
    "Intents and slots: $1 $rest",
    "schema",
  ],
  [/^has the unknown field (.*); it takes (.*)$/, "有未知字段 $1；可用的字段是 $2"],
  [/^must be (?:an?) (\w+), not (\w+)$/, "应为 $1，而不是 $2"],
  [/^has 0 entries; .*$/, "不能为空", "must not be empty"],
  [
    /^question (.*) is a (\w+).*, but this model answers only (.*) questions$/,
    "这个模型无法回答问题 $1：它不支持 $2 题型。",
  ],
  [/^this model has no span head.*$/, "这个模型没有跨度头，无法抽取片段。"],
  [/^(.*): the model gave a value that is not finite$/, "模型算出了无效的数值（$1）。"],
  // The server
  [
    /^there is no model (.*); the models are: (.*)$/,
    "没有模型 $1；现有的模型是：$2。请刷新页面。",
    "There is no model $1 now, only $2. Reload the page.",
  ],
  [/^this key may not call (.*); its models are: (.*)$/, "这个密钥不能调用 $1；它可用的模型是：$2。"],
  [/^this key's rate is limited to (\S+) .*$/, "这个密钥每秒最多发起 $1 次请求。"],
  [/^the server is busy.*$/, "服务器正忙，请稍后再试。", "The server is busy. Try again in a moment."],
  [/^the server is stopping$/, "服务器正在停止。"],
  [/^the server has no working engine$/, "服务器没有可用的推理引擎。"],
  [/^the server's model changed during the run$/, "运行期间服务器更换了模型。"],
  [/^another .* one at a time$/, "服务器正在处理另一个同类任务，一次只能运行一个。"],
  [
    /^calls were still waiting (\d+) s .*$/,
    "压测结束 $1 秒后仍有调用在排队，请减少并发数。",
    null,
    "callers",
  ],
  [
    /^reading a file needs the 'data' extra .*$/,
    "读取文件需要服务器安装 data 扩展：在 Juece 的源码目录运行 pip install '.[data]'，无需重启。",
  ],
  [
    /^the evaluation passed the Studio's limit of (.*); .*$/,
    "评测超出了 Studio 的限制（$1），请改用 juece eval。",
  ],
  // Files
  [/^([^:]+\.\w+): (?<rest>.*)$/s, "$1：$rest", "$1: $rest"],
  [/^(rows?) ([\d, -]+): (?<rest>.*)$/, "第 $2 行：$rest", "$1 $2: $rest"],
  [/^rows ([\d, -]+) and ([\d,]+) more: (?<rest>.*)$/, "第 $1 行及另外 $2 行：$rest", "rows $1 and $2 more: $rest"],
  [/^bad rows: (.*)$/, "有 $1 行有误"],
  [
    /^(?<rest>.*)\. If row (\d+) is not the header, .*$/,
    "$rest。如果第 $2 行不是表头，请填写“表头行”或勾选“没有表头”",
    '$rest. If row $2 is not the header, fill in "Header" or tick "No header"',
  ],
  [
    /^name the column to read .*; the columns are (.*)$/,
    "请在“文本列”里填写模型要读的列。现有的列：$1",
    'say in "Text columns" which column the model reads. The columns are $1',
    "text",
  ],
  [/^there is no column (.*); the columns are (.*)$/, "没有 $1 这一列。现有的列：$2", null, "text"],
  [
    /^name the column with the labels of question (.*), as .*; it could be (.*)$/,
    "请在“标签列”里按“问题=列名”填写问题 $1 的标签在哪一列。可选的列：$2",
    'say in "Label columns", as question=column, where the labels of question $1 are. They could be in $2',
    "gold",
  ],
  [
    /^unless the task has one question, .*$/,
    "有多个问题时，“标签列”的每一行都要写成“问题=列名”。",
    'With several questions, write each line of "Label columns" as question=column.',
    "gold",
  ],
  [
    /^the field "Label columns" names (.*), which is not .*$/,
    "“标签列”里的 $1 不是任务中的问题。",
    null,
    "gold",
  ],
  [
    /^(?:the labels of question )?('.*?') (?:looks like the answers of|are in the column that) juece label.*$/,
    "$1 的标签像是 juece label 写出的答案。请把人工核对过的标签放进新的一列，并在“标签列”里按“问题=列名”填写。",
    'the labels of $1 look like the answers of juece label. Put checked labels in a new column, and name it in "Label columns", as question=column',
    "gold",
  ],
  [/^(.*) holds labels, so the model must not read it$/, "$1 是标签列，不能同时作为文本列", null, "text"],
  [
    /^the label (.*) of question (.*) is not one of (.*?)(?:, or (none) by itself)?$/,
    "问题 $2 的标签 $1 不是可选的值：$3 $4",
  ],
  [
    /^the label (.*) of question (.*) is not a level from 0 to (\d+).*$/,
    "问题 $2 的标签 $1 不是 0 到 $3 之间的等级；若从 1 开始计数，请给各等级填写分值",
  ],
  [
    /^no label of question (.*) is 0, .*$/,
    "问题 $1 的标签里没有 0，无法确定是从 0 还是从 1 开始计数；请给各等级填写分值",
  ],
  [/^there is no text in (.*)$/, "$1 里没有文本"],
  [/^no row has a label$/, "没有任何一行带标签。"],
  [
    /^the row has no questions or types of its own.*$/,
    "这一行没有自带的问题或类型；请把“问题来源”改为实验台或任务文件",
    'the row has no questions or types of its own; under "Questions", choose the Playground or a task file',
  ],
  [/^the file has more than ([\d,]+) rows.*$/, "文件超过 $1 行；更大的文件请使用 juece eval。"],
  [/^the name must end in one of (.*)$/, "文件名的后缀必须是以下之一：$1"],
  [/^there is no header row; the table is empty$/, "表格是空的"],
  [/^most rows have more cells than the header$/, "多数行的单元格比表头多"],
  [/^(\d+) columns are called (.*)$/, "有 $1 列都叫 $2"],
  [
    /^is row (\d+) the header .*$/,
    "第 $1 行是表头还是数据？请填写“表头行”，或勾选“没有表头”",
    'is row $1 the header, or a text? Fill in "Header", or tick "No header"',
    "header_row",
  ],
  [
    /^give either the field "Header".*$/,
    "“表头行”和“没有表头”只能选一个。",
    'Fill in "Header" or tick "No header", but not both.',
    "header_row",
  ],
  [/^the separator could be (.*); .*$/, "分隔符可能是 $1，请在“分隔符”里指明", null, "separator"],
  [/^the field "Separator" must .*$/, "“分隔符”必须是一个字符、tab 或 none。", null, "separator"],
  [/^name a sheet .*; the sheets are (.*)$/, "请在“工作表”里填写要读的表。现有的表：$1", null, "sheet"],
  [/^only the sheet (.*) is read; .*$/, "只读取了工作表 $1；要读其他表，请填写“工作表”"],
  [
    /^the field "Encoding": there is no text encoding (.*)$/,
    "没有 $1 这种编码。",
    "There is no encoding $1.",
    "encoding",
  ],
  [
    /^(.*) is not (?:valid )?(\S+) text[.;] .*$/,
    "$1 不是 $2 编码的文本。请另存为 UTF-8，或填写“编码”，例如 gbk。",
    '$1 is not $2 text. Save it as UTF-8, or fill in "Encoding", as with gbk or cp1252.',
    "encoding",
  ],
  [/^read as (\S+)\. If that is wrong, .*$/, "按 $1 编码读取；如果不对，请填写“编码”"],
  [/^the header is row (\d+), so .*$/, "表头在第 $1 行，它上面的内容视为标题，已跳过"],
  [/^blank rows left out: (.*)$/, "已跳过 $1 个空行"],
  [/^this is damaged, encrypted or not (\S+): .*$/, "文件已损坏、被加密，或者不是 $1 格式"],
  // Tasks and thresholds
  [/^(.*) is not valid (JSON|YAML): (.*)$/s, "$1 不是合法的 $2：$3"],
  [/^the task has neither questions nor types$/, "任务里既没有问题，也没有抽取类型"],
  [/^the task (?<rest>(?:has the|must) .*)$/, "任务$rest"],
  [/^a task with a subject .*$/, "带 subject 的任务可以评测，但不能在这里编辑。"],
  [
    /^thresholds are certified for decide, .*$/,
    "淘汰赛不能认证阈值。请改用“决策”里的单选题，它也能处理很多候选项。",
    "A tournament has no certified thresholds. Ask it as a choice under Decide, which takes many options too.",
  ],
  [/^no row has a label for a question; .*$/, "没有任何问题带标签；抽取的片段不能认证阈值。"],
  [/^question (.*) differs between rows, .*$/, "问题 $1 在各行的写法不同，而一个阈值只对应一个问题。"],
  [
    /^the rows with a label .* were picked by the model's confidence.*$/,
    "带标签的行是按模型的置信度挑出来的，不能代表其他行；请标注随机抽取的样本。",
  ],
];

function word(text) {
  for (const [pattern, zh, en, fields] of KNOWN) {
    const found = text.match(pattern);
    if (!found) continue;
    const inner = found.groups && word(found.groups.rest);
    const put = (template, language) =>
      template.replace(/\$(\d)|\$rest/g, (_, group) => (group ? (found[group] ?? "") : inner[language]));
    return { en: en ? put(en, "en") : text, zh: put(zh, "zh"), fields: fields ?? inner?.fields };
  }
  return { en: text, zh: `（服务器的英文原文）${text}` };
}

/** `{en, zh, fields}`. A message about a file has a line for each of its faults. */
export function reworded(message) {
  const lines = (/^.*: bad rows: /.test(message) ? message.split("\n  ") : [message]).map(word);
  const all = (language) => lines.map((line) => line[language]).join("\n");
  return { en: all("en"), zh: all("zh"), fields: lines.find(({ fields }) => fields)?.fields.split(" ") };
}
