"""Reads a pickle of plain containers. The pickle module never sees it, so nothing in it can run."""

import pickletools
from typing import Any

_VALUES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_WITH_VALUE = ("INT", "LONG", "FLOAT", "UNICODE")
_IGNORED = ("PROTO", "FRAME")
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class NotPlain(ValueError):
    """A pickle is damaged, or holds more than plain containers."""

    pass


def load_plain(content: bytes) -> Any:
    """The value of a pickle, with lists for its tuples."""
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name == "STOP":
                break
            machine.run(opcode.name, argument)
        return machine.stack.pop()
    except NotPlain:
        raise
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError, MemoryError):
        raise NotPlain("is damaged or cut off") from None


class _Machine:
    """Runs those of pickle's opcodes that build numbers, text, lists and dicts."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(self._memo[argument])
        elif any(word in name for word in _WITH_VALUE):
            stack.append(argument)
        elif name in _VALUES:
            stack.append(_VALUES[name])
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in _TUPLE_SIZES or name == "TUPLE":
            stack.append(self._take(_TUPLE_SIZES.get(name)))
        elif name in ("APPEND", "APPENDS"):
            items = self._take(1 if name == "APPEND" else None)
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(2 if name == "SETITEM" else None)
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name not in _IGNORED:
            raise NotPlain(f"holds more than plain containers ({name}), and is not loaded")

    def _take(self, count: int | None) -> list[Any]:
        """So many items, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        items, self.stack[start:] = self.stack[start:], []
        return items
