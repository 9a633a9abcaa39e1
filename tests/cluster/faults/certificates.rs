//! A caBundle or a chain past the gate's limits is refused in little memory, and is left to the API server's call.

use super::support::*;
use crate::lab::*;

fn others(count: usize, name: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| Cert::ca(&name(n)).pem).collect()
}

fn check_within_64_mib(rig: &Rig) -> Finished {
    within_64_mib(rig.check().account(&rig.reader(&[]))).finish()
}

#[test]
fn a_ca_bundle_may_be_1_mib() {
    let mut rig = Rig::new("bundle");
    let ten = others(10, |n| format!("other-{n}"));
    let sized = |rig: &Rig, bytes: usize| bundle(ten.repeat(bytes / ten.len()) + &rig.ca.pem);
    let (below, past) = (sized(&rig, 1_040_000), sized(&rig, 1_060_000));
    check_within_64_mib(rig.pod().service().hook(below)).assert_proof("direct");
    check_within_64_mib(rig.hook(past))
        .assert_cause("cert-invalid")
        .assert_says("1 MiB");
    rig.wait().run().assert_proof("called");
}

#[test]
fn a_chain_may_be_64_kib() {
    let mut rig = Rig::new("long-chain");
    let padded = |rig: &Rig, count| {
        serve().cert(
            rig.leaf()
                .followed_by(&others(count, |n| format!("other-{n}"))),
        )
    };
    let (below, past) = (padded(&rig, 100), padded(&rig, 250));
    check_within_64_mib(rig.pod_with(below).service().hook(json!({}))).assert_proof("direct");
    check_within_64_mib(rig.listen(0, past))
        .assert_cause("cert-invalid")
        .assert_says("limit of 64 KiB");
}

#[test]
fn a_chain_may_need_100_signature_checks() {
    let mut rig = Rig::new("namesakes");
    let roots = others(150, |_| rig.ca.name.clone()) + &rig.ca.pem;
    let finished = check_within_64_mib(rig.pod().service().hook(bundle(roots)));
    finished
        .assert_cause("cert-invalid")
        .assert_says("100 signature checks");
}
