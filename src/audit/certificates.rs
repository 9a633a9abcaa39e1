//! Certificates that their issuer should have renewed by now.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;

use super::findings::Findings;
use super::inventory::{Audited, Inventory};
use crate::k8s::pki::bundle::{self, Trust};
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::pki::x509;

pub fn expiring(inventory: &Inventory, findings: &mut Findings) {
    let now = inventory.now;
    let ends = |at: Timestamp| format!("{} at {at}", if at < now { "ended" } else { "ends" });
    for audited in inventory.selected() {
        let Ok(trust) = bundle::read(audited.webhook.ca_bundle.as_deref()) else {
            continue;
        };
        let served = || {
            audited
                .served
                .or_else(|| mounted(inventory, audited, &trust))
        };
        if let Some(at) = trust.expiry(now).and_then(|expiry| expiry.overdue) {
            let message = format!(
                "the last CA in its caBundle {}, and has not been renewed",
                ends(at)
            );
            let fix = "add a new CA to caBundle, and then reissue the serving certificate from it";
            findings.risk(audited, message, fix.into());
        } else if let Some(at) = served().and_then(|expiry| expiry.overdue) {
            let message = format!(
                "a certificate in its serving chain {}, and has not been renewed",
                ends(at)
            );
            let fix = "reissue the serving certificate, and restart the pods unless they reload it";
            findings.risk(audited, message, fix.into());
        }
    }
}

/// The chain in a Secret of the files that the server mounts, if the API server would accept it.
fn mounted(inventory: &Inventory, audited: &Audited, trust: &Trust) -> Option<Expiry> {
    let (objects, server) = (&inventory.bundle, &inventory.servers[audited.server?]);
    let pods = server
        .workloads
        .iter()
        .filter_map(|id| objects[*id].pods.as_ref());
    let references = pods.flat_map(|pods| &pods.references);
    let secrets = references.filter(|(kind, _)| *kind == "Secret");
    let secrets =
        secrets.filter_map(|(kind, name)| objects.find("", kind, &server.namespace, name));
    let expiries = secrets.filter_map(|id| {
        let secret = objects[id].manifest.raw.value();
        let plain = secret["stringData"]["tls.crt"]
            .as_str()
            .map(|pem| STANDARD.encode(pem));
        let encoded = plain.as_deref().or(secret["data"]["tls.crt"].as_str());
        let Ok(Trust::Roots(chain)) = bundle::read(encoded) else {
            return None;
        };
        let chain: Vec<&[u8]> = chain.iter().map(Vec::as_slice).collect();
        x509::verify(
            &chain,
            trust,
            &audited.webhook.destination.host(),
            inventory.now,
        )
        .ok()?
    });
    expiries.reduce(Expiry::and)
}
