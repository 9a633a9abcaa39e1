//! What is wrong with a certificate or a caBundle, with what was served and what was wanted.

use super::support::*;
use crate::lab::*;

/// A rig that serves this certificate, which the API server refuses in these words.
fn serving(name: &str, cert: impl FnOnce(&Rig) -> Cert, refusal: &str) -> Rig {
    let mut rig = Rig::new(name);
    let cert = cert(&rig);
    rig.pod_with(serve().cert(cert))
        .service()
        .hook(json!({}))
        .until_refused(refusal);
    rig
}

#[test]
fn a_missing_ca_bundle_names_its_injector_if_it_has_one() {
    let mut rig = Rig::new("injector");
    rig.pod()
        .service()
        .hook(json!({"clientConfig": {"caBundle": null}}))
        .until_refused("unknown authority");
    diagnose(
        &rig,
        "ca-bundle-missing",
        &["no caBundle yet", "no injector's annotation"],
    );

    let path = format!("{VALIDATING}/{}", rig.name);
    let secret = format!("{}/serving", rig.name);
    let from_secret = format!("cainjector is to copy it from Secret {secret}");
    for (annotation, value, words) in [
        (
            "cert-manager.io/inject-ca-from-secret",
            &*secret,
            &*from_secret,
        ),
        (
            "service.beta.openshift.io/inject-cabundle",
            "true",
            "OpenShift's service CA operator",
        ),
    ] {
        rig.api.patch(
            &path,
            &json!({"metadata": {"annotations": {annotation: value}}}),
        );
        diagnose(
            &rig,
            "ca-bundle-missing",
            &[words, "check that the injector is running"],
        );
        rig.api
            .patch(&path, &json!({"metadata": {"annotations": null}}));
    }
}

#[test]
fn a_ca_of_the_same_name_with_another_key_was_regenerated() {
    let stale = |rig: &Rig| {
        Draft::leaf(&[&rig.host])
            .days(-5, 30)
            .signed_by(&Cert::ca(&rig.ca.name))
    };
    let rig = serving("regenerated", stale, "candidate authority certificate");
    diagnose(
        &rig,
        "ca-mismatch",
        &[
            "webhook-0",
            "\"CN=webhook-ca\"",
            "the CA was regenerated",
            "restart the pods",
        ],
    );
}

#[test]
fn a_ca_of_another_name_is_not_said_to_be_regenerated() {
    let foreign = |rig: &Rig| Draft::leaf(&[&rig.host]).signed_by(&Cert::ca("other-ca"));
    let rig = serving("foreign", foreign, "signed by unknown authority");
    let outcome = diagnose(
        &rig,
        "ca-mismatch",
        &[
            "issued by \"CN=other-ca\"",
            "caBundle holds \"CN=webhook-ca\"",
        ],
    );
    assert_silent_on(&outcome, "regenerated");
}

#[test]
fn a_wrong_name_has_the_served_and_the_wanted_one() {
    let misnamed = |rig: &Rig| Draft::leaf(&["webhook.staging.svc"]).signed_by(&rig.ca);
    let rig = serving(
        "name",
        misnamed,
        "certificate is valid for webhook.staging.svc",
    );
    diagnose(
        &rig,
        "cert-name",
        &["is for webhook.staging.svc", &format!("wants {}", rig.host)],
    );
}

#[test]
fn a_wrong_date_has_the_certificates_dates() {
    for (from, to, state) in [
        (2001, 2002, "has expired"),
        (2101, 2102, "is not valid yet"),
    ] {
        let dated = |rig: &Rig| {
            let mut draft = Draft::leaf(&[&rig.host]);
            draft.params.not_before = rcgen::date_time_ymd(from, 2, 3);
            draft.params.not_after = rcgen::date_time_ymd(to, 4, 5);
            draft.signed_by(&rig.ca)
        };
        let rig = serving("dates", dated, "has expired or is not yet valid");
        diagnose(
            &rig,
            "cert-expired",
            &[
                "webhook-0",
                state,
                &format!("from {from}-02-03"),
                &format!("to {to}-04-05"),
            ],
        );
    }
}

#[test]
fn a_certificate_near_the_end_of_its_life_is_a_warning() {
    let mut rig = working("expiring");
    for (age, days, warned) in [(1, 6, false), (84, 6, true)] {
        let cert = Draft::leaf(&[&rig.host])
            .days(-age, days)
            .signed_by(&rig.ca);
        let outcome = rig.listen(0, serve().cert(cert)).wait().run();
        outcome.assert_proof("called");
        assert_eq!(
            outcome.says("overdue for renewal"),
            warned,
            "{age} days old: {outcome}"
        );
    }
}
