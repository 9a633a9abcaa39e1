//! A mutating and a validating webhook with one name and one Service, as cert-manager has.

use super::support::*;
use crate::lab::*;

/// Only the configuration in `stale` has the wrong CA.
fn assert_only_the_stale_one_is_blamed(stale: &str, [mutating_path, validating_path]: [&str; 2]) {
    let mut rig = Rig::new("namesakes");
    rig.pod()
        .service()
        .mutating_hook(at_path(mutating_path))
        .hook(at_path(validating_path));
    let (broken, healthy, path) = match stale {
        MUTATING => ("mwc", "vwc", mutating_path),
        _ => ("vwc", "mwc", validating_path),
    };
    let [broken, healthy] = [broken, healthy].map(|kind| format!("{kind}/{}", rig.name));
    let good = rig.entry("hook").with(at_path(path));
    rig.hooks(stale, &[good.clone().with(bundle(Cert::ca("former").pem))])
        .until_refused("unknown authority");

    rig.gate(&["wait", &healthy]).run().assert_ready();
    shut(|| rig.gate(&["check", &broken]), "ca-mismatch", &[]);
    let both = shut(|| rig.check(), "ca-mismatch", &[]);
    assert_eq!(both.each("cause"), ["ca-mismatch"], "{both}");

    rig.hooks(stale, &[good]).until_called();
    rig.wait().run().assert_proof("called");
}

#[test]
fn a_stale_validating_bundle_is_not_blamed_on_the_mutating_webhook() {
    assert_only_the_stale_one_is_blamed(VALIDATING, ["/mutate", "/validate"]);
}

#[test]
fn a_stale_mutating_bundle_is_not_blamed_on_the_validating_webhook() {
    assert_only_the_stale_one_is_blamed(MUTATING, ["/mutate", "/validate"]);
}

#[test]
fn they_are_told_apart_even_on_one_path() {
    assert_only_the_stale_one_is_blamed(VALIDATING, ["/admit", "/admit"]);
}
