//! `examples/serving`, under kubectl and under `apply`.

use super::serving::{rendered, start_server};
use super::support::*;
use crate::lab::*;

/// The example's webhooks cover every namespace, and so other tests' objects.
fn unregister(rig: &Rig) {
    rig.api
        .delete(&format!("{MUTATING}/defaulting.serving.example.com"));
    rig.api
        .delete(&format!("{VALIDATING}/config.serving.example.com"));
}

#[test]
fn the_example_fails_under_kubectl_and_passes_under_apply() {
    let rig = Rig::new("serving");
    let bundle = rendered(&rig);
    let plain = kubectl(&["apply", "-f=-"], &bundle);
    plain.assert_exit(1);
    eventually(
        "kubectl is stopped by the webhook that it registered",
        || {
            let changed = bundle.replace("\"300\"", "\"301\"");
            kubectl(&["apply", "-f=-"], &changed)
                .stderr
                .contains("failed calling webhook")
        },
    );
    unregister(&rig);

    let mut rig = Rig::new("serving");
    let apply = rig.apply(&[], &[]).stdin(rendered(&rig)).spawn();
    let _server = start_server(&mut rig);
    apply.finish().assert_exit(0);
    let image = rig
        .api
        .get(&rig.path("caching.example.com/v1", "images/queue-proxy"));
    assert_eq!(image["spec"]["pullPolicy"], "IfNotPresent");
    let bad = json!({"data": {"timeout-seconds": "soon"}});
    let denied = rig
        .api
        .send("PATCH", &rig.core("configmaps/config-defaults"), Some(&bad));
    assert!(denied.message().contains("must be a number"), "{denied:?}");
    unregister(&rig);
}
