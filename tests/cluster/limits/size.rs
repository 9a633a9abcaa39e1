//! Many Services, and a very long argument.

use crate::lab::scenes::*;
use crate::lab::*;

/// macOS allows a process 256.
#[test]
fn check_of_200_services_needs_no_more_than_256_descriptors() {
    // An API server that lists itself is known to be alone, and is spared 24 dry runs for each Service.
    let rigs = many_services(
        &Cluster::private(&["--endpoint-reconciler-type=lease"]),
        200,
    );
    let check = rigs[0].gate(&["check", "--all"]).command();
    let running = Running::start(with_descriptors(256, &check), Vec::new());
    let report = running.finish_within(PATIENCE * 3);
    assert_eq!(report.assert_proof("called").webhooks().len(), 200);
}

#[test]
fn running_out_of_descriptors_is_never_the_webhooks_fault() {
    let mut rig = Rig::new("descriptors");
    rig.pod()
        .pod()
        .pod()
        .pod()
        .service()
        .hook(json!({}))
        .until_called();
    let limits = Vec::from_iter((12..=40).step_by(2));
    let reports = in_parallel(3, &limits, |most| {
        let check = rig.check().args(&["--timeout", "20s"]).command();
        Running::start(with_descriptors(*most, &check), Vec::new()).finish()
    });
    for report in reports.iter().filter(|report| report.code != Some(0)) {
        report
            .assert_exit(3)
            .assert_says("run out of file descriptors");
    }
    reports[0].assert_exit(3);
    reports[limits.len() - 1].assert_proof("called");
}

/// Rust's formatting panics on a width past 65,535, which is also more than a URL can hold.
#[test]
fn a_selector_wider_than_any_column_aborts_nothing() {
    let rig = working("wide");
    let check = |terms: usize| {
        let terms: Vec<String> = (0..terms).map(|n| format!("key-{n:04}=a")).collect();
        rig.check()
            .args(&["-l", &terms.join(","), "-o", "text"])
            .run()
    };
    let report = check(1000);
    let table = report.assert_exit(1).stdout.split("\n\n").next().unwrap();
    assert!(table.starts_with("WEBHOOK ") && table.contains("-l key-0000=a,"));
    assert!(table.lines().all(|line| line.len() < 400), "{table}");

    let refused = check(7000);
    assert!(matches!(refused.code, Some(2 | 3)), "{}", refused.stderr);
}
