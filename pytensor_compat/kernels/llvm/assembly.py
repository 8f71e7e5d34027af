"""Writing LLVM's assembly language.

As text, since the text is also the code's key, and building it from objects takes ten times
as long. Every function leaves an error at ``%error``, and ends in the block ``exit``.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pytensor_compat.kernels.llvm.machine_code import Bitcode, Code
from pytensor_compat.upstream.numba_layout import WORD, Kind, error_description, escaped

#: Stands for a module's name, which is the digest of its text.
SELF = "frozen.self"
_NOT_UNROLLED = '!{!"llvm.loop.unroll.disable"}'


class Module:
    """Functions, with the pieces that they call and the scalar ops to inline into them."""

    def __init__(self) -> None:
        self.called: dict[str, Code] = {}
        self.inlined: dict[str, Bitcode] = {}
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.globals: list[str] = []
        self._constants: dict[object, str] = {}
        self._metadata = itertools.count()

    def declare(self, name: str, returns: str, types: Iterable[str]) -> None:
        self.declarations.setdefault(name, f'declare {returns} @"{name}"({", ".join(types)})')

    def distinct(self, *items: str) -> str:
        """New metadata that refers to itself first, as a scope or a loop's hints do."""
        name = f"!{next(self._metadata)}"
        self.globals.append(f"{name} = distinct !{{{', '.join([name, *items])}}}")
        return name

    def constant(self, content: bytes) -> str:
        if content not in self._constants:
            name = self._constants[content] = f"@c{len(self._constants)}"
            self.globals.append(f"{name} = private constant {escaped(content)}, align 16")
        return self._constants[content]

    def error(self, error: type[Exception], message: str) -> str:
        if (error, message) not in self._constants:
            name = self._constants[error, message] = f"@e{len(self._constants)}"
            self.globals.append(error_description(name, error, message))
        return self._constants[error, message]

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*declared, *self.globals, *map(str, self.functions.values())])


class Function:
    """One function. An operand is a string without spaces; an argument has its type in front."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[str], returns: str = "void"
    ) -> None:
        self.module, self.parameters = module, list(parameters)
        self._name, self._returns = name, returns
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self.block, self.attributes = "entry", "nounwind"
        module.functions[name] = self

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def alloca(self, type_: str, alignment: int = WORD) -> str:
        """The address of memory that lasts for the call."""
        name = f"%v{next(self._numbers)}"
        self._stack.append(f"{name} = alloca {type_}, align {alignment}")
        return name

    def first(self, instruction: str) -> None:
        """Add an instruction that runs before all others."""
        self._stack.append(instruction)

    def mark(self) -> int:
        """A place that `add_at` can come back to."""
        self._lines.append("")
        return len(self._lines) - 1

    def add_at(self, mark: int) -> None:
        """Move the latest instruction back to a mark."""
        latest = self._lines.pop()
        self._lines[mark] += f"\n{latest}"

    def word(self, address: str, index: int | str) -> str:
        return self.let(f"getelementptr i64, ptr {address}, i64 {index}") if index else address

    def load(self, type_: str, address: str, word: int | str = 0) -> str:
        return self.let(f"load {type_}, ptr {self.word(address, word)}")

    def store(self, argument: str, address: str, word: int | str = 0) -> None:
        self.do(f"store {argument}, ptr {self.word(address, word)}")

    def copy(self, target: str, source: str, size: int | str) -> None:
        self.call("llvm.memcpy.p0.p0.i64", f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 0")

    def call(self, callee: str, *arguments: str, returns: str = "void") -> str:
        """Call a function by its name, or by an operand that holds its address."""
        if not callee.startswith("%"):
            self.module.declare(callee, returns, (a.partition(" ")[0] for a in arguments))
            callee = f'@"{callee}"'
        instruction = f"call {returns} {callee}({', '.join(arguments)})"
        if returns != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def number(self, kind: Kind, value: object) -> str:
        number = np.asarray(value).astype(kind.dtype)
        if number.dtype.kind in "biu":
            return str(int(number.view(f"i{kind.itemsize}")))
        parts = [f"0x{np.float64(p).view('u8'):016X}" for p in (number.real, number.imag)]
        if number.dtype.kind == "f":
            return parts[0]
        part = Kind(number.real.dtype.name).element
        return self.let(f"freeze {kind.element} {{{part} {parts[0]}, {part} {parts[1]}}}")

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, block: str) -> None:
        self.block = block
        self.do(f"{block}:")

    def go_to(self, block: str) -> None:
        self.do(f"br label %{block}")
        self.start(block)

    @contextlib.contextmanager
    def when(self, condition: str, leaving_by: str | None = None) -> Iterator[None]:
        """A block that runs on a condition, and then goes on or ends with ``leaving_by``."""
        inside, after = self._label(), self._label()
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self.start(inside)
        yield
        self.do(leaving_by or f"br label %{after}")
        self.start(after)

    @contextlib.contextmanager
    def either(self, condition: str) -> Iterator[Callable[[], None]]:
        """A block for when a condition holds, and then, after a call, one for when it does not."""
        first, second, after = (self._label() for _ in range(3))

        def otherwise() -> None:
            self.do(f"br label %{after}")
            self.start(second)

        self.do(f"br i1 {condition}, label %{first}, label %{second}")
        self.start(first)
        yield otherwise
        self.go_to(after)

    @contextlib.contextmanager
    def counting(self, length: str, step: int = 1, unrolled: bool = True) -> Iterator[str]:
        """A loop from 0 up to ``length``. Unrolling is left to LLVM, or forbidden."""
        before, (head, body, tail, after) = self.block, (self._label() for _ in range(4))
        self.go_to(head)
        index = self.let(f"phi i64 [0, %{before}], [%{tail}.next, %{tail}]")
        self.do(
            f"br i1 {self.let(f'icmp slt i64 {index}, {length}')}, label %{body}, label %{after}"
        )
        self.start(body)
        yield index
        self.go_to(tail)
        hints = "" if unrolled else f", !llvm.loop {self.module.distinct(_NOT_UNROLLED)}"
        self.do(f"%{tail}.next = add nuw nsw i64 {index}, {step}\nbr label %{head}{hints}")
        self.start(after)

    def expect(self, condition: str, is_likely: bool) -> str:
        return self.call("llvm.expect.i1", f"i1 {condition}", f"i1 {int(is_likely)}", returns="i1")

    def fail_if(self, condition: str, error: str) -> None:
        with self.when(condition, "br label %exit"):
            self.store(f"ptr {error}", "%error")

    def require_equal(self, left: str, right: str, message: str) -> None:
        if left != right:
            differs = self.let(f"icmp ne i64 {left}, {right}")
            self.fail_if(differs, self.module.error(ValueError, message))

    def stop_on_error(self) -> None:
        failed, after = self.let(f"icmp ne ptr {self.load('ptr', '%error')}, null"), self._label()
        self.do(f"br i1 {failed}, label %exit, label %{after}")
        self.start(after)

    def end(self) -> None:
        self.go_to("exit")
        self.do("ret void")

    def __str__(self) -> str:
        head = f'define {self._returns} @"{self._name}"({", ".join(self.parameters)})'
        return "\n".join(
            [f"{head} {self.attributes} {{", "entry:", *self._stack, *self._lines, "}"]
        )
