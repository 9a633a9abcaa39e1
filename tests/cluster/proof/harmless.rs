//! Every failure that lowers the proof and leaves the gate open. In each, the API server does call the webhook.
//!
//! Where the failure could hide a real fault, the test then adds one, and the gate must shut.

use std::io::Write;

use super::support::*;
use crate::lab::relay::Relay;
use crate::lab::*;

/// The Service proxy fails with these words, which become a warning. A dry run still proves the call.
#[track_caller]
fn assert_proxy_is_excused(rig: &Rig, words: &str) {
    rig.until_called();
    let gate = rig.wait().account(&proxy_user(rig)).run();
    gate.assert_proof("direct").assert_says(words);
    rig.wait().run().assert_proof("called");
}

#[test]
fn proxyconnect_through_the_service_proxy() {
    let server = ApiServer::start_behind_dead_proxy(".svc");
    let mut rig = Rig::on(&Cluster::shared().through(&server), "proxyconnect");
    rig.pod().service().hook(json!({}));
    assert_proxy_is_excused(&rig, "proxyconnect");
}

#[test]
fn an_https_proxy_that_refuses_only_the_pods_address() {
    let mut rig = Rig::new("pods-proxied");
    rig.pods_behind_proxy("403 Forbidden").service_port = 443;
    rig.pod().service().hook(json!({}));
    assert_proxy_is_excused(&rig, "Forbidden");
}

/// The Service proxy dials an address, so its hello carries no server name.
#[test]
fn a_tls_alert_from_the_pod() {
    const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];
    let mut rig = Rig::new("alert");
    let host = rig.host.clone();
    let insists_on_its_name = serve().greet(move |socket| {
        let mut hello = [0; 4096];
        let length = socket.peek(&mut hello).unwrap_or(0);
        let is_named = hello[..length]
            .windows(host.len())
            .any(|bytes| bytes == host.as_bytes());
        if !is_named {
            let _ = socket.write_all(&UNRECOGNIZED_NAME);
            let _ = std::io::copy(socket, &mut std::io::sink());
        }
        is_named
    });
    rig.pod_with(insists_on_its_name).service().hook(json!({}));
    assert_proxy_is_excused(&rig, "unrecognized name");
}

#[test]
fn a_pod_that_drops_any_get() {
    let mut rig = Rig::new("drops-gets");
    rig.pod_with(serve().get(|_| Reply::Reset))
        .service()
        .hook(json!({}));
    assert_proxy_is_excused(&rig, "drops any GET");
    rig.listen(0, serve().get(|_| Reply::raw(|_| Ok(()))));
    assert_proxy_is_excused(&rig, "drops any GET");

    let both = serve()
        .get(|_| Reply::Reset)
        .hanging_up_on_api_servers(HangUp::Close);
    rig.listen(0, both).until_refused("EOF");
    shut(|| rig.check(), "api-server-error", &["EOF"]);
}

fn on_connect() -> Value {
    json!({"rules": [rule("", "services/proxy").with(json!({"operations": ["CONNECT"]}))]})
}

fn until_connect_is_refused(rig: &Rig, words: &str) {
    let path = rig.core("services/https:webhook:443/proxy/");
    eventually("the Service proxy is refused", || {
        rig.api.send("GET", &path, None).message().contains(words)
    });
}

#[test]
fn connect_refused_by_admission() {
    let (rig, mut policy) = (working("no-connect"), Rig::new("connect-policy"));
    policy
        .pod_with(serve().answer(|request| request.deny("proxying is not allowed here")))
        .service()
        .hook(on_connect().with(in_namespace_of(&rig)));
    until_connect_is_refused(&rig, "denied the request");
    assert_proxy_is_excused(&rig, "proxying is not allowed here");

    policy.pods[0].servers.clear();
    until_connect_is_refused(&rig, "failed calling webhook");
    assert_proxy_is_excused(&rig, &policy.group);
}

#[test]
fn but_not_a_connect_that_fails_at_the_target_itself() {
    let mut rig = Rig::new("own-connect");
    rig.pod()
        .service()
        .hook(on_connect())
        .reject(Rejection::NoRoute);
    until_connect_is_refused(&rig, "failed calling webhook");
    let account = proxy_user(&rig);
    shut(
        || rig.check().account(&account),
        "api-server-error",
        &["no route to host"],
    );
    rig.faults.clear();
    rig.wait().account(&account).run().assert_proof("routed");
}

/// A gateway in front of the API server that answers some paths by itself.
fn gateway(rig: &Rig, path: &'static str, status: u16) -> Relay {
    Relay::answering(&rig.api, move |request| {
        request
            .path
            .contains(path)
            .then(|| Reply::new(status, "<h1>gateway</h1>"))
    })
}

fn through<'a>(gate: Gate<'a>, gateway: &Relay, account: &Account) -> Gate<'a> {
    gate.env("KUBECONFIG", kubeconfig(&gateway.url, &account.token))
        .args(&["--require", "direct"])
}

#[test]
fn connect_refused_by_a_gateway() {
    let rig = working("gateway");
    let (account, forbidding) = (proxy_user(&rig), gateway(&rig, "/proxy", 403));
    let gate = through(rig.wait(), &forbidding, &account).run();
    gate.assert_proof("direct").assert_says("services/proxy");
    assert!(forbidding.faults() > 0);
}

