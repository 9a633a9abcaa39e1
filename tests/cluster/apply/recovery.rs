//! An install whose plan guessed wrong, or had to send something ahead of its webhook.

use super::support::*;
use crate::lab::*;

#[test]
fn a_server_that_crashes_is_sent_what_it_may_read_and_that_is_shown_to_it_afterwards() {
    let mut rig = Rig::new("stall");
    let rbac = "rbac.authorization.k8s.io/v1";
    let binding = json!({"roleRef": {"kind": "Role", "name": "read"}, "subjects": [{"kind": "ServiceAccount", "name": "default"}]});
    let entry =
        json!({"failurePolicy": "Ignore", "rules": [rule("", "configmaps"), rule("", "secrets")]});
    let more = vec![
        object(
            rbac,
            "Role",
            "read",
            json!({"rules": [may("get", "", "configmaps")]}),
        ),
        object(rbac, "RoleBinding", "read", binding),
        rig.mutating(entry),
        settings("unlisted", json!({})),
        object("v1", "Secret", "guarded", json!({})),
    ];
    let mut apply = rig.apply(&[server(), more].concat(), &[]).spawn();
    let pod = rig.adopt_pod();
    apply.shut_on("pods-not-ready");
    assert!(!rig.has(&rig.core("configmaps/unlisted")));
    rig.set_waiting(pod, "CrashLoopBackOff");
    apply.shut_on("has stalled");
    eventually("it is sent", || rig.has(&rig.core("configmaps/unlisted")));
    rig.listen(pod, marking()).set_ready(pod, true);
    let applied = apply.finish();
    let warning = "/unlisted went in before a webhook worked, which would have changed .metadata.annotations.admitted";
    assert!(applied.assert_exit(0).stderr.contains(warning), "{applied}");
    assert_admitted(&rig.api.get(&rig.core("secrets/guarded")));
}

#[test]
fn what_went_ahead_and_is_denied_afterwards_fails_the_install() {
    let mut rig = Rig::new("afterwards");
    let creates = rule("", "configmaps").with(json!({"operations": ["CREATE"]}));
    let bundle = [server(), vec![rig.mutating(json!({"rules": [creates]}))]].concat();
    let apply = rig.apply(&bundle, &[]).spawn();
    rig.start_pod(serve().answer(
        |request| match request.object()["metadata"]["name"].as_str() {
            Some("own") => request.deny("not this one"),
            _ => request.allow(),
        },
    ));
    let denied = apply.finish();
    let object = &denied.assert_exit(1).report["objects"][2];
    assert!(
        object["result"] == "created" && object["denied"] == true,
        "{denied}"
    );
    assert!(
        object["message"]
            .as_str()
            .unwrap()
            .ends_with("not this one"),
        "{denied}"
    );
    // A pipeline that retries does not get round it.
    rig.apply(&bundle, &[]).run().assert_exit(1);
}

#[test]
fn what_the_old_server_denies_does_not_hold_its_replacement_back() {
    let mut rig = Rig::new("replaced");
    let mut bundle = [
        server(),
        vec![rig.mutating(
            json!({"rules": [rule("", "configmaps").with(json!({"operations": ["*"]}))]}),
        )],
    ]
    .concat();
    let install = rig.apply(&bundle, &[]).spawn();
    rig.start_pod(
        serve().answer(|request| match request.object()["data"]["added"].as_str() {
            Some(_) => request.deny("unknown key"),
            None => request.allow(),
        }),
    );
    install.finish().assert_exit(0);

    bundle[1]["spec"]["template"]["metadata"]["annotations"] = json!({"version": "2"});
    bundle[2] = settings("own", json!({"added": "yes"}));
    let upgrade = rig.apply(&bundle, &[]).spawn();
    rig.start_pod(serve());
    let old = rig.core(&format!("pods/{}", rig.pods[0].name));
    eventually("the old pod is told to end", || {
        !rig.api.get(&old)["metadata"]["deletionTimestamp"].is_null()
    });
    rig.remove_pod(0);
    upgrade.finish().assert_exit(0);
    assert_eq!(
        rig.api.get(&rig.core("configmaps/own"))["data"]["added"],
        "yes"
    );
}
