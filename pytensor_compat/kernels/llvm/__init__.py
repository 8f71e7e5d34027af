"""Writing LLVM's assembly language, compiling it, and loading the result."""
