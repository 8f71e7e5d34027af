"""The few functions that every kernel shares: memory, and the way in from Python and back.

A *frame* holds values one after another. A *port* says how one of them is converted, and a
*call* lists the ports of a function's arguments and results. `binding` makes both.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

from pytensor_compat.kernels.llvm.assembly import Function, Module
from pytensor_compat.upstream import numba_layout as layout
from pytensor_compat.upstream import object_layout

NAME = "frozen.runtime"
ALLOCATE, KEEP, RELEASE, RELEASE_ALL, PERFORM, ENTER, COMPLAIN = (
    f"{NAME}.{name}" for name in "allocate keep release release_all perform enter complain".split()
)
ARRAY, FORGET = f"{NAME}.array", f"{NAME}.forget"

#: The words of a port.
Port = enum.IntEnum(
    "Port", "OFFSET CLASS UNBOX BOX RELEASE NDIM CHAR MASK FLAGS DTYPE WRITEABLE END", start=0
)
#: The words of a call. ``PYTHON`` takes the arguments that the ports refuse, or is ``perform``.
Call = enum.IntEnum(
    "Call", "INPUTS N_INPUTS OUTPUTS N_OUTPUTS WORDS DRIVER TABLE PYTHON RAISE", start=0
)

_RAISED = f"ptr inttoptr (i64 {layout.PYTHON_ERROR} to ptr)"


def _axis_from_inside(f: Function, step: str) -> str:
    """The axes of ``%array`` from the fastest to the slowest."""
    backwards = f.let(f"sub i64 {f.let('sub i64 %ndim, 1')}, {step}")
    return f.let(f"select i1 %fortran, i64 {step}, i64 {backwards}")


def _lengths_and_strides(f: Function, array: str) -> tuple[str, str]:
    lengths = f.word(array, layout.SHAPE)
    return lengths, f.word(lengths, "%ndim")


def _allocate(module: Module) -> None:
    """Complete an array whose shape and item size are filled in, and release its old memory."""
    f = Function(module, ALLOCATE, ["ptr %error", "ptr %array", "i64 %ndim", "i1 %fortran"])
    f.call(RELEASE, "ptr %array")
    itemsize, size = f.load("i64", "%array", layout.ITEMSIZE), f.alloca("i64")
    lengths, strides = _lengths_and_strides(f, "%array")
    f.store(f"i64 {itemsize}", size)
    f.store("i64 1", "%array", layout.SIZE)
    with f.counting("%ndim") as step:
        axis, so_far = _axis_from_inside(f, step), f.load("i64", size)
        length = f.load("i64", lengths, axis)
        negative = module.error(ValueError, "negative dimensions not allowed")
        f.fail_if(f.let(f"icmp slt i64 {length}, 0"), negative)
        f.store(f"i64 {so_far}", strides, axis)
        product = f.call(
            "llvm.smul.with.overflow.i64", f"i64 {so_far}", f"i64 {length}", returns="{i64,i1}"
        )
        too_big = module.error(ValueError, "array is too big")
        f.fail_if(f.let(f"extractvalue {{i64,i1}} {product}, 1"), too_big)
        f.store(f"i64 {f.let(f'extractvalue {{i64,i1}} {product}, 0')}", size)
        count = f.let(f"mul i64 {f.load('i64', '%array', layout.SIZE)}, {length}")
        f.store(f"i64 {count}", "%array", layout.SIZE)
    meminfo = f.call(
        "NRT_MemInfo_alloc_aligned", f"i64 {f.load('i64', size)}", "i32 32", returns="ptr"
    )
    f.store(f"ptr {meminfo}", "%array", layout.MEMINFO)
    exhausted = module.error(MemoryError, "Allocation failed (probably too large).")
    f.fail_if(f.let(f"icmp eq ptr {meminfo}, null"), exhausted)
    f.store("ptr null", "%array", layout.PARENT)
    f.store(f"ptr {f.load('ptr', meminfo, layout.ALLOCATION)}", "%array", layout.DATA)
    f.end()


def _keep(module: Module) -> None:
    """Make ``%array`` a new reference to ``%source``, or a copy if that is on the stack."""
    f = Function(
        module, KEEP, ["ptr %error", "ptr %array", "ptr %source", "i64 %ndim", "i1 %fortran"]
    )
    words = f.let(f"add i64 {f.let('mul i64 %ndim, 2')}, {layout.SHAPE}")
    f.copy("%array", "%source", f.let(f"mul i64 {words}, {layout.WORD}"))
    meminfo = f.load("ptr", "%source", layout.MEMINFO)
    with f.when(f.let(f"icmp ne ptr {meminfo}, null"), "ret void"):
        f.let(f"atomicrmw add ptr {f.word(meminfo, layout.REFERENCES)}, i64 1 monotonic")
    f.call(ALLOCATE, "ptr %error", "ptr %array", "i64 %ndim", "i1 %fortran")
    f.stop_on_error()
    lengths, strides = _lengths_and_strides(f, "%source")
    itemsize, rest, address = (
        f.load("i64", "%array", layout.ITEMSIZE),
        f.alloca("i64"),
        f.alloca("ptr"),
    )
    with f.counting(f.load("i64", "%array", layout.SIZE)) as element:
        f.store(f"i64 {element}", rest)
        f.store(f"ptr {f.load('ptr', '%source', layout.DATA)}", address)
        with f.counting("%ndim") as step:
            axis, left = _axis_from_inside(f, step), f.load("i64", rest)
            length = f.load("i64", lengths, axis)
            f.store(f"i64 {f.let(f'udiv i64 {left}, {length}')}", rest)
            index = f.let(f"urem i64 {left}, {length}")
            offset = f.let(f"mul i64 {index}, {f.load('i64', strides, axis)}")
            moved = f.let(f"getelementptr i8, ptr {f.load('ptr', address)}, i64 {offset}")
            f.store(f"ptr {moved}", address)
        data, offset = f.load("ptr", "%array", layout.DATA), f.let(f"mul i64 {element}, {itemsize}")
        f.copy(
            f.let(f"getelementptr i8, ptr {data}, i64 {offset}"), f.load("ptr", address), itemsize
        )
    f.end()


def _release(module: Module) -> None:
    f = Function(module, RELEASE, ["ptr %array"])
    meminfo = f.load("ptr", "%array", layout.MEMINFO)
    with f.when(f.let(f"icmp ne ptr {meminfo}, null")):
        f.store("ptr null", "%array", layout.MEMINFO)
        f.call("NRT_MemInfo_release", f"ptr {meminfo}")
    f.end()
    f = Function(module, RELEASE_ALL, ["ptr %frame", "ptr %offsets", "i64 %count"])
    with f.counting("%count") as i:
        f.call(RELEASE, f"ptr {f.word('%frame', f.load('i64', '%offsets', i))}")
    f.end()


def _array_conversions(module: Module) -> None:
    f = Function(module, f"{ARRAY}.unbox", ["ptr %port", "ptr %object", "ptr %array"], "i32")
    failed = f.call("NRT_adapt_ndarray_from_python", "ptr %object", "ptr %array", returns="i32")
    f.do(f"ret i32 {failed}")
    f = Function(module, f"{ARRAY}.box", ["ptr %port", "ptr %array"], "ptr")
    boxed = f.call(
        "NRT_adapt_ndarray_to_python_acqref",
        "ptr %array",
        f"ptr {f.load('ptr', '%port', Port.CLASS)}",
        f"i32 {f.let('trunc i64 ' + f.load('i64', '%port', Port.NDIM) + ' to i32')}",
        f"i32 {f.let('trunc i64 ' + f.load('i64', '%port', Port.WRITEABLE) + ' to i32')}",
        f"ptr {f.load('ptr', '%port', Port.DTYPE)}",
        returns="ptr",
    )
    f.call(RELEASE, "ptr %array")
    f.do(f"ret ptr {boxed}")
    f = Function(module, f"{ARRAY}.release", ["ptr %port", "ptr %array"])
    f.call(RELEASE, "ptr %array")
    f.end()


def _port(f: Function, index: str) -> tuple[str, str]:
    """One of ``%ports``, and the address of its value in ``%frame``."""
    port = f.word("%ports", f.let(f"mul i64 {index}, {Port.END}"))
    return port, f.word("%frame", f.load("i64", port, Port.OFFSET))


def _frames(module: Module) -> None:
    """Convert a whole frame. Boxing uses up the frame's references."""
    common = ["ptr %ports", "i64 %count", "ptr %frame"]
    f = Function(module, f"{NAME}.drop", common)
    with f.counting("%count") as i:
        port, value = _port(f, i)
        f.call(f.load("ptr", port, Port.RELEASE), f"ptr {port}", f"ptr {value}")
    f.end()

    f = Function(module, f"{NAME}.unbox", [*common, "ptr %objects"], "i1")
    with f.counting("%count") as i:
        (port, value), thing = _port(f, i), f.load("ptr", "%objects", i)
        unbox = f.load("ptr", port, Port.UNBOX)
        failed = f.call(unbox, f"ptr {port}", f"ptr {thing}", f"ptr {value}", returns="i32")
        with f.when(f.let(f"icmp ne i32 {failed}, 0"), "ret i1 0"):
            f.call(f"{NAME}.drop", "ptr %ports", f"i64 {i}", "ptr %frame")
    f.do("ret i1 1")

    f = Function(module, f"{NAME}.box", common, "ptr")
    boxed = f.call("PyTuple_New", "i64 %count", returns="ptr")
    with f.when(f.let(f"icmp eq ptr {boxed}, null"), "ret ptr null"):
        f.call(f"{NAME}.drop", *common)
    with f.counting("%count") as i:
        port, value = _port(f, i)
        thing = f.call(f.load("ptr", port, Port.BOX), f"ptr {port}", f"ptr {value}", returns="ptr")
        with f.when(f.let(f"icmp eq ptr {thing}, null"), "ret ptr null"):
            left = f.let(f"sub i64 {f.let('sub i64 %count, 1')}, {i}")
            f.call(f"{NAME}.drop", f"ptr {f.word(port, Port.END)}", f"i64 {left}", "ptr %frame")
            f.call("Py_DecRef", f"ptr {boxed}")
        f.store(f"ptr {thing}", f.word(boxed, object_layout.ITEMS), i)
    f.do(f"ret ptr {boxed}")


