"""Store graphs and ops in the current format, for later releases to open."""

import pickle
from pathlib import Path

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

import pytensor_compat as pc
from frozen_graph.pickling import FORMAT_VERSION
from tests.conversion.stored.things import parts, running_sum


def store(suffix, thing):
    name = f"format-{FORMAT_VERSION}-pytensor-{pytensor.__version__}{suffix}.pickle"
    if not (file := Path(__file__).with_name(name)).exists():
        file.write_bytes(pickle.dumps(thing))


# Stack traces would put this machine's paths in the file.
with pytensor.config.change_flags(traceback__limit=0):
    # Each is pickled alone, so that a test can open one without what the others import.
    store("-parts", {name: pickle.dumps(part) for name, part in parts().items()})
    with pc.installed():
        x = pt.dvector("x")
        out = running_sum(x)
        store("", (pc.freeze([x], [out]), OpFromGraph([x], [out]), pc.OpFromGraph([x], [out])))
