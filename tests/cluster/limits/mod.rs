//! Big inputs, busy clusters and costly answers: the gate ends by its deadline, within its means, with a report.

mod answers;
mod deadline;
mod size;
