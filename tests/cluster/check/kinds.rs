//! Conversion webhooks and aggregated APIs go through the same stages, whatever their conditions say.

use super::support::*;
use crate::lab::*;

fn until_established(rig: &Rig) {
    until_condition(
        rig,
        &format!("{CRDS}/widgets.{}", rig.group),
        json!({"type": "Established", "status": "True"}),
    );
}

#[test]
fn a_service_target_finds_all_four_kinds() {
    let mut rig = Rig::for_api_service("kinds");
    rig.pod().service().hook(json!({})).until_called();
    convert_widgets(
        rig.mutating_hook(json!({"name": "mutate.example.com"})),
        json!({}),
    )
    .until_called();
    rig.group = format!("metrics.{}", rig.group);
    rig.api_service(json!({})).until_called();
    let outcome = rig.gate(&["wait", "service/webhook"]).run();
    let mut kinds = outcome.assert_proof("called").each("kind");
    kinds.sort_unstable();
    assert_eq!(
        kinds,
        ["apiservice", "conversion", "mutating", "validating"]
    );
}

#[test]
fn an_established_crd_is_not_ready_until_its_conversion_webhook_listens() {
    let mut rig = Rig::new("established");
    until_established(convert_widgets(rig.silent_pod(true).service(), json!({})));
    assert_eq!(
        diagnose(&rig, "connection-refused", &["port 8443 of webhook-0"]).each("kind"),
        ["conversion"]
    );

    let mut gate = rig.wait().spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    gate.finish().assert_proof("called");
    let requests = rig.requests();
    assert!(requests.iter().any(
        |request| request.is_from_api_server() && request.review["kind"] == "ConversionReview"
    ));
}

#[test]
fn a_conversion_webhook_with_the_wrong_ca_is_found_by_its_service() {
    let mut rig = Rig::new("conversion-ca");
    convert_widgets(rig.pod().service(), bundle(Cert::ca("other-ca").pem))
        .until_refused("unknown authority");
    until_established(&rig);
    rig.targets = vec!["service/webhook".into()];
    assert_eq!(
        diagnose(&rig, "ca-mismatch", &["caBundle holds \"CN=other-ca\""]).each("kind"),
        ["conversion"]
    );
}

#[test]
fn a_conversion_webhook_behind_a_firewall_is_blocked() {
    let mut rig = Rig::new("conversion-cut");
    convert_widgets(rig.pod().service(), json!({})).until_called();
    rig.firewall();
    diagnose(&rig, "api-server-blocked", &["pod port 8443"]);
}

/// Up to Kubernetes 1.35 the check behind `Available` does not verify the certificate, and real requests do.
#[test]
fn an_available_api_service_with_the_wrong_ca_is_not_ready() {
    let mut rig = Rig::for_api_service("available");
    rig.pod()
        .service()
        .api_service(json!({"caBundle": b64(Cert::ca("other-ca").pem)}));
    let path = format!("{API_SERVICES}/v1.{}", rig.group);
    let status = if rig.cluster.minor_version() <= 35 {
        "True"
    } else {
        "False"
    };
    until_condition(&rig, &path, json!({"type": "Available", "status": status}));
    assert!(!rig.called());
    assert_eq!(
        diagnose(&rig, "ca-mismatch", &["caBundle holds \"CN=other-ca\""]).each("kind"),
        ["apiservice"]
    );

    let mut gate = rig.wait().args(&["--dial", "none"]).spawn();
    gate.shut_on("ca-mismatch");
    rig.api
        .patch(&path, &json!({"spec": {"caBundle": b64(&rig.ca.pem)}}));
    gate.finish().assert_proof("called");
    assert!(rig.called());
}
