//! Real writes, for `apply` and `run` alone.
