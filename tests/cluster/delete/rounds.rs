//! Installs and removals in a row. `tests/soak` runs many.

use std::thread::sleep;
use std::time::Duration;

use super::support::*;
use crate::apply::serving::{rendered, start_server};
use crate::apply::support::*;
use crate::lab::*;

/// Applies and deletes `examples/serving`, under names of the rig's.
pub fn of_the_example(rounds: usize) {
    let mut rig = Rig::new("rounds");
    for _ in 0..rounds {
        let bundle = rendered(&rig)
            .replace("example.com", &rig.group)
            .replace("example-serving", &rig.name);
        let apply = rig.apply(&[], &[]).stdin(bundle.clone()).spawn();
        let _server = start_server(&mut rig);
        apply.finish().assert_exit(0);

        let removal = rig.delete(&[], &[]).stdin(bundle.clone()).spawn();
        let pod = rig.pods.len() - 1;
        let path = rig.core(&format!("pods/{}", rig.pods[pod].name));
        eventually("its pod is told to stop", || !rig.is_whole(&path));
        rig.remove_pod(pod);
        assert_eq!(results(removal.finish().assert_exit(0)), ["deleted"; 10]);
        let left = kubectl(&["get", "-f=-", "--ignore-not-found", "-o=name"], &bundle);
        assert_eq!(left.stdout, "");
        assert!(!rig.has(&format!("/api/v1/namespaces/{}", rig.name)));
    }
}

/// Kills a removal at each of these fractions of the time that one takes. Returns how many were still running.
pub fn killed(fractions: &[f64]) -> usize {
    let (mut whole, mut interrupted) = (Duration::from_secs(2), 0);
    let mut rig = Rig::new("killed");
    let objects = [
        finalized(rig.widget("one")),
        finalized(settings("parent", json!({}))),
    ];
    let bundle = [
        rig.operator(),
        objects.into(),
        vec![settings("plain", json!({}))],
    ]
    .concat();
    for fraction in fractions {
        rig.install(&bundle);
        let child = child_of(&rig, &rig.api.get(&rig.core("configmaps/parent")), "child");
        child_of(&rig, &child, "grandchild");
        // The webhook covers this write, so it fails if the configuration ever outlasts its server.
        let assert_unblocked = || assert!(rig.ask().ok(), "at {fraction}: {:?}", rig.ask());
        let taken = rig.operating(
            || {},
            || {
                let mut first = rig.delete(&bundle, &[]).spawn();
                within(whole.mul_f64(*fraction), || {
                    assert_unblocked();
                    false
                });
                if first.is_running() {
                    first.signal("KILL");
                }
                let first = first.finish();
                for _ in 0..5 {
                    assert_unblocked();
                    sleep(Duration::from_millis(50));
                }
                let mut second = rig.delete(&bundle, &[]).spawn();
                eventually("the second run ends", || {
                    assert_unblocked();
                    !second.is_running()
                });
                interrupted += usize::from(first.code.is_none());
                first.elapsed + second.finish().assert_exit(0).elapsed
            },
        );
        whole = (whole * 3 + taken) / 4;
        assert_eq!(remains(&rig), [""; 0], "at {fraction}");
        rig.remove_pod(rig.pods.len() - 1);
    }
    interrupted
}
