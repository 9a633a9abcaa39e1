//! The pods answer the gate but not the API server, and the report tells the reasons apart.

use super::support::*;
use crate::lab::*;

const MTU: &str = "MTU";
const POLICY_NAMED: &str = "selects webhook-0";

/// The lab enforces no policy, so a test that wants its effect adds a firewall.
fn policy(rig: &Rig, name: &str, app: &str, ingress: Value) {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "policyTypes": ["Ingress"], "ingress": ingress});
    let policies = rig.path("networking.k8s.io/v1", "networkpolicies");
    rig.api.create(
        &policies,
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
}

#[test]
fn a_firewall_is_reported_with_the_pods_port_and_not_the_services() {
    let mut rig = Rig::new("firewall");
    rig.pod().pod().service().hook(json!({})).until_called();
    rig.firewall();
    let words = [
        "all 2 replicas answer",
        "times out on pod port 8443",
        "TCP 8443",
        "firewall",
    ];
    let outcome = diagnose(&rig, "api-server-blocked", &words);
    assert_eq!(outcome.each("stage"), ["api-server"]);
    for guess in [MTU, POLICY_NAMED, " 443", ":443"] {
        assert!(!outcome.says(guess), "{guess}: {outcome}");
    }
}

#[test]
fn a_network_policy_that_leaves_the_port_closed_is_named() {
    let mut rig = working("policy");
    policy(
        &rig,
        "service-port-only",
        "webhook",
        json!([{"ports": [{"port": 443}]}]),
    );
    policy(&rig, "of-another-app", "other", json!([]));
    rig.firewall();
    let named = "NetworkPolicy service-port-only selects webhook-0 without opening port 8443";
    let outcome = diagnose(
        &rig,
        "api-server-blocked",
        &[named, "add an ingress rule for TCP 8443"],
    );
    assert_silent_on(&outcome, "of-another-app");
}

#[test]
fn a_network_policy_is_not_blamed_when_another_opens_the_port() {
    let mut rig = working("open-policy");
    policy(&rig, "deny-all", "webhook", json!([]));
    policy(
        &rig,
        "by-port-name",
        "webhook",
        json!([{"ports": [{"port": "https"}]}]),
    );
    rig.firewall();
    assert_silent_on(
        &diagnose(&rig, "api-server-blocked", &["pod port 8443"]),
        POLICY_NAMED,
    );
}

#[test]
fn an_mtu_black_hole_is_told_from_a_firewall() {
    let mut rig = working("mtu");
    rig.small_mtu();
    // An older API server's TLS hello is small, so its Service proxy gets through where a review does not.
    let words = match rig.cluster.minor_version() {
        33.. => [
            "pod port 8443",
            "MTU black hole",
            "lower the pod network's MTU",
        ],
        _ => ["pod port 8443", "the API server times out", "MTU"],
    };
    let outcome = diagnose(&rig, "api-server-blocked", &words);
    assert_silent_on(&outcome, "firewall");
}

#[test]
fn a_slow_handler_is_told_from_a_firewall() {
    let mut rig = Rig::new("slow");
    rig.pod_with(serve().answer(|_| Reply::Silence))
        .service()
        .hook(json!({"timeoutSeconds": 2}));
    rig.until_refused("failed calling webhook");
    let outcome = diagnose(
        &rig,
        "slow-response",
        &[
            "POST /admit",
            "webhook-0",
            "timeout of 2s",
            "timeoutSeconds",
        ],
    );
    assert_silent_on(&outcome, "firewall");
    assert_silent_on(&outcome, MTU);
}

/// The API server reports a refused CONNECT by its reason phrase alone, so the proxy can say what any dialer would.
fn refused_with(name: &str, status: &str) -> Rig {
    let mut rig = Rig::new(name);
    rig.behind_proxy(status)
        .pod()
        .service()
        .hook(json!({}))
        .until_refused(status.split_once(' ').unwrap().1);
    rig
}

#[test]
fn a_proxy_in_the_api_servers_environment_needs_no_proxy() {
    let rig = refused_with("proxy", "503 Service Unavailable");
    diagnose(
        &rig,
        "api-server-proxy",
        &[
            "\"Service Unavailable\"",
            "NO_PROXY",
            ".svc",
            "Service and pod ranges",
        ],
    );
}

#[test]
fn an_api_service_that_fails_its_discovery_check_behind_a_proxy_needs_no_proxy() {
    let mut rig = Rig::for_api_service("proxied-api");
    rig.pods_behind_proxy("503 Service Unavailable")
        .pod()
        .service()
        .api_service(json!({}));
    until_condition(
        &rig,
        &format!("{API_SERVICES}/v1.{}", rig.group),
        json!({"reason": "FailedDiscoveryCheck"}),
    );
    diagnose(
        &rig,
        "api-server-proxy",
        &[
            "not Available",
            "Service Unavailable",
            "NO_PROXY",
            "pod ranges",
        ],
    );
}

#[test]
fn an_address_that_the_control_plane_may_not_dial_needs_host_network() {
    let rig = refused_with("overlay", "403 Address is not allowed");
    let outcome = diagnose(
        &rig,
        "api-server-address-refused",
        &["\"Address is not allowed\"", "hostNetwork"],
    );
    assert_silent_on(&outcome, "NO_PROXY");
}

#[test]
fn no_agent_available_is_the_tunnel() {
    let rig = refused_with("tunnel", "503 No agent available");
    let outcome = diagnose(
        &rig,
        "api-server-tunnel",
        &["\"No agent available\"", "tunnel", "konnectivity"],
    );
    assert_silent_on(&outcome, "NO_PROXY");
}

#[test]
fn a_fail_open_webhook_behind_a_firewall_admits_objects_unchecked() {
    let mut rig = Rig::new("open-firewall");
    rig.pod()
        .service()
        .hook(json!({"failurePolicy": "Ignore"}))
        .until_called();
    rig.firewall();
    diagnose(
        &rig,
        "api-server-blocked",
        &["pod port 8443", "admitted unchecked"],
    );
}