#[test]
fn a_selectorless_service_that_the_proxy_does_not_try() {
    let mut rig = Rig::new("selectorless");
    rig.pod().service_with(json!({"selector": null}));
    let subset =
        json!({"addresses": [{"ip": rig.ipv4(0)}], "ports": [{"name": "https", "port": POD_PORT}]});
    let endpoints = json!({"metadata": {"name": "webhook"}, "subsets": [subset]});
    rig.api.create(&rig.core("endpoints"), &endpoints);
    assert_proxy_is_excused(rig.hook(json!({})), "no endpoints available");

    rig.reject(Rejection::NoRoute)
        .until_refused("no route to host");
    shut(|| rig.check(), "api-server-blocked", &["no route to host"]);
}

/// No dry run gets as far as the webhook, so the Service proxy decides, both ways.
#[track_caller]
fn assert_the_proxy_decides(rig: &mut Rig, words: &str) {
    rig.wait().run().assert_proof("routed").assert_says(words);
    shut(
        || rig.check().args(&["--require", "called"]),
        "unproven",
        &[words],
    );
    rig.reject(Rejection::NoRoute);
    shut(|| rig.check(), "api-server-blocked", &["no route to host"]);
}

/// A working rig, and a mutating webhook of another that sees its ConfigMaps first.
fn behind_a_neighbour(serve: Serve, changes: Value, error: &str) -> (Rig, Rig) {
    let (rig, mut neighbour) = (working("innocent"), Rig::new("neighbour"));
    neighbour
        .pod_with(serve)
        .service()
        .mutating_hook(changes.with(in_namespace_of(&rig)));
    rig.until_refused(error);
    (rig, neighbour)
}

#[test]
fn a_failed_call_pinned_on_another_webhook() {
    let failing = serve().answer(|_| Reply::new(500, "out of order"));
    let (mut rig, neighbour) = behind_a_neighbour(failing, json!({}), "out of order");
    assert_the_proxy_decides(&mut rig, &neighbour.group);
}

#[test]
fn a_denial_by_another_webhook() {
    let denying = serve().answer(|request| request.deny("not today"));
    let (mut rig, neighbour) = behind_a_neighbour(denying, json!({}), "not today");
    assert_the_proxy_decides(&mut rig, &neighbour.group);
}

#[test]
fn a_failed_match_condition_pinned_on_another_webhook() {
    let conditions =
        json!({"matchConditions": [{"name": "tier", "expression": "object.data.tier == 'gold'"}]});
    let (mut rig, neighbour) = behind_a_neighbour(serve(), conditions, "no such key");
    assert_the_proxy_decides(&mut rig, &neighbour.group);
}

/// The target only validates, so the patch cannot be its own.
#[test]
fn a_failed_patch_pinned_on_another_webhook() {
    let removing = patching(json!([{"op": "remove", "path": "/data/absent"}]));
    let (mut rig, _neighbour) = behind_a_neighbour(removing, json!({}), "Internal error");
    assert_the_proxy_decides(&mut rig, "another webhook's patch");
}

/// A LimitRange turns the gate's made-up pod away with 403, and admits one that asks for enough.
#[test]
fn a_4xx_refusal_before_webhooks_run() {
    let mut rig = Rig::new("limit-range");
    let entry = on_pods(&mut rig);
    rig.pod().service().hook(entry).until_called();
    let limits = json!({"metadata": {"name": "floor"}, "spec": {"limits": [{"type": "Pod", "min": {"cpu": "3"}}]}});
    rig.api.create(&rig.core("limitranges"), &limits);
    assert_eq!(rig.until_refused("minimum cpu").ask().status, 403);
    rig.truth.body.as_mut().unwrap()["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "3"}});
    rig.until_called();
    assert_the_proxy_decides(&mut rig, "minimum cpu");
}

#[test]
fn metrics_that_are_not_served() {
    let mut rig = working_with("no-metrics", json!({"failurePolicy": "Ignore"}));
    rig.wait().run().assert_proof("called");
    // One has no such path, and the other a page that is not metrics.
    let gateways = [404, 200].map(|status| gateway(&rig, "/metrics", status));
    for gateway in &gateways {
        through(rig.wait(), gateway, rig.admin())
            .run()
            .assert_proof("routed");
        assert!(gateway.faults() > 0);
    }
    rig.reject(Rejection::NoRoute);
    for gateway in &gateways {
        shut(
            || through(rig.check(), gateway, rig.admin()),
            "api-server-blocked",
            &["no route to host"],
        );
    }
}

#[test]
fn but_not_a_gateways_error_page() {
    let rig = working_with("bad-gateway", json!({"failurePolicy": "Ignore"}));
    for (path, account) in [("/proxy", &proxy_user(&rig)), ("/metrics", rig.admin())] {
        let failing = gateway(&rig, path, 502);
        let gate = through(rig.check(), &failing, account).run();
        gate.assert_exit(3).assert_reports("cluster-unreachable");
        let passing = gateway(&rig, "/nothing", 502);
        through(rig.wait(), &passing, account).run().assert_ready();
    }
}
