//! Who writes a `caBundle`, and whether it or the pods' certificate is the stale one.

use std::sync::Arc;

use serde_json::json;

use super::{Diagnoser, kubectl};
use crate::k8s::objects::{Certificate, Meta, Pod, unmet};
use crate::k8s::observation::{CertFault, Direct, Link};
use crate::k8s::pki::bundle::{self, Trust};
use crate::k8s::pki::x509;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{ApiError, Filter, Query, Watched};
use crate::k8s::text::{is_dns_label, is_dns_name, quoted};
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

/// Which side of a `ca-mismatch` is out of date, with the reason for thinking so.
#[derive(Clone)]
pub enum Stale {
    Certificate(&'static str, Option<Arc<Pod>>),
    Bundle(String, CaSource),
    /// The `caBundle` is newer, and holds a CA of another name: either a new issuer's, or just the wrong one.
    Either(CaSource),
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
    /// gate reads no Secret, so of a Secret it can tell only that the reference is bad.
    fn source_trouble(&mut self, metadata: &Meta) -> Option<(String, &'static str)> {
        const CORRECT: &str = "correct the annotation to NAMESPACE/NAME of the object that holds the CA, or create that object";
        let annotations = &metadata.annotations;
        let reference = annotations
            .inject_from_certificate
            .as_ref()
            .or(annotations.inject_from_secret.as_ref())?;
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
        annotations.inject_from_certificate.as_ref()?;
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
        let metadata = &registration.metadata;
        let writer = metadata.ca_bundle_writer();
        let written =
            writer.map(|writer| format!("its caBundle was written by {}", quoted(&writer.manager)));
        finding.details.extend(injector(metadata).or(written));
        let source = match self.stale_sides.get(&backend.id).cloned().flatten() {
            None => return finding,
            Some(Stale::Certificate(why, pod)) => {
                let finding =
                    finding.and(format_args!("the certificate is the stale side, as {why}"));
                return self.restart(finding, pod.as_deref(), backend);
            }
            Some(Stale::Bundle(why, source)) => {
                finding = finding
                    .and(format_args!("caBundle is the stale side, as {why}"))
                    .fix("put the CA that signed the certificate in caBundle, and see why whatever writes it has not");
                source
            }
            Some(Stale::Either(source)) => {
                finding = finding
                    .and("that CA is newer than the certificate, but may be the wrong one")
                    .fix("put the CA of the pods' Secret in caBundle; if it is there already, replace the pods, so that they load their new certificate");
                source
            }
        };
        if let Some(reading) = self.read_ca(&source) {
            let (path, mut operations) = kubectl::ca_bundle(registration, webhook);
            operations.push(json!({"op": "replace", "path": path, "value": "\u{1}"}));
            // The patch is in single quotes, which end around the variable.
            let patch = self.kubectl.patch(registration, operations).to_string();
            let patch = patch.replace(r"\u0001", r#"'"$ca"'"#);
            finding.is_mended_by_commands = true;
            finding = finding
                .command(self.kubectl.backup(registration))
                .command(format!(r#"ca=$({reading}) && test -n "$ca" && {patch}"#));
        }
        with_gitops(finding, metadata)
    }

    fn restart(&self, mut finding: Finding, pod: Option<&Pod>, backend: &Backend) -> Finding {
        // The only finding that lets the pods be probed is a rollout.
        if backend.serving.finding.is_some() {
            return finding.fix("let the rollout finish, as the new pods load the new certificate");
        }
        finding = finding.fix("restart the pods so that they load the new certificate");
        let Some((pod, (kind, name))) = pod.and_then(|pod| Some((pod, pod.workload()?))) else {
            return finding;
        };
        let words = [
            "rollout",
            "restart",
            &format!("{}/{name}", kind.to_lowercase()),
        ];
        finding.is_mended_by_commands = true;
        finding.command(self.kubectl.in_namespace(&pod.metadata.namespace, &words))
    }

    fn stale_side(&self, backend: &Backend) -> Option<Stale> {
        let (ledger, serving) = (self.evidence.ledger(backend.id), &backend.serving);
        let (mut untrusted, mut any_verified) = (Vec::new(), false);
        for (index, replica) in serving.replicas.iter().enumerate() {
            let pod = replica
                .endpoint()
                .and_then(|endpoint| serving.pod_behind(endpoint));
            for last in ledger.of_replica(index) {
                match &last.seen {
                    Direct::Failed(Link::Untrusted(fault, chain)) => {
                        untrusted.push((pod, fault, chain))
                    }
                    Direct::Verified { .. } => any_verified = true,
                    _ => {}
                }
            }
        }
        // The pod that started last is the likeliest to have the current certificate.
        let (pod, fault, chain) = untrusted
            .into_iter()
            .max_by_key(|(pod, ..)| pod.and_then(|pod| pod.started_at()))?;
        let (started, pod) = (pod.and_then(|pod| pod.started_at()), pod.cloned());
        if any_verified {
            return Some(Stale::Certificate("other replicas verify", pod));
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
        let all = self.resolution.all_webhooks.iter();
        if let Some(other) = all.flat_map(|all| &all.in_order).find(verifies) {
            let (kind, name) = (other.kind.short_name(), &other.configuration);
            let why = format!("that of {kind}/{name} verifies the same pod");
            return Some(Stale::Bundle(why, CaSource::Webhook(other.clone())));
        }
        let issued = x509::not_before(chain.first()?)?;
        let Trust::Roots(roots) = &*backend.trust else {
            return None;
        };
        let newest_ca = roots
            .iter()
            .filter_map(|root| x509::not_before(root))
            .max()?;
        let writers = backend
            .webhooks
            .iter()
            .filter_map(|targeted| targeted.registration.metadata.ca_bundle_writer());
        let written = writers.filter_map(|writer| writer.time).min();
        let why = if newest_ca > issued {
            if written.is_none() || started <= written {
                return Some(match fault {
                    CertFault::RegeneratedCa(_) => {
                        Stale::Certificate("the CA in caBundle is newer than it", pod)
                    }
                    _ => Stale::Either(CaSource::Pod(pod)),
                });
            }
            "a pod that started after caBundle was written still serves this certificate"
        } else if started.is_some_and(|started| issued > started) {
            "the certificate is newer than its pod"
        } else if issued > newest_ca {
            "the certificate is newer than every CA in it"
        } else {
            return None;
        };
        Some(Stale::Bundle(why.into(), CaSource::Pod(pod)))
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
                let only = pod.secrets().next().filter(|_| pod.secrets().count() == 1);
                let secret = only.or(pod.certificate_secret())?;
                // A Secret may hold the CA under several keys, so only the first that it has is read.
                let keys: String = CA_KEYS
                    .iter()
                    .map(|key| format!(r#"(index .data "{key}") "#))
                    .collect();
                let object = format!("secret/{secret}");
                let template = format!(r#"go-template={{{{or {keys}""}}}}"#);
                Some(
                    self.kubectl
                        .in_namespace(&pod.metadata.namespace, &["get", &object, "-o", &template]),
                )
            }
        }
    }
}

/// Who is to write a `caBundle`, going by the annotations.
fn injector(metadata: &Meta) -> Option<String> {
    let annotations = &metadata.annotations;
    let injectors = [
        (
            &annotations.inject_from_certificate,
            "cert-manager's cainjector is to copy it from Certificate",
        ),
        (
            &annotations.inject_from_secret,
            "cert-manager's cainjector is to copy it from Secret",
        ),
        (
            &annotations.inject_api_server_ca,
            "cert-manager's cainjector is to write it, as inject-apiserver-ca is",
        ),
        (
            &annotations.inject_openshift,
            "OpenShift's service CA operator is to write it, as inject-cabundle is",
        ),
    ];
    injectors
        .iter()
        .find_map(|(value, who)| Some(format!("{who} {}", quoted(value.as_ref()?))))
}

fn with_gitops(finding: Finding, metadata: &Meta) -> Finding {
    let is_gitops = |manager: &&str| GITOPS_MANAGERS.iter().any(|known| manager.contains(known));
    let manager = metadata
        .ca_bundle_writer()
        .map(|writer| writer.manager.as_str());
    let Some(manager) = manager.filter(is_gitops) else {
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
