//! What is amiss, but does not keep the gate shut.

use crate::k8s::snapshot::Server;
use crate::k8s::text::listed;
use crate::readiness::judge::service_proxy::ProxyStatus;
use crate::readiness::judge::{Assessment, BackendView, Path, Verdict, diagnose};
use crate::readiness::report::Proof;

pub fn warnings(
    view: &BackendView<'_>,
    assessment: &Assessment,
    index: usize,
    verdict: &Verdict,
) -> Vec<String> {
    let (serving, targeted) = (&view.backend.serving, &view.backend.webhooks[index]);
    let mut warnings = serving.warnings.clone();
    if serving.finding.is_none() {
        warnings.extend(
            serving
                .pods
                .iter()
                .filter_map(|pod| diagnose::lasting_trouble(pod))
                .take(3),
        );
    }
    if let Some(at) = assessment.direct.expires.and_then(|expiry| expiry.overdue) {
        warnings.push(format!(
            "a certificate in its chain is overdue for renewal, and expires at {at}"
        ));
    }
    warnings.extend(assessment.direct.warnings(targeted));
    warnings.extend(targeted.choice.idle.map(|why| format!("it is idle: {why}")));
    if verdict.proof < Proof::Called
        && verdict.finding.is_none()
        && view.backend.destination.needs_cluster_dns()
    {
        warnings.push("its URL needs the cluster's DNS, which most API servers do not use; prefer clientConfig.service".into());
    }
    let is_headless = serving
        .service
        .as_ref()
        .is_some_and(|service| service.spec.cluster_ip == "None");
    if is_headless && verdict.proof < Proof::Called {
        warnings.push("its Service is headless, which the API server can call only with --enable-aggregator-routing".into());
    }
    let servers = &view.resolution.servers;
    let is_lost = |address: &&_| assessment.lost.contains(&Server::At(**address));
    let left_out = listed(
        servers
            .left_out
            .iter()
            .chain(servers.dialled.iter().filter(is_lost))
            .map(ToString::to_string),
    );
    if !servers.dialled.is_empty() && !left_out.is_empty() {
        warnings.push(format!(
            "the API server at {left_out} cannot be dialled, and is left out"
        ));
    }
    warnings
}

/// What kept the proof of a ready webhook weak.
pub fn path_warnings(path: &Path) -> Vec<String> {
    let mut warnings = Vec::new();
    if let ProxyStatus::Harmless(error) = &path.proxy.status {
        warnings.push(format!("the API server's Service proxy gets {error:?}"));
    }
    if let Some(why) = &path.calls.shortfall.hidden {
        warnings.push(format!("the API server's call to it cannot be seen: {why}"));
    }
    warnings
}