def _accepts(module: Module) -> None:
    """Whether Python's objects are what the machine code was made for."""
    f = Function(module, f"{NAME}.accepts", ["ptr %ports", "i64 %count", "ptr %objects"], "i1")

    def refuse_unless(comparison: str) -> None:
        with f.when(f.let(f"xor i1 {f.let(comparison)}, 1"), "ret i1 0"):
            pass

    def widened(type_: str, address: str) -> str:
        return f.let(f"zext {type_} {f.load(type_, address)} to i64")

    with f.counting("%count") as i:
        port = f.word("%ports", f.let(f"mul i64 {i}, {Port.END}"))
        thing, cls = f.load("ptr", "%objects", i), f.load("ptr", port, Port.CLASS)
        refuse_unless(f"icmp eq ptr {f.load('ptr', thing, object_layout.CLASS)}, {cls}")
        with f.when(f.let(f"icmp ne ptr {f.load('ptr', port, Port.DTYPE)}, null")):
            ndim, flags = (
                widened("i32", f.word(thing, word))
                for word in (object_layout.NDIM, object_layout.FLAGS)
            )
            dtype, mask = f.load("ptr", thing, object_layout.DTYPE), f.load("i64", port, Port.MASK)
            char, order = (
                widened("i8", f.let(f"getelementptr i8, ptr {dtype}, i64 {byte}"))
                for byte in (object_layout.CHAR, object_layout.BYTE_ORDER)
            )
            refuse_unless(f"icmp eq i64 {ndim}, {f.load('i64', port, Port.NDIM)}")
            refuse_unless(f"icmp eq i64 {char}, {f.load('i64', port, Port.CHAR)}")
            refuse_unless(f"icmp ne i64 {order}, {object_layout.SWAPPED}")
            flags = f.let(f"and i64 {flags}, {mask}")
            refuse_unless(f"icmp eq i64 {flags}, {f.load('i64', port, Port.FLAGS)}")
    f.do("ret i1 1")


