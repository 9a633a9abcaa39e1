//! The less usual shapes of a Service's endpoints.

use crate::lab::*;

fn addresses(finished: &Finished) -> Vec<String> {
    let endpoints = finished.webhook("hook")["endpoints"].as_array().unwrap();
    let mut all: Vec<_> = endpoints
        .iter()
        .map(|endpoint| endpoint["address"].as_str().unwrap().to_owned())
        .collect();
    all.sort();
    all
}

/// Writes an EndpointSlice of these pods, each with its `conditions`.
fn slice(rig: &Rig, name: &str, pods: &[(usize, Value)]) {
    let endpoint = |(pod, conditions): &(usize, Value)| json!({"addresses": [rig.ipv4(*pod)], "conditions": conditions});
    let slice = json!({"metadata": {"name": name, "labels": {"kubernetes.io/service-name": "webhook"}},
        "addressType": "IPv4", "ports": [{"name": "https", "port": POD_PORT}],
        "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>()});
    rig.api
        .create(&rig.path("discovery.k8s.io/v1", "endpointslices"), &slice);
}

#[test]
fn ipv6_endpoints_are_probed() {
    let mut rig = Rig::new("ipv6");
    rig.silent_pod(true)
        .service_with(json!({"ipFamilies": ["IPv6"]}))
        .settle()
        .hook(json!({"timeoutSeconds": 30}));
    let _other_family = rig.server(rig.pods[0].address, serve());
    rig.check().run().assert_cause("connection-refused");

    let _server = rig.server(rig.pods[0].address6, serve());
    assert_eq!(
        addresses(rig.wait().run().assert_proof("called")),
        [rig.pods[0].address6.to_string()]
    );

    let _cut = Fault::cut(&[0], rig.pods[0].address6);
    rig.wait().spawn().shut_on("api-server-blocked");
}

#[test]
fn a_dual_stack_service_is_judged_by_its_first_family() {
    in_parallel(2, &[["IPv4", "IPv6"], ["IPv6", "IPv4"]], |families| {
        let mut rig = Rig::new("dual-stack");
        let spec = json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": families});
        rig.silent_pod(true)
            .service_with(spec)
            .settle()
            .hook(json!({}));
        let Pod {
            address, address6, ..
        } = rig.pods[0];
        let (first, second) = if families[0] == "IPv4" {
            (address, address6)
        } else {
            (address6, address)
        };

        let _second = rig.server(second, serve());
        rig.check().run().assert_cause("connection-refused");
        let _first = rig.server(first, serve());
        assert!(addresses(rig.wait().run().assert_proof("called")).contains(&first.to_string()));
        assert!(rig.works());
    });
}

/// The gate only reads here and below: before Kubernetes 1.34 the API server routes by Endpoints, not by slices.
#[test]
fn every_slice_counts_and_an_address_in_two_counts_once() {
    let mut rig = Rig::new("slices");
    rig.pod()
        .pod()
        .silent_pod(true)
        .service_with(json!({"selector": null}))
        .hook(json!({}));
    let (ready, reader) = (json!({"ready": true}), rig.reader(&[]));
    slice(&rig, "a", &[(0, ready.clone())]);
    slice(&rig, "b", &[(0, ready.clone()), (1, ready.clone())]);
    slice(&rig, "empty", &[]);
    let finished = rig
        .wait()
        .account(&reader)
        .args(&["--min-ready", "2"])
        .run();
    assert_eq!(
        addresses(finished.assert_proof("direct")),
        [0, 1].map(|pod| rig.pods[pod].address.to_string())
    );

    let mut gate = rig
        .wait()
        .account(&reader)
        .args(&["--min-ready", "3"])
        .spawn();
    gate.shut_on("pods-not-ready");
    slice(&rig, "c", &[(2, ready)]);
    gate.shut_on("connection-refused");
    rig.listen(2, serve());
    assert_eq!(addresses(gate.finish().assert_proof("direct")).len(), 3);
}

#[test]
fn a_null_ready_means_ready() {
    let mut rig = Rig::new("null-ready");
    rig.silent_pod(true)
        .silent_pod(true)
        .service_with(json!({"selector": null}))
        .hook(json!({}));
    slice(
        &rig,
        "a",
        &[(0, json!({"ready": null})), (1, json!({"ready": false}))],
    );
    let mut gate = rig.wait().account(&rig.reader(&[])).spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    gate.finish().assert_proof("direct");
}
