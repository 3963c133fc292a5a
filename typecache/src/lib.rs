//! Cached datatype layouts, as scatter-gather lists and pack kernels.
