//! The order of a removal, with no cluster.