def _sides(f: Function, call: str) -> tuple[list[str], list[str]]:
    """The ports of a call's inputs and their number, and those of its outputs."""
    inputs, outputs = (
        [f"ptr {f.load('ptr', call, word)}", f"i64 {f.load('i64', call, word + 1)}"]
        for word in (Call.INPUTS, Call.OUTPUTS)
    )
    return inputs, outputs


def _enter(module: Module) -> None:
    """A function for Python. Its ``self`` is a tuple that starts with the address of a call."""
    f = Function(module, ENTER, ["ptr %self", "ptr %objects", "i64 %count"], "ptr")
    call = f.call(
        "PyLong_AsVoidPtr", f"ptr {f.load('ptr', '%self', object_layout.ITEMS)}", returns="ptr"
    )
    (inputs, outputs), error = _sides(f, call), f.alloca("ptr")
    with f.when(f.let(f"icmp eq {inputs[1]}, %count")):
        with f.when(f.call(f"{NAME}.accepts", *inputs, "ptr %objects", returns="i1")):
            words = f.load("i64", call, Call.WORDS)
            given, results = (f"ptr {f.let(f'alloca i64, i64 {words}')}" for _ in range(2))
            unboxed = f.call(f"{NAME}.unbox", *inputs, given, "ptr %objects", returns="i1")
            with f.when(f.let(f"xor i1 {unboxed}, 1"), "ret ptr null"):
                pass
            f.store("ptr null", error)
            table = f.load("ptr", call, Call.TABLE)
            f.call(f.load("ptr", call, Call.DRIVER), f"ptr {error}", f"ptr {table}", given, results)
            f.call(f"{NAME}.drop", *inputs, given)
            with f.when(f.let(f"icmp ne ptr {f.load('ptr', error)}, null"), "ret ptr null"):
                f.call(f.load("ptr", call, Call.RAISE), f"ptr {f.load('ptr', error)}")
            f.do(f"ret ptr {f.call(f'{NAME}.box', *outputs, results, returns='ptr')}")
            f.start("returned")
    other = f"ptr {f.load('ptr', call, Call.PYTHON)}"
    found = f.call(
        "PyObject_Vectorcall", other, "ptr %objects", "i64 %count", "ptr null", returns="ptr"
    )
    f.do(f"ret ptr {found}")


