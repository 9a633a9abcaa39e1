//! Two real API servers on one etcd, which list themselves in `default/kubernetes`.

use super::support::*;
use crate::lab::*;

const GATES: usize = 5;

fn addresses(gate: &Finished, field: &str) -> Value {
    gate.report["apiServers"][field].clone()
}

/// One test, because an API server is costly to start. The gate's kubeconfig always names the healthy one.
#[test]
fn each_must_get_through_unless_it_has_died() {
    let (cluster, mut second) = Cluster::with_two_api_servers();
    let (first, blind) = (
        crate::lab::balancer::address_of(&cluster.api),
        second.address,
    );
    let mut rig = Rig::on(&cluster, "two-servers");
    rig.pod().service().hook(json!({})).until_called();
    let ask_second = |server: &ApiServer| {
        server
            .api
            .send("POST", &rig.truth.path, rig.truth.body.as_ref())
    };
    let gates = [(); GATES];

    for gate in in_parallel(GATES, &gates, |()| rig.wait().run()) {
        gate.assert_proof("called");
        assert_eq!(gate.report["apiServers"]["coverage"], "each", "{gate}");
        assert_eq!(addresses(&gate, "asked"), json!([first, blind]), "{gate}");
    }
    assert_is_sampled_without_the_permission(&rig);

    second.restart_behind_dead_proxy("");
    cluster.until_listed(&[first, blind]);
    eventually("the second is blind", || {
        ask_second(&second).message().contains("proxyconnect")
    });
    assert!(rig.works());
    in_parallel(GATES, &gates, |()| {
        let mut gate = rig.wait().spawn();
        gate.shut_on("api-server-proxy")
            .stays_shut(std::time::Duration::from_secs(3))
            .signal("TERM");
        let gate = gate.finish();
        gate.assert_reports("api-server-proxy")
            .assert_says(&format!("1 of 2 API servers: {blind}"));
    });
    shut(
        || rig.check(),
        "api-server-proxy",
        &[&blind.to_string(), "NO_PROXY"],
    );

    let mut held = rig.wait().spawn();
    held.shut_on("api-server-proxy");
    second.stop();
    let started_later = rig.wait().spawn();
    for gate in [held.finish(), started_later.finish()] {
        gate.assert_proof("called");
        // Its lease keeps it listed for 5 to 15 s more, which a busy machine may outlast.
        if gate.report["apiServers"]["coverage"] != "single" {
            gate.assert_says(&format!("{blind} cannot be dialled"));
        }
    }
}

fn assert_is_sampled_without_the_permission(rig: &Rig) {
    let mut rules = reads_and(&[may("create", "", "configmaps")]);
    rules.retain(|rule| rule["resources"] != json!(["endpointslices"]));
    let account = rig.account(&rules);
    let rbac = |resource| rig.path("rbac.authorization.k8s.io/v1", resource);
    let own_slices = may("get list watch", "discovery.k8s.io", "endpointslices");
    rig.api.create(
        &rbac("roles"),
        &json!({"metadata": {"name": "slices"}, "rules": [own_slices]}),
    );
    let binding = json!({"metadata": {"name": "slices"}, "roleRef": {"kind": "Role", "name": "slices"},
        "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": rig.name}]});
    rig.api.create(&rbac("rolebindings"), &binding);
    let gate = rig.wait().account(&account).run();
    assert_eq!(
        gate.assert_proof("called").report["apiServers"]["coverage"],
        "unlisted",
        "{gate}"
    );
}
