//! Options as the command line that gives them, for a gate that runs in a pod.

use std::time::Duration;

use crate::k8s::target::Target;
use crate::readiness::options::{Dial, Expect, Options};

/// Where the pod finds the objects of `--probe`.
pub const PROBES_FOLDER: &str = "/probes";
pub const PROBES_FILE: &str = "objects.yaml";

/// The arguments of `wait`, in the chart's order. A default is left out, but for the timeout.
/// `namespace` is that of any Service that names none.
pub fn arguments(options: &Options, namespace: &str, continues: bool) -> Vec<String> {
    let defaults = Options::default();
    let mut words = vec!["wait".to_owned()];
    let qualified = |target: &Target| target.as_argument(namespace);
    words.extend(options.targets.iter().map(qualified));
    let timeout = options.timeout.unwrap_or_default();
    words.push(format!("--timeout={}", exactly(timeout)));
    if continues {
        words.push("--on-timeout=continue".into());
    }
    if let Some(proof) = options.policy.require {
        words.push(format!("--require={}", proof.name()));
    }
    for (group, plural) in &options.policy.probe_resources {
        let dot = if group.is_empty() { "" } else { "." };
        words.push(format!("--probe-resource={plural}{dot}{group}"));
    }
    if let Some(namespace) = &options.policy.probe_namespace {
        words.push(format!("--probe-namespace={namespace}"));
    }
    if !options.probes.is_empty() {
        words.push(format!("--probe={PROBES_FOLDER}/{PROBES_FILE}"));
    }
    match options.expect {
        Expect::Answer => {}
        Expect::Allow => words.push("--expect=allow".into()),
        Expect::Deny => words.push("--expect=deny".into()),
    }
    for name in &options.webhooks {
        words.push(format!("--webhook={name}"));
    }
    for target in &options.excluded {
        words.push(format!("--exclude={}", qualified(target)));
    }
    if options.skip_fail_open {
        words.push("--skip-fail-open".into());
    }
    if options.policy.stable_for != defaults.policy.stable_for {
        words.push(format!(
            "--stable-for={}",
            exactly(options.policy.stable_for)
        ));
    }
    if options.policy.min_ready != defaults.policy.min_ready {
        words.push(format!("--min-ready={}", options.policy.min_ready));
    }
    if options.policy.ignore_rollout {
        words.push("--ignore-rollout".into());
    }
    match options.policy.dial {
        Dial::Auto => {}
        Dial::Direct => words.push("--dial=direct".into()),
        Dial::PortForward => words.push("--dial=port-forward".into()),
        Dial::None => words.push("--dial=none".into()),
    }
    words
}

/// In the largest unit that loses nothing, down to a millisecond.
fn exactly(duration: Duration) -> String {
    match duration.as_nanos().div_ceil(1_000_000) {
        0 => "0".into(),
        millis if millis % 60_000 == 0 => format!("{}m", millis / 60_000),
        millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
        millis => format!("{millis}ms"),
    }
}
