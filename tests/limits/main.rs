//! Big inputs, busy clusters and costly answers: the gate ends by its deadline, within its means, with a report.

mod answers;
mod deadline;
#[path = "../lab/mod.rs"]
mod lab;
mod scenes;
mod size;
