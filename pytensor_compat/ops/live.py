"""What this package knows of objects that are alive. Nothing here keeps one so."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pytensor_compat.conversion.model import Body


class _Live:
    def __init__(self) -> None:
        #: The ops that hold a frozen graph, by id, and the bodies that have a view.
        self.holders = WeakValueDictionary[int, Op]()
        self.viewed = WeakSet[Body]()
        #: The frozen subclass of each class that has needed one.
        self.variants = WeakValueDictionary[type[Op], type[Op]]()
        #: What runs a Blockwise node. Stock keeps it in the node, which then cannot be pickled.
        self.loops = WeakKeyDictionary[Apply, Callable[..., Sequence[object]]]()


live = _Live()
