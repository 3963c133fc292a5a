//! The MPI standard ABI on ringbell.
