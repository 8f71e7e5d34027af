"""Copy-on-write editing of ordinary PyTensor graphs."""
