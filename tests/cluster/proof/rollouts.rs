//! A new pod that waits for a node may yet replace the one that answers.

use jiff::{SignedDuration, Timestamp};

use super::support::*;
use crate::lab::*;

#[test]
fn an_unschedulable_pod_holds_the_gate_for_some_minutes_and_then_counts_as_stuck() {
    let mut rig = Rig::new("autoscaling");
    adopt_ready_pods(rig.deployment(json!({})), 1);
    rig.listen(0, serve())
        .service()
        .hook(json!({}))
        .until_called();
    let new = rig.roll_out("2").adopt_pod();
    let unschedulable_for = |minutes| {
        let since = Timestamp::now() - SignedDuration::from_mins(minutes);
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable",
            "lastTransitionTime": format!("{since:.0}")});
        let path = rig.core(&format!("pods/{}/status", rig.pods[new].name));
        rig.api.patch(
            &path,
            &json!({"status": {"phase": "Pending", "conditions": [condition]}}),
        );
    };

    unschedulable_for(1);
    shut(|| rig.check(), "rollout-in-progress", &[&rig.pods[0].name]);
    unschedulable_for(30);
    rig.wait()
        .run()
        .assert_proof("called")
        .assert_says("Unschedulable");
}
