"""The prefix tree of one worker: the reads that wait, and the paths to the snapshots that it keeps."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from juece_server.model.reads import Layout, Read, Tokens, Whole, common_length
from juece_server.scheduling.hosted import Hosted
from juece_server.scheduling.job import Job

# A model, a scope, and whether it is for span reads, whose snapshots all keep their hidden states too.
RootKey: TypeAlias = tuple[str, str, bool]


class Snapshot:
    """Of the engine, after a segment. Its tokens stay in memory while it or a descendant is kept."""

    __slots__ = ("bytes", "handle", "model", "parent", "tokens", "users")

    def __init__(self, handle: int, parent: "Snapshot | None", tokens: int, size: int, model: Hosted) -> None:
        self.handle, self.parent, self.tokens, self.bytes = handle, parent, tokens, size
        self.model, self.users = model, 0


class Reader(NamedTuple):
    job: Job
    number: int  # of the read in the job


class Node:
    """A run of tokens. A root has none, and no parent. An encoder's read is one node, just below a root."""

    def __init__(
        self, parent: "Node | None", tokens: Tokens, hidden: bool, whole: Whole | None = None
    ) -> None:
        self.parent, self.tokens, self.hidden, self.whole = parent, tokens, hidden, whole
        self.end: int = (parent.end if parent else 0) + len(tokens)
        self.children: dict[object, Node] = {}
        self.readers: dict[Reader, Layout | None] = {}  # the reads that end here, until they are planned
        self.waiting = 0  # how many such reads there are here and below
        self.marked = False  # the head of a read ends here
        self.visits, self.visitor = 0, -1  # how many jobs have come this way, and the last one's number
        self.snapshot: Snapshot | None = None
        if parent:
            parent.children[self.branch] = self

    @property
    def branch(self) -> object:
        """Its key among its parent's children."""
        return (self.tokens, self.whole) if self.whole else self.tokens[0]

    def upward(self) -> Iterator["Node"]:
        """This node and its ancestors, without the root."""
        node = self
        while node.parent:
            yield node
            node = node.parent

    def kept_above(self) -> Iterator["Node"]:
        """The ancestors with a snapshot, nearest first. A read that ends here can resume from them."""
        return (node for node in self.upward() if node.snapshot and node is not self)

    def is_needed(self) -> bool:
        """Whether a waiting read would resume from this node's snapshot."""
        return self.waiting > 0 and any(
            c.waiting and (c.readers or not c.snapshot) for c in self.children.values()
        )

    def release(self, readers: Sequence[Reader]) -> None:
        """These reads, which end here, no longer wait."""
        for reader in readers:
            del self.readers[reader]
        for node in self.upward():
            node.waiting -= len(readers)

    def split(self, length: int) -> "Node":
        """Move the first tokens into a new parent, and return it. This node still ends where it did."""
        upper = Node(self.parent, self.tokens[:length], self.hidden)
        upper.waiting, upper.visits, upper.visitor = self.waiting, self.visits, self.visitor
        self.parent, self.tokens = upper, self.tokens[length:]
        upper.children[self.tokens[0]] = self
        return upper

    def tidy(self) -> None:
        """Remove this node if nothing uses it, or join it to its only child; likewise its ancestors."""
        node = self
        while (parent := node.parent) and not node.snapshot and not node.readers:
            if len(node.children) == 1 and not node.marked:
                (child,) = node.children.values()
                child.parent, child.tokens = parent, node.tokens + child.tokens
                parent.children[node.tokens[0]] = child
            elif not node.children:
                del parent.children[node.branch]
            else:
                return
            node.parent, node = None, parent
        if isinstance(node, Root) and not node.children:
            del node.roots[node.key]


class Root(Node):
    """Leaves its tree with its last child, since callers with new scopes may never stop coming."""

    def __init__(self, roots: dict[RootKey, "Root"], key: RootKey) -> None:
        super().__init__(None, (), hidden=key[2])
        self.roots, self.key = roots, key
        roots[self.key] = self


class PrefixTree:
    def __init__(self) -> None:
        self.roots: dict[RootKey, Root] = {}

    def insert(self, job: Job) -> Iterator[tuple[Node, Reader]]:
        """Add the job's unanswered reads, and yield each with the node where it ends."""
        heads: dict[int, Node] = {}  # a long state is walked once, not for each question
        for number, read in enumerate(job.reads):
            if number in job.outputs:
                continue
            (head, *rest), key = read.pieces, _root_key(job, read)
            root = self.roots.get(key) or Root(self.roots, key)
            if read.whole:
                end = root.children.get((head, read.whole)) or Node(root, head, root.hidden, read.whole)
            else:
                if id(head) not in heads:
                    heads[id(head)] = _descend(root, head)
                heads[id(head)].marked |= bool(rest)
                end = _descend(heads[id(head)], tuple(chain.from_iterable(rest)))
            reader = Reader(job, number)
            end.readers[reader] = read.spans
            for node in end.upward():
                node.waiting += 1
                if node.visitor != job.number:
                    node.visitor, node.visits = job.number, node.visits + 1
            yield end, reader

    def shared(self, job: Job) -> tuple[int, int]:
        """How much of its first read's work is kept, and how much is kept or will be done anyway."""
        read = job.reads[0]
        node: Node | None = self.roots.get(_root_key(job, read))
        kept = shared = 0
        tokens = tuple(chain.from_iterable(read.pieces))
        while node and node.end < len(tokens):
            if node.snapshot:
                kept = node.end
            start = node.end
            node = node.children.get((tokens, read.whole) if read.whole else tokens[start])
            if not node or node.tokens != tokens[start : node.end]:
                return kept, shared
            if node.snapshot or node.waiting:
                shared = node.end
        if node and read.spans and read.spans in node.readers.values():
            shared += read.spans.work
        return kept, shared


def _root_key(job: Job, read: Read) -> RootKey:
    return job.party.model, job.party.scope, read.spans is not None


def _descend(node: Node, tokens: Tokens) -> Node:
    """The node that ends these tokens further down, made if need be."""
    done = 0
    while done < len(tokens):
        child = node.children.get(tokens[done])
        if child is None:
            return Node(node, tokens[done:], node.hidden)
        length = common_length(child.tokens, tokens[done : done + len(child.tokens)])
        node, done = child if length == len(child.tokens) else child.split(length), done + length
    return node
