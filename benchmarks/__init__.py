"""Each module measures this library beside stock PyTensor in one run. See docs/benchmarks.md."""
