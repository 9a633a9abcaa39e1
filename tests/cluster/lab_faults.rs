//! The lab's own faults have the effect on the API server that other tests count on.

use crate::lab::*;

#[test]
fn a_firewall_and_a_small_mtu_stop_only_the_api_server() {
    let mut rig = Rig::new("faults");
    rig.pod()
        .service()
        .hook(json!({"timeoutSeconds": 2}))
        .until_called();
    for fault in [Rig::firewall, Rig::small_mtu] {
        fault(&mut rig).until_refused("failed calling webhook");
        let error = rig.ask().message().to_lowercase();
        assert!(
            error.contains("deadline") || error.contains("timeout"),
            "{error}"
        );
        std::net::TcpStream::connect(rig.pods[0].address).unwrap();
        rig.faults.clear();
        rig.until_called();
    }
}

#[test]
fn ipv6_pods_are_called_and_can_be_cut_off() {
    let mut rig = Rig::new("ipv6");
    rig.pod()
        .service_with(json!({"ipFamilies": ["IPv6"]}))
        .settle()
        .hook(json!({"timeoutSeconds": 2}))
        .until_called();
    assert!(
        rig.requests()
            .iter()
            .all(|request| request.peer.is_ipv6() && request.is_from_api_server())
    );
    let _cut = Fault::cut(&[0], rig.pods[0].address6);
    assert!(!rig.called());
}

#[test]
fn the_proxy_refuses_the_rigs_that_ask_for_it() {
    let mut rig = Rig::new("proxied");
    rig.behind_proxy("403 Address is not allowed")
        .pod()
        .service()
        .hook(json!({}));
    rig.until_refused("Address is not allowed");
}

#[test]
fn conversion_webhooks_and_aggregated_apis_are_called() {
    let mut rig = Rig::new("conversion");
    rig.pod()
        .service()
        .conversion(&json!({"type": "string"}), &json!("x"), json!({}))
        .until_called();
    assert!(
        rig.requests()
            .iter()
            .any(|request| request.review["kind"] == "ConversionReview")
    );
    Rig::for_api_service("aggregated")
        .pod()
        .service()
        .api_service(json!({}))
        .until_called();
}

#[test]
fn the_audit_check_tells_harmful_requests_from_harmless_ones() {
    let rig = Rig::new("audit");
    let account = rig.account(&[may("*", "", "*")]);
    let api = rig.api.with_token(&account.token);
    let object = json!({"metadata": {"name": "object"}});
    api.create(&rig.core("configmaps?dryRun=All"), &object);
    api.get(&rig.core("configmaps"));
    api.create(&rig.core("configmaps"), &object);
    api.delete(&rig.core("configmaps/object?dryRun=All"));
    api.get(&rig.core("secrets"));
    let harmless: Vec<_> = account
        .requests()
        .iter()
        .map(AuditEvent::is_harmless)
        .collect();
    assert_eq!(harmless, [true, true, false, false, false]);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(rig))).is_err());
}
