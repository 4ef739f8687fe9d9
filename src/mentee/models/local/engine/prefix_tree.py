"""Which tokens are in the attention cache, and in which slots.

Sequences that start alike share the nodes of their common prefix. When the cache is full, the token that
was used longest ago gives up its slot.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Node:
    token: int
    slot: int
    parent: "Node | None"
    depth: int = 0
    """The number of layers that the token has been through."""
    children: dict[int, "Node"] = field(default_factory=dict)


class PrefixTree:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()

    def clear(self) -> None:
        self._root = Node(token=-1, slot=-1, parent=None)
        self._free_slots = list(reversed(range(self._capacity)))
        # The pass in which each node was last used, oldest first. A parent always follows its children.
        self._last_used: OrderedDict[Node, int] = OrderedDict()
        self._pass = 0

    def start_pass(self) -> None:
        """Allow the nodes that earlier passes used to be evicted."""
        self._pass += 1

    def find(self, tokens: Sequence[int]) -> list[Node]:
        """Return the nodes of the longest prefix that is in the tree."""
        path = []
        node = self._root
        for token in tokens:
            if token not in node.children:
                break
            node = node.children[token]
            path.append(node)
        return path

    def insert(self, tokens: Sequence[int]) -> list[Node]:
        """Return a node for each token, held for this pass. The path ends early if the cache is full."""
        path = self.find(tokens)
        self._touch(path)
        for token in tokens[len(path) :]:
            if not self._free_slots and not self._evict():
                break
            parent = path[-1] if path else self._root
            parent.children[token] = Node(token, self._free_slots.pop(), parent)
            path.append(parent.children[token])
        self._touch(path)
        return path

    def _touch(self, path: Sequence[Node]) -> None:
        for node in reversed(path):
            self._last_used[node] = self._pass
            self._last_used.move_to_end(node)

    def _evict(self) -> bool:
        oldest = next(iter(self._last_used), None)
        if oldest is None or self._last_used[oldest] == self._pass:
            return False
        assert oldest.parent
        del oldest.parent.children[oldest.token]
        del self._last_used[oldest]
        self._free_slots.append(oldest.slot)
        return True
