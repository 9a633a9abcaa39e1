//! What `apply` says and leaves behind when it cannot finish.

use super::support::*;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::lab::relay::Relay;
use crate::lab::*;

#[test]
fn a_denial_that_only_the_real_write_draws_is_final_and_the_rest_goes_on() {
    let mut rig = Rig::new("denial");
    rig.pod_with(serve().answer(
        |request| match request.object()["metadata"]["name"].as_str() {
            Some("own") if request.review["request"]["dryRun"] != true => {
                request.deny("no \x1b[2Jway")
            }
            _ => request.allow(),
        },
    ));
    rig.service().hook(json!({})).until_called();
    let bundle = [
        settings("own", json!({})),
        deployment(
            "app",
            json!({"spec": {"volumes": [{"name": "own", "configMap": {"name": "own"}}]}}),
        ),
        settings("fine", json!({})),
    ];
    let refused = rig.apply(&bundle, &["-o", "text"]).run();
    let expected = format!(
        "configmap/fine created\n\
         configmap/own not applied\n\
         deployment.apps/app not applied: it comes after ConfigMap {0}/own, which was refused\n\n\
         applied 1 of 3 objects; it is safe to run this again\n\
         error: ConfigMap {0}/own: admission webhook \"hook.{1}\" denied the request: no \\u{{1b}}[2Jway\n",
        rig.name, rig.group
    );
    assert_eq!(refused.assert_exit(1).stdout, expected);
}

#[test]
fn a_stopped_run_says_what_is_left_and_a_second_finishes_it() {
    let mut rig = Rig::new("stopped");
    let bundle = [
        vec![settings("guarded", json!({})), rig.mutating(json!({}))],
        server(),
    ]
    .concat();
    let mut apply = rig.apply(&bundle, &[]).spawn();
    apply.shut_on("pods-not-ready").signal("INT");
    let stopped = apply.finish();
    assert_eq!(
        results(stopped.assert_exit(130)),
        ["not-applied", "created", "created", "created", "created"]
    );

    let pod = rig.adopt_pod();
    rig.set_waiting(pod, "ImagePullBackOff");
    // The configuration is now there, ahead of the server that needs this ConfigMap.
    let late = rig.apply(&bundle, &["--timeout=8s", "-o", "text"]).run();
    for words in [
        "configmap/guarded not applied: it waits until mwc/",
        "ImagePullBackOff",
    ] {
        assert!(late.assert_exit(1).stdout.contains(words), "{late}");
    }
    rig.listen(pod, marking()).set_ready(pod, true);
    assert_eq!(
        results(rig.apply(&bundle, &[]).run().assert_exit(0))[0],
        "created"
    );
}

#[test]
fn a_leftover_that_no_order_gets_past_is_named_with_the_way_out() {
    let mut rig = Rig::new("deadlock");
    rig.mutating_hook(json!({}))
        .until_refused("failed calling webhook");
    let mut apply = rig.apply(&server(), &[]).spawn();
    apply.shut_on(&format!(
        "kubectl delete mutatingwebhookconfiguration {}",
        rig.name
    ));
    rig.api.delete(&format!("{MUTATING}/{}", rig.name));
    apply.finish().assert_exit(0);
}

#[test]
fn a_bad_file_is_refused_before_any_write() {
    let rig = Rig::new("bad");
    for (bad, words) in [
        (
            object("v1", "Confgmap", "c", json!({})),
            "no kind Confgmap in v1",
        ),
        (
            object("apps/v9", "Deployment", "d", json!({})),
            "no kind Deployment in apps/v9",
        ),
        (settings("c", json!({"a": 1})), "data.a is not a string"),
        (
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "c-"}}),
            "generateName",
        ),
    ] {
        // This runs as the rig's account, which must write nothing.
        let input = lines(&[settings("first", json!({})), bad]);
        let refused = rig.gate(&["apply", "-f", "-"]).stdin(input).run();
        assert!(refused.assert_exit(2).stderr.contains(words), "{refused}");
        assert!(refused.stderr.contains("standard input:2"), "{refused}");
    }
    assert!(!rig.has(&rig.core("configmaps/first")));
}

