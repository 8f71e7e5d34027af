"""Peak memory of a gradient over 10 million rows: `python -m benchmarks.memory`."""

import resource
import sys

from benchmarks.measuring import heading, in_new_process

if __name__ == "__main__":
    if sys.argv[1:]:
        from benchmarks.gradients import gradient
        from benchmarks.likelihood_models import model_of

        gradient(model_of("logistic", 10**7), sys.argv[1])()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    else:
        heading("Memory")
        stock, ours = (in_new_process("benchmarks.memory", side) for side in ("stock", "ours"))
        print(f"stock {stock:,.0f} MB, ours {ours:,.0f} MB: {ours / stock:.2f} of stock's")
