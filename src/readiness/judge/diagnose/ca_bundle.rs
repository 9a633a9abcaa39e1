//! Who writes a `caBundle`, and whether it or the pods' certificate is the stale one.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::{Diagnoser, kubectl};
use crate::k8s::objects::{Certificate, Meta, Pod, unmet};
use crate::k8s::observation::{Direct, Link};
use crate::k8s::pki::bundle::{self, Trust};
use crate::k8s::pki::x509;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{ApiError, Filter, Query, Watched};
use crate::k8s::target::{is_dns_label, is_dns_name};
use crate::k8s::text::quoted;
use crate::k8s::webhook::Webhook;
use crate::readiness::cause::Finding;
use crate::readiness::resolve::{Backend, Entry, namespace_labels};

/// Field managers that put back what is in git, whatever an injector wrote meanwhile.
const GITOPS_MANAGERS: [&str; 5] = [
    "argocd",
    "kustomize-controller",
    "helm-controller",
    "fleet",
    "configsync",
];
/// Where tools that issue a serving certificate keep its CA in the Secret.
const CA_KEYS: [&str; 3] = ["ca.crt", "ca", "ca-cert.pem"];

#[derive(Clone)]
pub enum Stale {
    /// With the reason for thinking so, and one of the pods.
    Pods(&'static str, Option<Arc<Pod>>),
    Bundle(String, CaSource),
}

/// Where the right CA is.
#[derive(Clone)]
pub enum CaSource {
    Webhook(Arc<Webhook>),
    Pod(Option<Arc<Pod>>),
}

impl Diagnoser<'_> {
    /// For a `caBundle` that is empty or holds no certificate.
    pub(super) fn unusable_bundle(&mut self, mut finding: Finding, entry: &Entry) -> Finding {
        let Some(Registration { metadata, .. }) = entry.registration.as_deref() else {
            return finding;
        };
        finding = match injector(metadata) {
            Some(injector) => finding
                .and(injector)
                .fix("check that the injector is running, and that its source is ready"),
            None => finding.and("it carries no injector's annotation"),
        };
        if let Some((trouble, fix)) = self.source_trouble(metadata) {
            finding = finding.and(trouble).fix(fix);
        }
        with_gitops(finding, metadata)
    }

    /// What is wrong with the object that cert-manager's annotation points at, and the fix. The
    /// gate reads no Secret, so of one it can tell only that the reference is bad.
    fn source_trouble(&mut self, metadata: &Meta) -> Option<(String, &'static str)> {
        const CORRECT: &str = "correct the annotation to NAMESPACE/NAME of the object that holds the CA, or create that object";
        let notes = &metadata.annotations;
        let reference = notes
            .inject_from_certificate
            .as_ref()
            .or(notes.inject_from_secret.as_ref())?;
        let Some((namespace, name)) = reference
            .split_once('/')
            .filter(|(namespace, name)| is_dns_label(namespace) && is_dns_name(name))
        else {
            return Some((
                "the annotation points at nothing, as that is not NAMESPACE/NAME".into(),
                CORRECT,
            ));
        };
        if namespace_labels(namespace, &mut self.lookup) == Some(None) {
            return Some((
                format!("the annotation points at nothing: namespace {namespace} does not exist"),
                CORRECT,
            ));
        }
        notes.inject_from_certificate.as_ref()?;
        let query = Query::within(namespace, Watched::Certificates, Filter::Name(name.into()));
        match self.lookup.one::<Certificate>(&query) {
            Ok(None) => Some((
                "the annotation points at nothing: that Certificate does not exist".into(),
                CORRECT,
            )),
            Ok(Some(certificate)) => {
                let why = unmet(&certificate.status.conditions, "Ready")?;
                Some((
                    format!("that Certificate is not ready: {why}"),
                    "describe the Certificate, and check its issuer",
                ))
            }
            Err(_) if self.lookup.error(&query) == Some(&ApiError::NotFound) => Some((
                "that Certificate does not exist, and neither do cert-manager's CRDs".into(),
                "install cert-manager, or set caBundle yourself",
            )),
            Err(_) => None,
        }
    }