#[test]
fn an_explicit_namespace_refuses_an_object_of_another_as_kubectl_does() {
    let (rig, other) = (Rig::new("given"), Rig::new("not-given"));
    let elsewhere = json!({"metadata": {"namespace": other.name}});
    let stray = settings("stray", json!({})).with(elsewhere.clone());
    let bundle = [settings("first", json!({})), stray.clone()];
    // Both are given `-n` with the rig's namespace.
    rig.kubectl_apply(&[stray], &[]).assert_exit(1);
    let refused = rig.apply(&bundle, &[]).run();
    let words = format!("standard input:2: its namespace is \"{}\"", other.name);
    assert!(refused.assert_exit(2).stderr.contains(&words), "{refused}");
    assert!(!rig.has(&rig.core("configmaps/first")) && !rig.has(&other.core("configmaps/stray")));

    // A kind that lives in no namespace is not held to the one in its file.
    let rbac = "rbac.authorization.k8s.io/v1";
    let role = [object(rbac, "ClusterRole", &rig.name, elsewhere)];
    rig.kubectl_apply(&role, &[]).assert_exit(0);
    rig.apply(&role, &[]).run().assert_exit(0);

    let anywhere = rig.apply(&bundle[1..], &[]).without("-n");
    anywhere.run().assert_exit(0);
    assert!(rig.has(&other.core("configmaps/stray")));
}

#[test]
fn a_secrets_values_are_not_repeated_from_an_error_or_a_warning() {
    let mut rig = Rig::new("secret");
    rig.pod_with(serve().answer(|request| {
        let words = format!("weak: {} is hunter2", request.object()["data"]);
        match request.object()["metadata"]["name"].as_str() {
            Some("denied") => request.deny(&words),
            _ => request.respond(json!({"warnings": [words]})),
        }
    }));
    rig.service()
        .hook(json!({"rules": [rule("", "secrets"), rule("", "configmaps")]}));
    eventually("the webhook is called", || !rig.ask().warnings.is_empty());
    let bundles = ["denied", "warned"].map(|name| {
        object(
            "v1",
            "Secret",
            name,
            json!({"stringData": {"a": "hunter2"}}),
        )
    });
    for format in ["text", "json"] {
        let apply = |secret: &Value| {
            let finished = rig
                .apply(std::slice::from_ref(secret), &["-v", "-o", format])
                .run();
            finished.stdout + &finished.stderr
        };
        let all: String = bundles.iter().map(apply).collect();
        assert!(
            all.contains("denied the request: weak: ") && all.contains("/warned: weak: "),
            "{all}"
        );
        assert!(
            !all.contains("hunter2") && !all.contains(&b64("hunter2")),
            "{all}"
        );
        rig.api.delete(&rig.core("secrets/warned"));
    }
}

#[test]
fn with_no_cluster_it_could_not_find_out() {
    let rig = Rig::new("away");
    let nowhere = kubeconfig("https://127.0.0.1:1", "token");
    let apply = rig.apply(&[settings("c", json!({}))], &["--timeout=1s"]);
    let finished = apply.env("KUBECONFIG", nowhere).run();
    assert!(
        finished
            .assert_exit(3)
            .stderr
            .contains("nothing was applied"),
        "{finished}"
    );
}

#[test]
fn a_write_that_drew_no_answer_stays_unknown_whatever_later_tries_draw() {
    let rig = Rig::new("doubt");
    let tries = AtomicUsize::new(0);
    let relay = Relay::answering(&rig.api, move |request| {
        (request.method == "PATCH").then(|| {
            let code = if tries.fetch_add(1, Ordering::Relaxed) == 0 {
                504
            } else {
                429
            };
            Reply::json(&json!({"kind": "Status", "code": code})).status(code)
        })
    });
    let apply = rig.apply(&[settings("c", json!({}))], &[]);
    let mut apply = apply
        .env("KUBECONFIG", kubeconfig(&relay.url, &rig.admin().token))
        .spawn();
    eventually("the write is repeated", || relay.faults() > 2);
    apply.signal("TERM");
    assert_eq!(results(&apply.finish()), ["unknown"]);
}

#[test]
fn a_wait_that_may_not_read_its_object_holds_and_says_so() {
    let mut rig = Rig::new("blind");
    let account = rig.account(&[may("create patch", "*", "*")]);
    let bundle = [
        server(),
        vec![rig.mutating(json!({"rules": [rule("", "pods")]}))],
    ]
    .concat();
    let mut apply = rig.apply(&bundle, &[]).account(&account).spawn();
    apply.shut_on("has its pods: the API server refuses");
    assert!(!rig.has(&format!("{MUTATING}/{}", rig.name)));
    rig.start_pod(serve());
    let applied = apply.finish();
    assert!(
        applied
            .stderr
            .contains("warning: going on without having seen"),
        "{applied}"
    );
    assert_eq!(
        applied
            .assert_exit(0)
            .stderr
            .matches("may not list the cluster's webhook")
            .count(),
        1
    );
    rig.api.delete(&format!("{MUTATING}/{}", rig.name));
    // A rig that is dropped asserts that its accounts wrote nothing.
    std::mem::forget(rig);
}
