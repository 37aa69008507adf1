"""Chat models that were never trained to decide. They are simply asked, in the question's language."""

from collections.abc import Sequence
from statistics import median
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from juece.requests import NO, YES, Ask, Described
from juece_server.model.checkpoint import SETTINGS, Checkpoint
from juece_server.model.family import Decision, place
from juece_server.model.letters import CausalFamily, after
from juece_server.model.reads import Read, Task
from juece_server.model.template import has_template
from juece_server.model.wording import is_chinese, noul_criteria, option_text


class Language(NamedTuple):
    state: str
    question: str
    means: str
    answer_with_a_word: str
    answer_with_a_letter: str
    words: tuple[str, str]  # no and yes
    # Texts, each with two questions of which one is true. Half of all answers to these should be yes.
    probes: tuple[tuple[str, str, str], ...]


ENGLISH = Language(
    "Text:\n", "Question: ", "{} means: {}\n", "Answer {} or {}.", "Answer with one letter.", ("No", "Yes"),
    (
        ("The train left at noon, and we ate soup on the way.", "Did they travel by train?", "Did they fly?"),
        ("My laptop will not start. Please help.", "Does the writer need help?", "Is the laptop working?"),
        ("What a lovely garden you have!", "Is this a compliment?", "Is the speaker complaining?"),
        ("The council closed the bridge until May.", "Is a month mentioned?", "Is the text about sport?"),
        ("Sorry, I can't make it on Friday.", "Is the sender declining?", "Does the sender ask a question?"),
        ("The soup was cold and the waiter rude.", "Is the diner unhappy?", "Is a price mentioned?"),
        ("How much is a ticket for a child?", "Is the person asking about cost?", "Is the person angry?"),
        ("We hired two engineers last week.", "Has the team grown?", "Was somebody dismissed?"),
    ),
)  # fmt: skip
CHINESE = Language(
    "文本：\n", "问题：", "{}表示：{}\n", "只回答“{}”或“{}”。", "只回答一个字母。", (NO, YES),
    (
        ("火车中午出发，我们在路上喝了汤。", "他们是坐火车去的吗？", "他们坐飞机了吗？"),
        ("我的电脑开不了机，请帮帮我。", "作者需要帮助吗？", "电脑现在正常吗？"),
        ("你家的花园真漂亮！", "这是在夸人吗？", "说话人在抱怨吗？"),
        ("市政府决定封桥到五月。", "文中提到月份了吗？", "这段话和体育有关吗？"),
        ("抱歉，周五我去不了。", "对方是在拒绝吗？", "对方提问了吗？"),
        ("汤是凉的，服务员也很凶。", "顾客不满意吗？", "顾客提到价格了吗？"),
        ("儿童票多少钱一张？", "这个人在问价钱吗？", "这个人生气了吗？"),
        ("我们上周招了两名工程师。", "团队扩大了吗？", "有人被辞退了吗？"),
    ),
)  # fmt: skip


class Chat(CausalFamily):
    version = "chat-v1"
    trust = 0.2  # untrained, it is sure of wrong picks

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.identity = self.version, self.identity
        tokenizer, tokens = self.tokenizer, list(self.letters)
        # A reply may start with a space, or in lower case.
        forms = {letter: [letter, f" {letter}"] for letter in ascii_uppercase}
        forms |= {word: [word, f" {word}", word.lower()] for word in ENGLISH.words + CHINESE.words}
        self.places: dict[str, list[int]] = {}  # of each reply's tokens among the logits
        for reply, spellings in forms.items():
            found = {one[0] for one in map(tokenizer.encode, spellings) if len(one) == 1}
            found |= {tokenizer.letter(reply)} if reply in set(ascii_uppercase) else set()
            tokens += sorted(found.difference(tokens))
            self.places[reply] = sorted(map(tokens.index, found))
        self.network = tokens
        self.leans: dict[Language, float] = {}  # toward yes

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return (
            not checkpoint.adapter and SETTINGS not in checkpoint.present and has_template(checkpoint.folder)
        )

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, state)

    def words(self, language: Language) -> tuple[str, str]:
        """No and yes, in the first form that has a token for each."""
        forms = language.words, ENGLISH.words, ("N", "Y")
        return next(form for form in forms if all(map(self.places.get, form)))

    def logit(self, logits: list[float], reply: str) -> float:
        return float(np.logaddexp.reduce([logits[number] for number in self.places[reply]]))


class _Decision(Decision):
    def __init__(self, family: Chat, state: str) -> None:
        self._family, self._state = family, state
        self._prompts: dict[Language, _Prompts] = {}
        self._probed: set[Language] = set()  # the first noul to ask is also the first to get its outputs

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        language = CHINESE if is_chinese(ask) else ENGLISH
        if ask.type == "noul":
            return [[0.0, (yield from self._noul(ask, language))]]
        # Each group is also asked backwards, which cancels most of a liking for early or late letters.
        orders = [order for options in groups for order in (options, options[::-1])]
        reads = (self._read(ask, language, _listed(ask, language, order)) for order in orders)
        found = [
            np.array([self._family.logit(logits, letter) for letter in ascii_uppercase[: len(order)]])
            for order, logits in zip(orders, (yield from self.run(ask, reads)), strict=True)
        ]
        return [
            ((one + other[::-1]) / 2).tolist() for one, other in zip(found[::2], found[1::2], strict=True)
        ]

    def _noul(self, ask: Ask, language: Language) -> Task[float]:
        family = self._family
        no, yes = family.words(language)
        criteria = zip((yes, no), noul_criteria(ask)[::-1], strict=True)
        meanings = "".join(language.means.format(word, about) for word, about in criteria if about)
        request = language.answer_with_a_word.format(yes, no)
        reads = [self._read(ask, language, meanings + request)]
        if language not in family.leans and language not in self._probed:
            self._probed.add(language)
            for text, *questions in language.probes:
                probe = _Decision(family, text)
                reads += [probe._read(ask._replace(instructions=one), language, request) for one in questions]
        own, *probed = (
            family.logit(one, yes) - family.logit(one, no) for one in (yield from self.run(ask, reads))
        )
        if probed:
            family.leans.setdefault(language, median(probed))
        return own - family.leans[language]

    def _read(self, ask: Ask, language: Language, rest: str) -> Read:
        if language not in self._prompts:
            self._prompts[language] = _Prompts(
                self._family, f"{language.state}{self._state}\n\n", language.question
            )
        return self._prompts[language].read(f"{ask.instructions}\n{rest}", place(ask))


def _listed(ask: Ask, language: Language, options: Described) -> str:
    lines = (
        f"{letter}. {option_text(ask, *one)}\n" for letter, one in zip(ascii_uppercase, options, strict=False)
    )
    return "".join(lines) + language.answer_with_a_letter


class _Prompts:
    """The turns that begin with one state."""

    def __init__(self, family: Chat, state: str, heading: str) -> None:
        self._family, self._heading, self._state = family, heading, family.tokenizer.lead + state
        self._head = family.tokenizer.opening + family.section(self._state, heading, "state")
        self._apart = family.splits_at(heading)

    def read(self, question: str, where: str) -> Read:
        family, tokenizer = self._family, self._family.tokenizer
        text = self._heading + question + tokenizer.trail
        if self._apart:
            read = Read((self._head, family.encode(text, where) + tokenizer.closing))
        else:
            whole = family.encode(self._state + text, f"{where}: the prompt")
            read = after(self._head, tokenizer.opening + whole + tokenizer.closing)
        return family.checked(read, self._head, where)
