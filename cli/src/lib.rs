//! The ringbell command.
