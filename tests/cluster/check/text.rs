//! Snapshots of the text report. `INSTA_UPDATE=always` rewrites them.

use insta::assert_snapshot;

use super::support::*;
use crate::lab::*;

/// The exit status and both streams, without what differs from run to run: times, and the rigs' numbered names.
fn normalised(outcome: &Finished, rigs: &[&Rig]) -> String {
    let timeless = |line: &str| {
        let line = line
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("s] "))
            .map_or_else(|| line.to_owned(), |(_, news)| format!("[TIME] {news}"));
        let is_time = |word: &str| {
            word.contains('.')
                && word
                    .strip_suffix('s')
                    .is_some_and(|n| n.parse::<f64>().is_ok())
        };
        let word = |word: &str| match word.trim_end_matches(':') {
            time if is_time(time) => word.replace(time, "TIME"),
            _ => word.to_owned(),
        };
        line.trim_end()
            .split(' ')
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
            + "\n"
    };
    let (code, Finished { stderr, stdout, .. }) = (outcome.code.unwrap(), outcome);
    let text: String = format!("exit {code}\n--- stderr\n{stderr}\n--- stdout\n{stdout}")
        .lines()
        .map(timeless)
        .collect();
    rigs.iter().fold(text, |text, rig| {
        text.replace(&rig.name, rig.name.rsplit_once('-').unwrap().0)
    })
}

/// Registers webhooks whose names have no number in them, since the table's width follows those.
fn register(
    rig: &Rig,
    collection: &str,
    configuration: &str,
    names: &[&str],
    changes: Value,
) -> String {
    let entry = |name: &&str| {
        rig.entry(name)
            .with(json!({"name": format!("{name}.{configuration}.example.com")}))
            .with(changes.clone())
    };
    rig.configuration(
        collection,
        configuration,
        &names.iter().map(entry).collect::<Vec<_>>(),
    );
    format!(
        "{}/{configuration}",
        if collection == VALIDATING {
            "vwc"
        } else {
            "mwc"
        }
    )
}

#[test]
fn check_prints_a_table_and_then_each_cause() {
    let [mut mesh, mut policy, mut quota, mut backup] =
        ["mesh", "policy", "quota", "backup"].map(Rig::new);
    let stale = Draft::leaf(&[&policy.host]).signed_by(&Cert::ca(&policy.ca.name));
    let targets = [
        register(
            mesh.pod().service(),
            MUTATING,
            "mesh",
            &["inject"],
            json!({}),
        ),
        register(
            policy.pod().pod_with(serve().cert(stale)).service(),
            VALIDATING,
            "policy",
            &["pods", "jobs"],
            json!({}),
        ),
        register(
            quota.pod().service().firewall(),
            VALIDATING,
            "quota",
            &["limit"],
            json!({}),
        ),
        register(
            backup.service(),
            MUTATING,
            "backup",
            &["label"],
            json!({"failurePolicy": "Ignore"}),
        ),
        "vwc/absent".to_owned(),
    ];
    mesh.until_called();
    let outcome = shut_until(
        || mesh.gate(&["check", "-o", "text"]).args(&targets).run(),
        |outcome| {
            outcome.stdout.contains("called") && outcome.stdout.contains("times out on pod port")
        },
    );
    assert_snapshot!(
        "check",
        normalised(&outcome, &[&mesh, &policy, &quota, &backup])
    );
}

#[test]
fn wait_says_what_it_waited_for_and_what_would_be_stronger_proof() {
    let mut rig = Rig::new("late");
    let target = register(
        rig.pod().service(),
        VALIDATING,
        "late",
        &["check"],
        json!({}),
    );
    rig.until_called();
    let reader = rig
        .gate(&["wait", &target, "-o", "text"])
        .account(&rig.reader(&[]))
        .run();
    assert_snapshot!("wait_direct", normalised(&reader, &[&rig]));

    let foreign = Draft::leaf(&[&rig.host])
        .days(-5, 30)
        .signed_by(&Cert::ca("bootstrap"));
    let mut gate = rig
        .listen(0, serve().cert(foreign))
        .gate(&["wait", &target, "-o", "text"])
        .spawn();
    gate.shut_on("ca-mismatch");
    rig.listen(0, serve());
    assert_snapshot!("wait_called", normalised(&gate.finish(), &[&rig]));
}

#[test]
fn wait_ends_with_the_cause_when_its_time_is_up() {
    let mut rig = Rig::new("stuck");
    let pod = rig.new_pod(json!({}));
    let target = register(
        rig.set_waiting(pod, "ImagePullBackOff").service(),
        VALIDATING,
        "stuck",
        &["check"],
        json!({}),
    );
    let outcome = rig
        .gate(&["wait", &target, "-o", "text", "--timeout", "10s"])
        .run();
    assert_snapshot!("wait_timed_out", normalised(&outcome, &[&rig]));
}
