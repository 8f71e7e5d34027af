"""Store a graph and two ops in the current format, for later releases to open."""

import pickle
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

import pytensor_compat as pc
from frozen_graph.pickling import FORMAT_VERSION

# Stack traces would put this machine's paths in the file.
with pc.installed(), pytensor.config.change_flags(traceback__limit=0):
    x = pt.dvector("x")
    summed = pt.diag(x * np.array([2.0, 3.0])).sum(0)
    out = pytensor.scan(
        pt.add,
        sequences=[summed],
        outputs_info=[pt.zeros(())],
        mode="FAST_COMPILE",
        return_updates=False,
    )
    stored = pc.freeze([x], [out]), OpFromGraph([x], [out]), pc.OpFromGraph([x], [out])
    name = f"format-{FORMAT_VERSION}-pytensor-{pytensor.__version__}.pickle"
    with Path(__file__).with_name(name).open("xb") as file:
        pickle.dump(stored, file)
