//! Turns every missing permission of one question into one finding, with the command that grants them.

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
    let resources: BTreeSet<&str> = refusals.iter().map(|own| own.permission.what()).collect();
    let verbs = first.permission.rule.verbs.join(" and ");
    let message = format!("this account may not {verbs} {}", listed(resources));
    let grant = "have an administrator grant all that these targets need";
    let fix = match refusals.len() {
        1 => format!("add {}, or {grant}", first.permission),
        _ => grant.into(),
    };
    let command = command(question, &first.user);

    let mut said = BTreeSet::new();
    verdicts.retain(|verdict| refusal(verdict).is_none() || said.insert(verdict.entry.id()));
    let findings = verdicts.iter_mut().filter_map(|own| own.finding.as_mut());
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
fn command(question: &Question, user: &str) -> String {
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
    if options.policy.dial == Dial::PortForward
        || (options.policy.dial == Dial::Auto && !question.location.in_pod)
    {
        words.push("--dial=port-forward".into());
    }
    words.push(match user {
        "" => "--user=USER".into(),
        user => format!("--user={user}"),
    });
    // The account that lacks the permission cannot grant it.
    let flags = options.policy.kubectl_flags.iter();
    let flags: Vec<String> = flags
        .filter(|flag| !flag.starts_with("--as"))
        .cloned()
        .collect();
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
