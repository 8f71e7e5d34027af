"""Steps of PyTensor whose time grows faster than the graph, each with the very same result."""
