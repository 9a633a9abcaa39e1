//! Deadlines, exit statuses, and what the gate says while it waits and when it ends.

use std::time::{Duration, Instant};

use crate::lab::*;

/// Long enough to find the cause on a busy machine.
const DEADLINE: &[&str] = &["--timeout", "5s"];

fn refusing(name: &str) -> Rig {
    let mut rig = Rig::new(name);
    rig.silent_pod(true).service().hook(json!({}));
    rig
}

#[test]
fn min_ready_waits_for_that_many_replicas() {
    let mut rig = Rig::new("min-ready");
    rig.pod()
        .pod()
        .set_ready(1, false)
        .service()
        .hook(json!({}));
    rig.wait().run().assert_proof("called");
    let mut gate = rig.wait().args(&["--min-ready", "2"]).spawn();
    gate.shut_on("pods-not-ready");
    rig.set_ready(1, true);
    let endpoint = |pod: &Pod| json!({"pod": pod.name, "address": pod.address, "ready": true});
    let gate = gate.finish();
    assert_eq!(
        gate.assert_proof("called").webhook("hook")["endpoints"],
        rig.pods.iter().map(endpoint).collect::<Value>()
    );
}

#[test]
fn the_deadline_ends_the_wait_with_the_cause_and_on_timeout_picks_the_status() {
    let rig = refusing("deadline");
    let stranger = rig.account(&[]);
    let gates = [
        (rig.admin(), "connection-refused", 1),
        (&stranger, "permission-missing", 3),
    ]
    .map(|(account, cause, code)| {
        let start = |policy| {
            rig.wait()
                .account(account)
                .args(DEADLINE)
                .args(&["--on-timeout", policy])
                .spawn()
        };
        [(start("fail"), cause, code), (start("continue"), cause, 0)]
    });
    for (gate, cause, code) in gates.into_iter().flatten() {
        let gate = gate.finish();
        gate.assert_exit(code).assert_reports(cause);
        assert!(
            gate.elapsed >= Duration::from_secs(5),
            "it gave up early: {gate}"
        );
    }
}

#[test]
fn stable_for_holds_a_working_webhook_that_long() {
    let mut rig = Rig::new("stable");
    let gate = rig
        .pod()
        .service()
        .hook(json!({}))
        .wait()
        .args(&["--stable-for", "3s"])
        .run();
    assert!(
        gate.assert_proof("called").elapsed >= Duration::from_secs(3),
        "{gate}"
    );
}

#[test]
fn a_new_configuration_that_cannot_be_seen_to_load_is_given_a_second() {
    let mut rig = Rig::new("settling");
    let without_metrics = rig
        .pod()
        .service()
        .reader(&[may("create", "", "configmaps")]);
    let mut gate = rig.wait().account(&without_metrics).spawn();
    gate.shut_on("not-registered");
    let registered = Instant::now();
    rig.hook(json!({}));
    let gate = gate.finish();
    assert!(
        gate.assert_proof("called").ended - registered >= Duration::from_secs(1),
        "{gate}"
    );
}

