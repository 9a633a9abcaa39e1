//! A `caBundle` and a certificate that disagree: the commands mend whichever is stale.

use super::terminal::*;
use crate::lab::*;

fn ca_of_last_month() -> Cert {
    Draft::ca("webhook-ca").days(-30, 30).self_signed()
}

/// Its pod mounts this Secret and serves a new certificate, and `caBundle` holds the CA from before.
fn stale_bundle(secret: &str) -> Rig {
    let mut rig = Rig::new("stale");
    let volume = json!({"name": "certs", "secret": {"secretName": secret}});
    let pod = rig.new_pod(json!({"spec": {"volumes": [volume]}}));
    rig.listen(pod, serve()).set_ready(pod, true).service();
    rig.hook(bundle(ca_of_last_month().pem))
        .until_refused("x509");
    rig
}

fn store_ca(rig: &Rig, data: Value) {
    let secret = json!({"metadata": {"name": "serving"}, "data": data});
    rig.api.create(&rig.core("secrets"), &secret);
}

#[test]
fn a_stale_bundle_is_mended_from_the_pods_secret() {
    // As cert-manager, kube-webhook-certgen and Knative name the key.
    for keys in [
        &["ca.crt"][..],
        &["ca"],
        &["ca-cert.pem"],
        &["ca.crt", "ca"],
    ] {
        let rig = stale_bundle("serving");
        let bystander = Bystander::beside(&rig);
        // Its base64 ends in padding, so two copies in a row would not decode.
        let mut ca = rig.ca.pem.clone();
        ca += &"\n".repeat(4 - ca.len() % 3);
        store_ca(&rig, keys.iter().map(|key| (*key, b64(&ca))).collect());
        let injected = json!({"cert-manager.io/inject-ca-from": format!("{}/serving", rig.name)});
        let path = format!("{VALIDATING}/{}", rig.name);
        rig.api
            .patch(&path, &json!({"metadata": {"annotations": injected}}));
        let terminal = Terminal::new(&rig);

        let report = terminal.diagnose("ca-mismatch");
        report
            .assert_prints("caBundle is the stale side")
            .assert_prints("cainjector");
        assert!(!report.stdout.contains("restart"), "{report}");
        terminal.paste(&report.commands("fix:"));

        assert!(terminal.until_applied().stderr.contains("answered"));
        assert!(admitted(&rig, "/admit"));
        bystander.assert_in_place();
    }
}

#[test]
fn a_stale_bundle_is_mended_from_a_configuration_that_verifies_the_same_pod() {
    let mut rig = stale_bundle("absent");
    let sibling = rig.entry("defaults").with(at_path("/defaults"));
    rig.hooks(MUTATING, &[sibling]);
    let before = configuration(&rig, MUTATING, &rig.name);
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("ca-mismatch");
    report.assert_prints(&format!("mwc/{} verifies the same pod", rig.name));
    terminal.paste(&report.commands("fix:"));

    terminal.until_applied();
    assert!(rig.works() && admitted(&rig, "/admit"));
    assert_eq!(configuration(&rig, MUTATING, &rig.name), before);
}

#[test]
fn a_secret_with_no_ca_leaves_the_bundle_as_it_is() {
    let rig = stale_bundle("serving");
    store_ca(&rig, json!({"tls.crt": b64(rig.leaf().pem)}));
    let before = configuration(&rig, VALIDATING, &rig.name);
    let terminal = Terminal::new(&rig);
    let report = terminal.diagnose("ca-mismatch");

    terminal
        .run(report.commands("fix:").last().unwrap())
        .assert_exit(1);

    assert_eq!(configuration(&rig, VALIDATING, &rig.name), before);
}

#[test]
fn pods_with_a_stale_certificate_are_restarted() {
    let mut rig = Rig::new("restart");
    let stale = Draft::leaf(&[&rig.host])
        .days(-30, 30)
        .signed_by(&ca_of_last_month());
    let old = rig.deployment(json!({})).adopt_pod();
    rig.listen(old, serve().cert(stale)).set_ready(old, true);
    rig.service().hook(json!({})).until_refused("x509");
    let before = configuration(&rig, VALIDATING, &rig.name);
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("ca-mismatch");
    report.assert_prints("the certificate is the stale side");
    terminal.paste(&report.commands("fix:"));

    let new = rig.adopt_pod();
    rig.listen(new, serve()).set_ready(new, true);
    assert!(terminal.until_applied().stderr.contains("answered"));
    assert_eq!(configuration(&rig, VALIDATING, &rig.name), before);
}

/// The API server takes any text as the name of a volume's Secret.
#[test]
fn a_secrets_name_with_shell_characters_stays_text() {
    let name = r#"a b';touch ran;'"$(touch ran)`touch ran`)"#;
    let rig = stale_bundle(name);
    let terminal = Terminal::new(&rig);
    let report = terminal.diagnose("ca-mismatch");

    let ran = terminal.run(report.commands("fix:").last().unwrap());

    let whole = format!("secrets {name:?} not found");
    assert!(ran.assert_exit(1).stderr.contains(&whole), "{ran}");
    assert!(!terminal.folder.join("ran").exists());
}

#[test]
fn a_restart_is_not_offered_again_for_a_newer_ca_that_is_the_wrong_one() {
    let mut rig = Rig::new("wrong-ca");
    let served = Draft::leaf(&[&rig.host])
        .days(-30, 30)
        .signed_by(&ca_of_last_month());
    let pod = rig.new_pod(json!({}));
    rig.listen(pod, serve().cert(served)).set_ready(pod, true);
    rig.service().hook(json!({})).until_refused("x509");
    let terminal = Terminal::new(&rig);
    terminal
        .diagnose("ca-mismatch")
        .assert_prints("restart the pods");

    let restarted = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    let running = json!({"state": {"running": {"startedAt": format!("{restarted:.0}")}}});
    rig.set_status(pod, true, json!({}), running);

    let report = terminal.diagnose("ca-mismatch");
    report.assert_prints("caBundle is the stale side");
    assert!(!report.stdout.contains("restart"), "{report}");
}
