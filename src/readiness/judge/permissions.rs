//! Turns every missing permission of one question into one finding, with the command by which an administrator grants them.

use std::collections::BTreeSet;

use super::Verdict;
use crate::k8s::target::Target;
use crate::k8s::text::{listed, shell_word};
use crate::readiness::cause::{Finding, Refusal};
use crate::readiness::options::Dial;
use crate::readiness::resolve::Question;

pub(super) fn merge(verdicts: &mut Vec<Verdict>, question: &Question) {
    let refusal = |verdict: &Verdict| verdict.finding.as_ref()?.refusal.clone();
    let refusals: BTreeSet<Box<Refusal>> = verdicts.iter().filter_map(refusal).collect();
    let Some(first) = refusals.first() else {
        return;
    };
    let resources: BTreeSet<&str> = refusals
        .iter()
        .map(|refusal| refusal.permission.what())
        .collect();
    let verbs = first.permission.rule.verbs.join(" and ");
    let message = format!("this account may not {verbs} {}", listed(resources));
    let server = &question.location.server;
    let grant = format!("have an administrator of {server} grant what these targets need");
    let fix = match refusals.len() {
        1 => format!("add {}, or {grant}", first.permission),
        _ => grant,
    };
    let mut webhooks = verdicts
        .iter()
        .map(|verdict| verdict.entry.webhook.as_ref());
    let may_fail_open = webhooks.any(|webhook| webhook.is_none_or(|webhook| webhook.fails_open()));
    let command = command(question, &first.user, may_fail_open);

    let mut said = BTreeSet::new();
    verdicts.retain(|verdict| refusal(verdict).is_none() || said.insert(verdict.entry.id()));
    let findings = verdicts
        .iter_mut()
        .filter_map(|verdict| verdict.finding.as_mut());
    for finding in findings.filter(|finding| finding.refusal.is_some()) {
        *finding = Finding {
            message: message.clone(),
            fix: fix.clone(),
            commands: vec![command.clone()],
            ..finding.clone()
        };
    }
}

/// `user` is empty if the API server did not name one.
fn command(question: &Question, user: &str, may_fail_open: bool) -> String {
    let options = &question.options;
    let mut words: Vec<String> = Vec::new();
    for target in &options.targets {
        let word = match target {
            Target::Manifests => Target::All.to_string(),
            _ => target.as_argument(question.namespace()),
        };
        if !words.contains(&word) {
            words.push(word);
        }
    }
    // Only Services say where the pods are. For any other target this would reach every pod in the cluster.
    let only_services = options
        .targets
        .iter()
        .all(|target| matches!(target, Target::Service { .. }));
    let dial = options.policy.dial;
    if only_services
        && (dial == Dial::PortForward || (dial == Dial::Auto && !question.location.in_pod))
    {
        words.push("--dial=port-forward".into());
    }
    if may_fail_open && !options.skip_fail_open {
        words.push("--metrics".into());
    }
    words.push(match user {
        "" => "--user=USER".into(),
        user => format!("--user={user}"),
    });
    // The account that lacks a permission cannot grant it. Under --as, the kubeconfig is another account's.
    let all = options.policy.kubectl_flags.iter().cloned();
    let (impersonation, mut flags): (Vec<_>, Vec<_>) =
        all.partition(|flag| flag.starts_with("--as"));
    if impersonation.is_empty() {
        flags.clear();
    }
    let line = |words: &[String]| -> String {
        words
            .iter()
            .map(|word| format!(" {}", shell_word(word)))
            .collect()
    };
    format!(
        "webhook-await rbac{} | kubectl{} apply -f -",
        line(&words),
        line(&flags)
    )
}
