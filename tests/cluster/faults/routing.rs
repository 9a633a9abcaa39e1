//! The API server's two ways to a Service, and two API servers behind one address.

use std::net::SocketAddr;

use super::support::*;
use crate::lab::balancer::{Balancer, address_of};
use crate::lab::*;

/// One test, because an API server is costly to start.
#[test]
fn a_second_api_server_that_dials_cluster_ips() {
    let server = ApiServer::start(&["--enable-aggregator-routing=false"]);
    in_parallel(
        3,
        &[both_routing_modes, external_name, behind_one_address],
        |case| case(&server),
    );
}

/// There is no kube-proxy, so a server on the ClusterIP stands in for it.
fn cluster_ip(rig: &Rig) -> SocketAddr {
    let service = rig.api.get(&rig.core("services/webhook"));
    SocketAddr::new(
        service["spec"]["clusterIP"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap(),
        rig.service_port,
    )
}

fn both_routing_modes(by_cluster_ip: &ApiServer) {
    let rig = working("routing");
    let wait = || rig.wait().via(&by_cluster_ip.api.url, rig.admin()).spawn();
    rig.wait().run().assert_proof("called");
    let mut gate = wait();
    gate.shut_on("api-server-error").signal("TERM");
    gate.finish()
        .assert_reports("api-server-error")
        .assert_says("kube-proxy");

    let mut gate = wait();
    gate.shut_on("api-server-error");
    let _kube_proxy = rig.server(cluster_ip(&rig), serve());
    gate.finish().assert_proof("called");
}

fn external_name(by_cluster_ip: &ApiServer) {
    let mut rig = Rig::new("external-name");
    rig.service_port = POD_PORT;
    // An address is a valid name, and needs no DNS.
    let spec = json!({"type": "ExternalName", "externalName": rig.ipv4(0), "selector": null});
    rig.pod().service_with(spec).hook(json!({}));
    rig.wait()
        .via(&by_cluster_ip.api.url, rig.admin())
        .run()
        .assert_proof("called");
    rig.check()
        .account(&rig.reader(&[]))
        .run()
        .assert_exit(3)
        .assert_reports("unproven")
        .assert_says("ExternalName");

    // An API server that dials endpoints cannot call it.
    rig.until_refused("ExternalName");
    rig.check().run().assert_cause("api-server-error");
    assert!(
        rig.requests().iter().all(Request::is_from_api_server),
        "the gate dialled an ExternalName"
    );
}

/// How often the gate opens by luck under random balancing is measured in tests/soak.
fn behind_one_address(second: &ApiServer) {
    let mut rig = Rig::new("balanced");
    rig.pod()
        .service()
        .hook(json!({"timeoutSeconds": 2}))
        .until_called();
    let _kube_proxy = rig.server(cluster_ip(&rig), serve());
    let cut = [cluster_ip(&rig), rig.pods[0].address]
        .map(|address| Fault::cut(&[second.network], address));
    let first = address_of(&rig.api);
    let balancer = Balancer::start(vec![first, second.address]);
    rig.wait()
        .via(&balancer.url, rig.admin())
        .until_deadline()
        .run()
        .assert_cause("api-server-blocked")
        .assert_on_time();

    let mut gate = rig.wait().via(&balancer.url, rig.admin()).spawn();
    gate.shut_on("api-server-blocked");
    drop(cut);
    gate.finish().assert_proof("called");
}
