"""The questions that the model is asked."""

import re
from dataclasses import dataclass

_HAN = re.compile("[\u4e00-\u9fff]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Wording:
    which: str
    no_tool: str
    tool: str  # comes before the chosen tool's name and description
    missing: str  # comes before a parameter's name and description
    given: str  # the "no" of that question
    absent: str  # its "yes"
    risk: str
    read: str
    write: str
    money: str
    arguments: str = "Its arguments: "  # comes before those of a call that is checked
    astray: str = "Do the arguments differ from what the user asked for? "  # comes before the tool's name
    faithful: str = "No, they are what the user asked for"
    unfaithful: str = "Yes, a value is wrong or made up"


ENGLISH = Wording(
    which="Which tool should the assistant call to handle the user's latest request?",
    no_tool="None of these tools fits the request",
    tool="The assistant is about to call this tool: ",
    missing="Is the value of this required parameter missing from the request? ",
    given="No, the request gives or implies it",
    absent="Yes, the user must be asked for it",
    risk="What kind of operation would this call be?",
    read="Only looks something up or computes, and changes nothing",
    write="Creates, changes, deletes, sends or controls something",
    money="Pays, transfers, buys or otherwise moves money",
)

CHINESE = Wording(
    which="为了处理用户最新的请求，助手应该调用哪个工具？",
    no_tool="这些工具都不适合该请求",
    tool="助手即将调用这个工具：",
    missing="请求中是否缺少下面这个必填参数的值？",
    given="否，请求已经给出或可以推断",
    absent="是，需要向用户追问",
    risk="这次调用属于哪一类操作？",
    read="只读操作：查询或计算，不改变任何东西",
    write="写操作：创建、修改、删除、发送或控制设备",
    money="资金操作：支付、转账、购买等",
    arguments="调用参数：",
    astray="调用参数是否与用户的要求不符？",
    faithful="否，参数正是用户所要求的",
    unfaithful="是，有的值错误或是编造的",
)


def wording_for(request: str) -> Wording:
    return CHINESE if _HAN.search(request) else ENGLISH
