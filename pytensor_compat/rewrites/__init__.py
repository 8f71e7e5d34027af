"""The rewrites that the shim adds to a compile."""
