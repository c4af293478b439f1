//! The tools for writing policy.

mod explain;
