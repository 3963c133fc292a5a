//! Tests of whole jobs as real processes.
