//! What users of the first release (commit 3e58536) rely on, written out as data.
//!
//! The interface is only ever added to. If a test here fails, mend the product and leave the test as it is.
//! The part that needs a cluster or Helm is in `tests/cluster/compatibility.rs`.

mod chart;
mod command_line;
mod library;
mod names;
mod report;
mod site;
