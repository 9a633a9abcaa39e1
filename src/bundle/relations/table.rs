//! All that is known of particular kinds, be they Kubernetes' own or another project's.

use serde_json::Value;

use super::kind::{Basis, Signal};
use crate::bundle::pods::text;

/// Where names are in an object: a JSON pointer, in which `*` stands for each item of a list.
pub type Path = &'static str;

/// An API group and a kind. In a row's subject, `*` at the start of either stands for anything.
pub type GroupKind = (&'static str, &'static str);

pub enum Fact {
    /// The field names an object of one of these kinds.
    RefersTo(Path, &'static [GroupKind], Basis),
    /// Its controller writes a core object of this kind, named by the first of these fields that is set.
    Produces(&'static str, &'static [Path], Basis),
    /// A controller makes a CRD from it, in this group, for the kind that the field names.
    Defines(&'static str, Path),
    /// A controller of this group fills in its `caBundle`, from the object that the field names.
    InjectedBy(&'static str, Path, GroupKind),
    /// It tells a webhook what to admit, with the signal that it has taken effect.
    IsPolicy(Option<Signal>),
}

const CERT_MANAGER: &str = "cert-manager.io";
const ANY: GroupKind = ("*", "*");
const POD: GroupKind = ("", "Pod");
const SECRET: GroupKind = ("", "Secret");
const CERTIFICATE: GroupKind = (CERT_MANAGER, "Certificate");
const ISSUERS: &[GroupKind] = &[(CERT_MANAGER, "Issuer"), (CERT_MANAGER, "ClusterIssuer")];
const STORAGE_CLASS: &[GroupKind] = &[("storage.k8s.io", "StorageClass")];
const SCALED: &[GroupKind] = &[("apps", "Deployment"), ("apps", "StatefulSet")];
const NAME: Path = "/metadata/name";

/// A row about Pods holds for each workload's pod template too. Of several rows that say what an
/// object produces, the first counts.
#[rustfmt::skip]
const ROWS: &[(GroupKind, Fact)] = {
    use Basis::{Declared, Derived, Guessed};
    use Fact::{Defines, InjectedBy, IsPolicy, Produces, RefersTo};
    &[
        (POD, RefersTo("/spec/priorityClassName", &[("scheduling.k8s.io", "PriorityClass")], Declared)),
        (POD, RefersTo("/spec/runtimeClassName", &[("node.k8s.io", "RuntimeClass")], Declared)),
        (POD, RefersTo("/spec/volumes/*/ephemeral/volumeClaimTemplate/spec/storageClassName", STORAGE_CLASS, Declared)),
        (("apps", "StatefulSet"), RefersTo("/spec/volumeClaimTemplates/*/spec/storageClassName", STORAGE_CLASS, Declared)),
        (("", "PersistentVolumeClaim"), RefersTo("/spec/storageClassName", STORAGE_CLASS, Declared)),
        (("", "PersistentVolumeClaim"), RefersTo("/spec/volumeName", &[("", "PersistentVolume")], Declared)),
        // A guess, as the Secret may be this account's own token.
        (("", "ServiceAccount"), RefersTo("/imagePullSecrets/*/name", &[SECRET], Guessed)),
        // The token controller deletes such a Secret if its account is missing.
        (SECRET, RefersTo("/metadata/annotations/kubernetes.io~1service-account.name", &[("", "ServiceAccount")], Declared)),
        (("autoscaling", "HorizontalPodAutoscaler"), RefersTo("/spec/scaleTargetRef/name", SCALED, Declared)),

        (CERTIFICATE, Produces("Secret", &["/spec/secretName"], Derived)),
        (CERTIFICATE, RefersTo("/spec/issuerRef/name", ISSUERS, Declared)),
        ((CERT_MANAGER, "*Issuer"), RefersTo("/spec/ca/secretName", &[SECRET], Declared)),
        (POD, RefersTo("/spec/volumes/*/csi/volumeAttributes/csi.cert-manager.io~1issuer-name", ISSUERS, Guessed)),
        (ANY, InjectedBy(CERT_MANAGER, "/metadata/annotations/cert-manager.io~1inject-ca-from", CERTIFICATE)),
        (ANY, InjectedBy(CERT_MANAGER, "/metadata/annotations/cert-manager.io~1inject-ca-from-secret", SECRET)),
        (ANY, InjectedBy(CERT_MANAGER, "/metadata/annotations/cert-manager.io~1inject-apiserver-ca", SECRET)),
        (ANY, InjectedBy("service.beta.openshift.io", "/metadata/annotations/service.beta.openshift.io~1inject-cabundle", SECRET)),
        (("trust.cert-manager.io", "Bundle"), Produces("ConfigMap", &[NAME], Guessed)),
        // Such as a SealedSecret or an ExternalSecret.
        (("*", "*Secret"), Produces("Secret", &["/spec/secretName", "/spec/target/name", NAME], Guessed)),
        (("*", "*Certificate"), Produces("Secret", &["/spec/secretName", NAME], Guessed)),

        (("templates.gatekeeper.sh", "ConstraintTemplate"), Defines("constraints.gatekeeper.sh", "/spec/crd/spec/names/kind")),
        (("constraints.gatekeeper.sh", "*"), IsPolicy(Some(Signal::ByPod(1)))),
        (("mutations.gatekeeper.sh", "*"), IsPolicy(Some(Signal::ByPod(1)))),
        (("*.gatekeeper.sh", "*"), IsPolicy(None)),
        (("kyverno.io", "ClusterPolicy"), IsPolicy(Some(Signal::Ready))),
        (("kyverno.io", "Policy"), IsPolicy(Some(Signal::Ready))),
        (("*kyverno.io", "*"), IsPolicy(None)),
    ]
};

pub fn facts<'a>(group: &'a str, kind: &'a str) -> impl Iterator<Item = &'static Fact> + 'a {
    let fits = |pattern: &str, word: &str| match pattern.strip_prefix('*') {
        Some(ending) => word.ends_with(ending),
        None => pattern == word,
    };
    let rows = ROWS.iter();
    rows.filter(move |(subject, _)| fits(subject.0, group) && fits(subject.1, kind))
        .map(|(_, fact)| fact)
}

/// The one kind that a reference to any of several means: that in the fields beside its name, or else the first.
pub fn stated_kind<'a>(
    object: &'a Value,
    path: &str,
    kinds: &[GroupKind],
) -> Option<(&'a str, &'a str)> {
    let (reference, (group, kind)) = (
        object.pointer(path.strip_suffix("/name")?)?,
        *kinds.first()?,
    );
    Some((
        text(&reference["group"]).unwrap_or(group),
        text(&reference["kind"]).unwrap_or(kind),
    ))
}

/// The strings that are set at a path.
pub fn names_at<'a>(object: &'a Value, path: &str) -> Vec<&'a str> {
    let Some((list, rest)) = path.split_once("/*") else {
        return Vec::from_iter(object.pointer(path).and_then(text));
    };
    let items = object.pointer(list).and_then(Value::as_array).into_iter();
    items
        .flatten()
        .flat_map(|item| names_at(item, rest))
        .collect()
}
