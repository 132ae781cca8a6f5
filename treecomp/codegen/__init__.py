"""From a shape to LLVM IR to object code: a typed layer over the IR, then one file per kernel."""