def _perform(module: Module) -> None:
    """Call Python, which must return a tuple that fits the ports. This uses up the arguments."""
    f = Function(module, PERFORM, ["ptr %error", "ptr %call", "ptr %arguments", "ptr %results"])
    lock, (inputs, outputs) = f.call("PyGILState_Ensure", returns="i32"), _sides(f, "%call")
    f.store(_RAISED, "%error")
    given = f.call(f"{NAME}.box", *inputs, "ptr %arguments", returns="ptr")
    with f.when(f.let(f"icmp ne ptr {given}, null")):
        function = f.load("ptr", "%call", Call.PYTHON)
        found = f.call("PyObject_CallObject", f"ptr {function}", f"ptr {given}", returns="ptr")
        f.call("Py_DecRef", f"ptr {given}")
        with f.when(f.let(f"icmp ne ptr {found}, null")):
            objects = f"ptr {f.word(found, object_layout.ITEMS)}"
            with f.when(f.call(f"{NAME}.unbox", *outputs, "ptr %results", objects, returns="i1")):
                f.store("ptr null", "%error")
            f.call("Py_DecRef", f"ptr {found}")
    f.call("PyGILState_Release", f"i32 {lock}")
    f.end()


def _complain(module: Module) -> None:
    """Raise an AssertionError whose message has two numbers in it."""
    f = Function(module, COMPLAIN, ["ptr %error", "ptr %format", "i64 %first", "i64 %second"])
    lock = f.call("PyGILState_Ensure", returns="i32")
    module.globals += ["declare ptr @PyErr_Format(ptr, ptr, ...)"]
    module.globals += ["@PyExc_AssertionError = external global i8"]
    arguments = "ptr @PyExc_AssertionError, ptr %format, i64 %first, i64 %second"
    f.let(f"call ptr (ptr, ptr, ...) @PyErr_Format({arguments})")
    f.call("PyGILState_Release", f"i32 {lock}")
    f.store(_RAISED, "%error")
    f.end()


def _forget(module: Module) -> None:
    """For a caller that will not raise an error: Python must not be left holding it."""
    f = Function(module, FORGET, ["ptr %found"])
    with f.when(f.let(f"icmp eq {_RAISED}, %found")):
        lock = f.call("PyGILState_Ensure", returns="i32")
        f.call("PyErr_Clear")
        f.call("PyGILState_Release", f"i32 {lock}")
    f.end()


@functools.cache
def module() -> Module:
    made = Module()
    parts = (_allocate, _keep, _release, _array_conversions, _frames, _accepts)
    for write in (*parts, _enter, _perform, _complain, _forget):
        write(made)
    return made


def allocate(f: Function, address: str, kind: layout.Kind, shape: Sequence[str]) -> None:
    """Have an array of this shape described at ``address``, whose meminfo is null or valid.

    One that an earlier step left there is used again, unless something else refers to it.
    """
    meminfo, is_missing = f.load("ptr", address, layout.MEMINFO), f.alloca("i1")
    f.store("i1 1", is_missing)
    with f.when(f.let(f"icmp ne ptr {meminfo}, null")):
        differs = f.let(f"icmp ne i64 {f.load('i64', meminfo, layout.REFERENCES)}, 1")
        for axis, length in enumerate(shape):
            other = f.let(f"icmp ne i64 {f.load('i64', address, layout.SHAPE + axis)}, {length}")
            differs = f.let(f"or i1 {differs}, {other}")
        f.store(f"i1 {differs}", is_missing)
    with f.when(f.load("i1", is_missing)):
        f.store(f"i64 {kind.itemsize}", address, layout.ITEMSIZE)
        for axis, length in enumerate(shape):
            f.store(f"i64 {length}", address, layout.SHAPE + axis)
        order = f"i64 {kind.ndim}", f"i1 {int(kind.layout == 'F')}"
        f.call(ALLOCATE, "ptr %error", f"ptr {address}", *order)
        f.stop_on_error()