    pub(super) fn ca_mismatch(
        &mut self,
        mut finding: Finding,
        entry: &Entry,
        backend: &Backend,
    ) -> Finding {
        let (Some(registration), Some(webhook)) = (&entry.registration, &entry.webhook) else {
            return finding;
        };
        if !self.stale_sides.contains_key(&backend.id) {
            self.stale_sides
                .insert(backend.id, self.stale_side(backend));
        }
        finding
            .details
            .extend(injector(&registration.metadata).or_else(|| {
                let manager = registration.metadata.ca_bundle_manager()?;
                Some(format!(
                    "the caBundle of {} was written by {}",
                    registration.name(),
                    quoted(manager)
                ))
            }));
        match self.stale_sides.get(&backend.id).cloned().flatten() {
            None => finding,
            Some(Stale::Pods(why, pod)) => {
                finding = finding.and(format_args!("the certificate is the stale side, as {why}"));
                finding = finding.fix("restart the pods so that they load the new certificate");
                let Some((pod, (kind, name))) =
                    pod.as_ref().and_then(|pod| Some((pod, pod.workload()?)))
                else {
                    return finding;
                };
                let object = format!("{}/{name}", kind.to_lowercase());
                finding.is_mended_by_commands = true;
                finding.command(self.kubectl.command(&[
                    "-n",
                    &pod.metadata.namespace,
                    "rollout",
                    "restart",
                    &object,
                ]))
            }
            Some(Stale::Bundle(why, source)) => {
                finding = finding.and(format_args!("caBundle is the stale side, as {why}"));
                finding = finding.fix("put the CA that signed the certificate in caBundle, and see why whatever writes it has not");
                if let Some(reading) = self.read_ca(&source) {
                    let (path, mut operations) = kubectl::ca_bundle(registration, webhook);
                    operations.push(json!({"op": "replace", "path": path, "value": "\u{1}"}));
                    // The patch is in single quotes, which end around the variable.
                    let patch = self
                        .kubectl
                        .patch(registration, operations)
                        .replace(r"\u0001", r#"'"$ca"'"#);
                    let mending = format!(r#"ca=$({reading}) && test -n "$ca" && {patch}"#);
                    finding.is_mended_by_commands = true;
                    finding = finding
                        .command(self.kubectl.backup(registration))
                        .command(mending);
                }
                with_gitops(finding, &registration.metadata)
            }
        }
    }

    fn stale_side(&self, backend: &Backend) -> Option<Stale> {
        let (ledger, serving) = (self.evidence.ledger(backend.id), &backend.serving);
        let (mut untrusted, mut any_verified) = (None, false);
        for (index, replica) in serving.replicas.iter().enumerate() {
            for last in ledger.of_replica(index) {
                match &last.seen {
                    Direct::Failed(Link::Untrusted(_, chain)) => {
                        untrusted = untrusted.or(Some((replica, chain)))
                    }
                    Direct::Verified { .. } => any_verified = true,
                    _ => {}
                }
            }
        }
        let (replica, chain) = untrusted?;
        let pod = replica
            .endpoint()
            .and_then(|endpoint| serving.pod_behind(endpoint))
            .cloned();
        if any_verified {
            return Some(Stale::Pods("other replicas verify", pod));
        }
        let chain: Vec<&[u8]> = chain.iter().map(Vec::as_slice).collect();
        let verifies = |webhook: &&Arc<Webhook>| {
            webhook.destination == backend.destination
                && !backend.serves(webhook)
                && bundle::read(webhook.ca_bundle.as_deref()).is_ok_and(|trust| {
                    x509::verify(&chain, &trust, &backend.destination.host(), self.now)
                        .is_ok_and(|expires| expires.is_some())
                })
        };
        if let Some(other) = self
            .resolution
            .all_webhooks
            .iter()
            .flat_map(|all| &all.in_order)
            .find(verifies)
        {
            let why = format!(
                "that of {}/{} verifies the same pod",
                other.kind.short_name(),
                other.configuration
            );
            return Some(Stale::Bundle(why, CaSource::Webhook(other.clone())));
        }
        let issued = x509::not_before(chain.first()?)?;
        let Trust::Roots(roots) = &*backend.trust else {
            return None;
        };
        let newest_ca: Timestamp = roots
            .iter()
            .filter_map(|root| x509::not_before(root))
            .max()?;
        let started = pod.as_ref().and_then(|pod| pod.metadata.creation_timestamp);
        if newest_ca > issued {
            Some(Stale::Pods("the CA in caBundle is newer than it", pod))
        } else if started.is_some_and(|started| issued > started) {
            Some(Stale::Bundle(
                "the certificate is newer than its pod".into(),
                CaSource::Pod(pod),
            ))
        } else if issued > newest_ca {
            Some(Stale::Bundle(
                "the certificate is newer than every CA in it".into(),
                CaSource::Pod(pod),
            ))
        } else {
            None
        }
    }

    /// A command that prints the right CA, in base64.
    fn read_ca(&self, source: &CaSource) -> Option<String> {
        match source {
            CaSource::Webhook(other) => {
                let object = format!(
                    "{}/{}",
                    other.kind.object_kind().to_lowercase(),
                    other.configuration
                );
                let path = format!(
                    "jsonpath={{.webhooks[?(@.name=={})].clientConfig.caBundle}}",
                    json!(other.name)
                );
                Some(self.kubectl.command(&["get", &object, "-o", &path]))
            }
            CaSource::Pod(pod) => {
                let pod = pod.as_ref()?;
                let secrets: Vec<&str> = pod
                    .spec
                    .volumes
                    .iter()
                    .map(|volume| volume.secret.secret_name.as_str())
                    .filter(|name| !name.is_empty())
                    .collect();
                let is_certificate = |name: &&&str| name.contains("cert") || name.contains("tls");
                let secret = if let [only] = secrets[..] {
                    only
                } else {
                    secrets.iter().find(is_certificate)?
                };
                // The first that is there: a Secret may hold the CA under several.
                let keys: String = CA_KEYS
                    .iter()
                    .map(|key| format!(r#"(index .data "{key}") "#))
                    .collect();
                let object = format!("secret/{secret}");
                Some(self.kubectl.command(&[
                    "-n",
                    &pod.metadata.namespace,
                    "get",
                    &object,
                    "-o",
                    &format!(r#"go-template={{{{or {keys}""}}}}"#),
                ]))
            }
        }
    }
}

/// Who is to write a `caBundle`, going by the annotations.
fn injector(metadata: &Meta) -> Option<String> {
    let notes = &metadata.annotations;
    let injectors = [
        (
            &notes.inject_from_certificate,
            "cert-manager's cainjector is to copy it from Certificate",
        ),
        (
            &notes.inject_from_secret,
            "cert-manager's cainjector is to copy it from Secret",
        ),
        (
            &notes.inject_api_server_ca,
            "cert-manager's cainjector is to write it, as inject-apiserver-ca is",
        ),
        (
            &notes.inject_openshift,
            "OpenShift's service CA operator is to write it, as inject-cabundle is",
        ),
    ];
    injectors
        .iter()
        .find_map(|(value, who)| Some(format!("{who} {}", quoted(value.as_ref()?))))
}

fn with_gitops(finding: Finding, metadata: &Meta) -> Finding {
    let is_gitops = |manager: &&str| GITOPS_MANAGERS.iter().any(|known| manager.contains(known));
    let Some(manager) = metadata.ca_bundle_manager().filter(is_gitops) else {
        return finding;
    };
    let message = format!(
        "{} wrote this caBundle, and each sync would overwrite an injected one",
        quoted(manager)
    );
    finding.and(message).fix(
        "take caBundle out of the manifest in git or, in Argo CD, list it under ignoreDifferences with RespectIgnoreDifferences=true",
    )
}
