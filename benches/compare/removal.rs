//! `delete` beside kubectl.

use std::process::Command;

use crate::bundles::{apply, file, plain, row};
use crate::lab::*;
use crate::measure::{cost, heading, millis};

/// kubectl limits its own rate, and takes minutes.
const RUNS: usize = 3;

/// The tools take turns, each time in a new namespace.
pub fn run() {
    let mut times = [Vec::new(), Vec::new()];
    for run in 0..2 * RUNS {
        let (rig, is_ours) = (Rig::new("removal"), run % 2 == 0);
        let file = file(&rig, (0..500).map(plain));
        assert_eq!(apply(&rig, &file, true).code, Some(0));
        let mut command = Command::new(if is_ours { binary() } else { "kubectl".into() });
        command.args(["delete", "-f", &file, "-n", &rig.name]);
        let cost = cost(command.args((!is_ours).then_some("--wait")));
        assert_eq!(
            (cost.code, cost.stdout.matches(" deleted").count()),
            (Some(0), 500)
        );
        times[run % 2].push(millis(cost.wall));
    }
    heading("Deleting 500 objects, no webhook | Median | Worst");
    row("`webhook-await delete`", &times[0]);
    row("`kubectl delete --wait`", &times[1]);
}