#[test]
fn a_warning_or_a_label_shows_that_a_new_configuration_is_loaded() {
    let label = json!([{"op": "add", "path": "/metadata/labels", "value": {"seen": "yes"}}]);
    let warning = json!({"warnings": [r#"a "quoted" \ é"#]});
    let patch = json!({"patchType": "JSONPatch", "patch": b64(label.to_string())});
    // Whether the gate read the counters, and how long it took.
    let install = |answer: &Value| {
        let (mut rig, answer) = (Rig::new("traces"), answer.clone());
        rig.pod_with(serve().answer(move |request| request.respond(answer.clone())));
        let mut gate = rig.service().wait().spawn();
        gate.shut_on("not-registered");
        let registered = Instant::now();
        rig.mutating_hook(json!({}));
        let took = gate.finish().assert_proof("called").ended - registered;
        let requests = rig.admin().requests();
        (requests.iter().any(|sent| sent.uri == "/metrics"), took)
    };
    for answer in [warning, patch] {
        // Dry runs that beat the loading carry no trace, and the gate then turns to the counters.
        assert!((0..10).any(|_| !install(&answer).0), "{answer}");
    }
    let (has_counted, took) = install(&json!({}));
    assert!(has_counted || took >= Duration::from_secs(1));
}

#[test]
fn progress_has_a_line_for_each_change_and_never_repeats() {
    let mut rig = Rig::new("progress");
    let mut gate = rig.wait().without("-o").spawn();
    let pause = Duration::from_millis(700);
    gate.shut_on("not-registered").stays_shut(pause);
    rig.hook(json!({}));
    gate.shut_on("service-missing").stays_shut(pause);
    rig.silent_pod(true).service();
    gate.shut_on("connection-refused").stays_shut(pause * 3);
    rig.listen(0, serve().answer(|_| Reply::new(503, "starting")));
    gate.shut_on("http-status").stays_shut(pause * 3);
    rig.listen(0, serve());
    let gate = gate.finish();
    assert!(gate.assert_exit(0).stdout.contains("called"), "{gate}");
    // A line may start with the time, which does not make it new.
    let lines: Vec<_> = gate
        .stderr
        .lines()
        .map(|line| line.trim_start_matches(|c: char| !c.is_alphabetic()))
        .collect();
    assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "{gate}");
    assert!(
        !gate.stderr.contains('\x1b') && !gate.stdout.contains('\x1b'),
        "colour, but no terminal: {gate}"
    );
}

#[test]
fn more_slow_webhooks_than_can_be_probed_in_a_second_still_open_the_gate() {
    let mut rig = Rig::new("many");
    let slowly = serve().answer(|request| {
        std::thread::sleep(Duration::from_millis(300));
        request.allow()
    });
    let entries: Vec<Value> = (0..48)
        .map(|n| {
            rig.entry(&format!("hook-{n}"))
                .with(at_path(&format!("/{n}")))
        })
        .collect();
    rig.pod_with(slowly).service().hooks(VALIDATING, &entries);
    rig.wait()
        .account(&rig.reader(&[]))
        .run()
        .assert_proof("direct");
    assert!(rig.traffic.lock().unwrap().peak_connections <= 16);
}

#[test]
fn quiet_prints_no_progress() {
    let mut rig = Rig::new("quiet");
    let gate = rig
        .pod()
        .service()
        .hook(json!({}))
        .wait()
        .args(&["-q"])
        .run();
    assert_eq!(gate.assert_proof("called").stderr, "");
}

#[test]
fn the_termination_log_gets_the_cause_and_the_fix() {
    let rig = refusing("last-words");
    let (timed_out, terminated) = (rig.file("timed-out", ""), rig.file("terminated", ""));
    let start = |log: &str| rig.wait().env("WEBHOOK_AWAIT_TERMINATION_LOG", log);
    let (first, mut second) = (
        start(&timed_out).args(DEADLINE).spawn(),
        start(&terminated).spawn(),
    );
    second.shut_on("connection-refused").signal("TERM");
    for (gate, log, code) in [(first, timed_out, 1), (second, terminated, 143)] {
        let gate = gate.finish();
        gate.assert_exit(code).assert_reports("connection-refused");
        let log = std::fs::read_to_string(log).unwrap();
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            log.contains("connection-refused") && words(&log).contains(&words(gate.each("fix")[0])),
            "{log}"
        );
        assert!(log.len() <= 4096, "the kubelet reads no more than that");
    }
}

#[test]
fn options_can_come_from_variables() {
    let mut rig = Rig::new("variables");
    rig.pod().service().hook(json!({})).until_called();
    let check = || {
        rig.check()
            .without("-n")
            .env("WEBHOOK_AWAIT_NAMESPACE", &rig.name)
            .env("WEBHOOK_AWAIT_MIN_READY", "2")
    };
    assert_eq!(check().run().assert_exit(1).each("stage"), ["endpoints"]);
    check()
        .args(&["--min-ready", "1"])
        .run()
        .assert_proof("called");
}

#[test]
fn bad_input_is_named_before_any_request_is_sent() {
    let rig = Rig::new("usage");
    let broken = rig.file("broken.yaml", "kind: [");
    for (arguments, named) in [
        (&["--no-such-flag"][..], "--no-such-flag"),
        (&["deployment/webhook"], "deployment"),
        (&["--timeout", "soon"], "soon"),
        (&["-l", "a in b"], "a in b"),
        (&["--probe", "absent.yaml"], "absent.yaml"),
        (&["--probe", &broken], "broken.yaml"),
    ] {
        let gate = rig.wait().args(arguments).run();
        assert!(gate.assert_exit(2).stderr.contains(named), "{gate}");
    }
    assert!(rig.admin().requests().is_empty());
}
