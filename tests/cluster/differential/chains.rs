//! Certificate chains, where Go's verifier and the usual Rust one differ and where they agree.

use rcgen::ExtendedKeyUsagePurpose::{self, Any, ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CustomExtension, GeneralSubtree, IsCa, KeyPair, NameConstraints};

use super::Expected::{self, Fails, FailsFrom, Works, WorksUnseen};
use super::{Row, assert_agreement, row, served};
use crate::lab::*;

const NAME: Expected = Fails("cert-name");
const EXPIRED: Expected = Fails("cert-expired");
const INVALID: Expected = Fails("cert-invalid");
const MISMATCH: Expected = Fails("ca-mismatch");
/// Go itself says "unknown authority" for these, with the real reason as a hint.
const UNFIT_ISSUER: Expected = Fails("cert-invalid|ca-mismatch");
const CA: &str = "basicConstraints=critical,CA:TRUE";

fn chain(
    name: &'static str,
    expected: Expected,
    build: impl Fn(&mut Rig) -> Cert + Sync + 'static,
) -> Row {
    served(name, expected, move |rig| serve().cert(build(rig)))
}

fn leaf(name: &'static str, expected: Expected, change: fn(Draft) -> Draft) -> Row {
    chain(name, expected, move |rig| {
        change(Draft::leaf(&[&rig.host])).signed_by(&rig.ca)
    })
}

/// In `names`, NS stands for the namespace.
fn named(name: &'static str, expected: Expected, names: &'static [&str]) -> Row {
    chain(name, expected, move |rig| {
        let names: Vec<_> = names
            .iter()
            .map(|name| name.replace("NS", &rig.name))
            .collect();
        Draft::leaf(&names.iter().map(String::as_str).collect::<Vec<_>>()).signed_by(&rig.ca)
    })
}

fn root(name: &'static str, expected: Expected, change: fn(Draft) -> Draft) -> Row {
    chain(name, expected, move |rig| {
        rig.ca = change(Draft::ca("root")).self_signed();
        rig.leaf()
    })
}

fn intermediate(name: &'static str, expected: Expected, change: fn(Draft) -> Draft) -> Row {
    chain(name, expected, move |rig| {
        below(rig, &change(Draft::ca("intermediate")).signed_by(&rig.ca))
    })
}

/// The leaf is the whole bundle.
fn pinned(name: &'static str, expected: Expected, build: fn(&Rig) -> Cert) -> Row {
    chain(name, expected, move |rig| {
        rig.ca = build(rig);
        rig.ca.clone()
    })
}

fn openssl_leaf(
    name: &'static str,
    expected: Expected,
    more: &'static [&str],
    flags: &'static [&str],
) -> Row {
    chain(name, expected, move |rig| {
        Cert::openssl(
            "leaf",
            Some(&rig.ca),
            "P-256",
            &[&[&*san(rig)], more].concat(),
            flags,
        )
    })
}

/// A root with this key and these extensions, which signs the leaf with `flags`.
fn openssl_root(
    name: &'static str,
    expected: Expected,
    key: &'static str,
    extensions: &'static [&str],
    flags: &'static [&str],
) -> Row {
    chain(name, expected, move |rig| {
        rig.ca = Cert::openssl("root", None, key, extensions, &[]);
        Cert::openssl("leaf", Some(&rig.ca), "P-256", &[&san(rig)], flags)
    })
}

pub fn san(rig: &Rig) -> String {
    format!("subjectAltName=DNS:{}", rig.host)
}

/// A good leaf from `issuer`, served with it and its chain.
fn below(rig: &Rig, issuer: &Cert) -> Cert {
    Draft::leaf(&[&rig.host])
        .signed_by(issuer)
        .followed_by(&issuer.pem)
        .followed_by(&issuer.chain)
}

/// Makes the bundle a self-signed serving certificate, and returns another with its subject and key, and `more` names.
fn renewed(rig: &mut Rig, more: &[&str]) -> Cert {
    let draft = |names: &[&str]| {
        is_ca(
            Draft::leaf(names),
            IsCa::Ca(BasicConstraints::Unconstrained),
        )
    };
    rig.ca = draft(&[&rig.host]).self_signed();
    let key = KeyPair::from_pem(&rig.ca.key).unwrap();
    draft(&[&[&*rig.host], more].concat())
        .key(key)
        .days(-1, 60)
        .self_signed()
}

fn intermediates(rig: &Rig, count: usize) -> Cert {
    let next = |up: Cert, n| {
        Draft::ca(&format!("level-{n}"))
            .signed_by(&up)
            .followed_by(&up.pem)
            .followed_by(&up.chain)
    };
    below(
        rig,
        &(1..count).fold(Draft::ca("level-0").signed_by(&rig.ca), next),
    )
}

fn usage(draft: Draft, purposes: &[ExtendedKeyUsagePurpose]) -> Draft {
    draft.edit(|params| params.extended_key_usages = purposes.to_vec())
}

fn is_ca(draft: Draft, is_ca: IsCa) -> Draft {
    draft.edit(|params| params.is_ca = is_ca)
}

fn unknown_extension(draft: Draft, critical: bool) -> Draft {
    let mut extension =
        CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
    extension.set_criticality(critical);
    draft.edit(|params| params.custom_extensions.push(extension))
}

fn constrained(draft: Draft, permitted: &[&str], excluded: &[&str]) -> Draft {
    let trees = |names: &[&str]| {
        names
            .iter()
            .map(|name| GeneralSubtree::DnsName(name.to_string()))
            .collect()
    };
    let constraints = NameConstraints {
        permitted_subtrees: trees(permitted),
        excluded_subtrees: trees(excluded),
    };
    draft.edit(|params| params.name_constraints = Some(constraints))
}

fn key(draft: Draft, algorithm: &'static rcgen::SignatureAlgorithm) -> Draft {
    draft.key(KeyPair::generate_for(algorithm).unwrap())
}

#[test]
fn names() {
    #[rustfmt::skip]
    let rows = [
        named("the name", Works, &["webhook.NS.svc"]),
        named("among others", Works, &["webhook", "webhook.NS", "127.0.0.1", "webhook.NS.svc"]),
        named("upper case", Works, &["WEBHOOK.NS.SVC"]),
        named("a wildcard", Works, &["*.NS.svc"]),
        named("beside a malformed name", Works, &["not a name!", "webhook.NS.svc"]),
        named("only cluster.local", NAME, &["webhook.NS.svc.cluster.local"]),
        named("only the short names", NAME, &["webhook", "webhook.NS"]),
        named("another namespace", NAME, &["webhook.default.svc"]),
        named("a wildcard over two labels", NAME, &["*.svc"]),
        named("two wildcards", NAME, &["*.*.svc"]),
        named("a partial wildcard", NAME, &["w*.NS.svc"]),
        named("a wildcard in the middle", NAME, &["webhook.*.svc"]),
        named("a trailing dot", Fails("cert-name|cert-invalid"), &["webhook.NS.svc."]),
        chain("only the common name", NAME, |rig| Draft::leaf(&[]).name(&rig.host).signed_by(&rig.ca)),
        chain("only the pod's address", NAME, |rig| Draft::leaf(&[&rig.ipv4(0).to_string()]).signed_by(&rig.ca)),
        chain("a leaf with no extensions", NAME, |rig| Cert::openssl(&rig.host, Some(&rig.ca), "P-256", &[], &[])),
        by_url("a URL with an IP name", Works, |rig| rig.ipv4(0).to_string()),
        by_url("a URL without an IP name", NAME, |rig| rig.host.clone()),
        root("inside a name constraint", Works, |ca| constrained(ca, &["svc"], &[])),
        root("inside a constraint with a leading dot", Works, |ca| constrained(ca, &[".svc"], &["example.com"])),
        root("outside a name constraint", INVALID, |ca| constrained(ca, &["example.com"], &[])),
        root("a constraint that is not a whole label", INVALID, |ca| constrained(ca, &["vc"], &[])),
        intermediate("an excluded name", INVALID, |ca| constrained(ca, &[], &["svc"])),
        chain("another name outside a constraint", INVALID, |rig| {
            rig.ca = constrained(Draft::ca("root"), &["svc"], &[]).self_signed();
            Draft::leaf(&[&rig.host, "example.com"]).signed_by(&rig.ca)
        }),
        chain("an address outside a constraint", INVALID, |rig| {
            rig.ca = Cert::openssl("root", None, "P-256", &[CA, "nameConstraints=critical,permitted;IP:10.0.0.0/255.0.0.0"], &[]);
            Draft::leaf(&[&rig.host, "127.0.0.1"]).signed_by(&rig.ca)
        }),
        openssl_root("a directory name constraint", Works, "P-256", &[CA, "nameConstraints=permitted;dirName:d", "[d]", "O=x"], &[]),
        openssl_root("a critical directory name constraint", UNFIT_ISSUER, "P-256", &[CA, "nameConstraints=critical,permitted;dirName:d", "[d]", "O=x"], &[]),
    ];
    assert_agreement("names", &rows);
}

fn by_url(name: &'static str, expected: Expected, certified: fn(&Rig) -> String) -> Row {
    row(name, expected, move |rig| {
        rig.targets = vec![format!("vwc/{}", rig.name)];
        let cert = Draft::leaf(&[&certified(rig)]).signed_by(&rig.ca);
        at_url(&format!(
            "https://{}/admit",
            rig.pod_with(serve().cert(cert)).pods[0].address
        ))
    })
}

#[test]
fn leaves() {
    const UNCONSTRAINED: IsCa = IsCa::Ca(BasicConstraints::Unconstrained);
    #[rustfmt::skip]
    let rows = [
        leaf("expired", EXPIRED, |leaf| leaf.days(-9, -2)),
        leaf("not yet valid", EXPIRED, |leaf| leaf.days(2, 9)),
        leaf("valid for a century", Works, |leaf| leaf.days(-1, 36_500)),
        leaf("CA:TRUE", Works, |leaf| is_ca(leaf, UNCONSTRAINED)),
        leaf("no basic constraints", Works, |leaf| is_ca(leaf, IsCa::NoCa)),
        leaf("for servers and clients", Works, |leaf| usage(leaf, &[ClientAuth, ServerAuth])),
        leaf("for any purpose", Works, |leaf| usage(leaf, &[Any])),
        leaf("for clients only", INVALID, |leaf| usage(leaf, &[ClientAuth])),
        leaf("an unfitting key usage", Works, |leaf| leaf.edit(|params| params.key_usages = vec![CrlSign])),
        leaf("an unknown extension", Works, |leaf| unknown_extension(leaf, false)),
        leaf("an unknown critical extension", INVALID, |leaf| unknown_extension(leaf, true)),
        leaf("named like its issuer", Works, |leaf| leaf.name("webhook-ca")),
        leaf("a repeated extension", INVALID, |leaf| unknown_extension(unknown_extension(leaf, false), false)),
        openssl_leaf("critical policies", Works, &["certificatePolicies=critical,1.3.6.1.4.1.32473.2"], &[]),
        openssl_leaf("a critical extended key usage", Works, &["extendedKeyUsage=critical,serverAuth"], &[]),
        openssl_leaf("an authority key identifier", Works, &["authorityKeyIdentifier=issuer:always"], &[]),
        openssl_leaf("a critical authority key identifier", FailsFrom(32, "cert-invalid"), &["authorityKeyIdentifier=critical,issuer:always"], &[]),
        openssl_leaf("only an unknown purpose", INVALID, &["extendedKeyUsage=1.3.6.1.4.1.32473.3"], &[]),
        openssl_leaf("serial number zero", Works, &[], &["-set_serial", "0"]),
        openssl_leaf("a negative serial number", FailsFrom(32, "cert-invalid"), &[], &["-set_serial", "-5"]),
        chain("self-signed and not in the bundle", MISMATCH, |rig| Draft::leaf(&[&rig.host]).self_signed()),
        pinned("pinned, self-signed", Works, |rig| Draft::leaf(&[&rig.host]).self_signed()),
        pinned("pinned, self-signed, CA:TRUE", Works, |rig| is_ca(Draft::leaf(&[&rig.host]), UNCONSTRAINED).self_signed()),
        pinned("pinned without its issuer", Works, Rig::leaf),
        pinned("pinned, SHA-1", Works, |rig| Cert::openssl("leaf", None, "P-256", &[&san(rig)], &["-sha1"])),
        chain("self-signed, renewed with the bundle's key and names", MISMATCH, |rig| renewed(rig, &[])),
        chain("self-signed, renewed with the bundle's key and another name", Works, |rig| renewed(rig, &["webhook"])),
        pinned("pinned, expired", EXPIRED, |rig| Draft::leaf(&[&rig.host]).days(-9, -2).self_signed()),
        pinned("pinned, another name", NAME, |_| Draft::leaf(&["other"]).self_signed()),
        pinned("pinned, for clients only", INVALID, |rig| usage(Draft::leaf(&[&rig.host]), &[ClientAuth]).self_signed()),
    ];
    assert_agreement("leaves", &rows);
}

#[test]
fn issuers() {
    const NO_INTERMEDIATES: IsCa = IsCa::Ca(BasicConstraints::Constrained(0));
    #[rustfmt::skip]
    let rows = [
        root("an expired root", EXPIRED, |ca| ca.days(-9, -2)),
        root("a root that is not yet valid", EXPIRED, |ca| ca.days(2, 9)),
        root("a root with CA:FALSE", UNFIT_ISSUER, |ca| is_ca(ca, IsCa::ExplicitNoCa)),
        openssl_root("a root with no basic constraints", UNFIT_ISSUER, "P-256", &["subjectKeyIdentifier=hash"], &[]),
        openssl_root("a root with no extensions", Works, "P-256", &[], &[]),
        root("a root for servers", Works, |ca| usage(ca, &[ServerAuth])),
        root("a root for clients only", INVALID, |ca| usage(ca, &[ClientAuth])),
        root("a root that may sign certificates", Works, |ca| ca.edit(|params| params.key_usages = vec![KeyCertSign])),
        root("a root that may not", UNFIT_ISSUER, |ca| ca.edit(|params| params.key_usages = vec![DigitalSignature])),
        root("a root with an unknown critical extension", INVALID, |ca| unknown_extension(ca, true)),
        root("path length 0, kept", Works, |ca| is_ca(ca, NO_INTERMEDIATES)),
        chain("path length 0, exceeded", INVALID, |rig| {
            rig.ca = is_ca(Draft::ca("root"), NO_INTERMEDIATES).self_signed();
            intermediates(rig, 1)
        }),
        chain("an expired root beside its renewal", Works, |rig| {
            let old = Draft::ca(&rig.ca.name).key(KeyPair::from_pem(&rig.ca.key).unwrap()).days(-9, -2).self_signed();
            rig.ca.pem.insert_str(0, &old.pem);
            rig.leaf()
        }),
        chain("the root's key under another name", MISMATCH, |rig| {
            Draft::leaf(&[&rig.host]).signed_by(&Cert { name: "renamed".into(), ..rig.ca.clone() })
        }),
        intermediate("an intermediate", Works, |ca| ca),
        intermediate("an expired intermediate", EXPIRED, |ca| ca.days(-9, -2)),
        intermediate("an intermediate with CA:FALSE", UNFIT_ISSUER, |ca| is_ca(ca, IsCa::ExplicitNoCa)),
        intermediate("an intermediate for clients only", INVALID, |ca| usage(ca, &[ClientAuth])),
        intermediate("an intermediate that may not sign", UNFIT_ISSUER, |ca| ca.edit(|params| params.key_usages = vec![CrlSign])),
        intermediate("an intermediate with an unknown critical extension", INVALID, |ca| unknown_extension(ca, true)),
        chain("an intermediate with no extensions", UNFIT_ISSUER, |rig| below(rig, &Cert::openssl("v1", Some(&rig.ca), "P-256", &[], &[]))),
        chain("a missing intermediate", MISMATCH, |rig| Cert { chain: String::new(), ..intermediates(rig, 1) }),
        chain("an intermediate as the bundle", Works, |rig| {
            rig.ca = Draft::ca("intermediate").signed_by(&rig.ca);
            rig.leaf()
        }),
        chain("eight intermediates", Works, |rig| intermediates(rig, 8)),
        chain("intermediates out of order", Works, |rig| {
            let upper = Draft::ca("upper").signed_by(&rig.ca);
            let lower = Draft::ca("lower").signed_by(&upper);
            Draft::leaf(&[&rig.host]).signed_by(&lower).followed_by(&upper.pem).followed_by(&lower.pem)
        }),
        chain("the root is served too", Works, |rig| below(rig, &rig.ca)),
        chain("an untrusted root is served", MISMATCH, |rig| below(rig, &Cert::ca("stranger"))),
        chain("an unrelated certificate is served", Works, |rig| rig.leaf().followed_by(&Cert::ca("other").pem)),
        chain("an unparsable certificate is served", INVALID, |rig| {
            rig.leaf().followed_by("-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n")
        }),
        chain("a new root, cross-signed by the old", Works, |rig| {
            let new = Cert::ca("new");
            let cross = Draft::ca("new").key(KeyPair::from_pem(&new.key).unwrap()).signed_by(&rig.ca);
            below(rig, &new).followed_by(&cross.pem)
        }),
        chain("an explicit policy is required and missing", FailsFrom(33, "cert-invalid"), |rig| {
            below(rig, &Cert::openssl("strict", Some(&rig.ca), "P-256", &[CA, "policyConstraints=requireExplicitPolicy:0"], &[]))
        }),
        chain("an explicit policy is required and present", WorksUnseen, |rig| {
            let policy = "certificatePolicies=1.3.6.1.4.1.32473.2";
            let strict = Cert::openssl("strict", Some(&rig.ca), "P-256", &[CA, policy, "policyConstraints=requireExplicitPolicy:0"], &[]);
            Cert::openssl("leaf", Some(&strict), "P-256", &[&san(rig), policy], &[]).followed_by(&strict.pem)
        }),
    ];
    assert_agreement("issuers", &rows);
}

#[test]
fn keys_and_signatures() {
    #[rustfmt::skip]
    let rows = [
        leaf("a P-384 leaf", Works, |leaf| key(leaf, &rcgen::PKCS_ECDSA_P384_SHA384)),
        leaf("a P-521 leaf", Works, |leaf| key(leaf, &rcgen::PKCS_ECDSA_P521_SHA512)),
        leaf("an Ed25519 leaf", Works, |leaf| key(leaf, &rcgen::PKCS_ED25519)),
        leaf("an RSA 2048 leaf", Works, |leaf| key(leaf, &rcgen::PKCS_RSA_SHA256)),
        root("a P-384 root", Works, |ca| key(ca, &rcgen::PKCS_ECDSA_P384_SHA384)),
        root("a P-521 root", Works, |ca| key(ca, &rcgen::PKCS_ECDSA_P521_SHA512)),
        root("an Ed25519 root", Works, |ca| key(ca, &rcgen::PKCS_ED25519)),
        openssl_root("an RSA 2048 root", Works, "rsa:2048", &[CA], &[]),
        openssl_root("an RSA 4096 root with SHA-512", Works, "rsa:4096", &[CA], &["-sha512"]),
        openssl_root("an RSA 1024 root", WorksUnseen, "rsa:1024", &[CA], &[]),
        openssl_root("an RSA 1024 root with SHA-384", WorksUnseen, "rsa:1024", &[CA], &["-sha384"]),
        openssl_root("a P-224 root", WorksUnseen, "P-224", &[CA], &[]),
        openssl_root("an RSA 512 root", FailsFrom(33, "cert-invalid|ca-mismatch"), "rsa:512", &[CA], &[]),
        openssl_root("an Ed448 root", UNFIT_ISSUER, "ed448", &[CA], &[]),
        openssl_root("PSS, salted as long as the hash", Works, "rsa:2048", &[CA], &["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"]),
        openssl_root("PSS with another salt", UNFIT_ISSUER, "rsa:2048", &[CA], &["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:20"]),
        openssl_root("RSA with MD5", UNFIT_ISSUER, "rsa:2048", &[CA], &["-md5"]),
        openssl_root("RSA with SHA-1", Fails("cert-invalid|ca-mismatch"), "rsa:2048", &[CA], &["-sha1"]),
        openssl_root("P-384 with SHA-256", Works, "P-384", &[CA], &["-sha256"]),
        openssl_leaf("P-256 with SHA-384", Works, &[], &["-sha384"]),
        openssl_leaf("P-256 with SHA-512", Works, &[], &["-sha512"]),
        openssl_leaf("P-256 with SHA-224", UNFIT_ISSUER, &[], &["-sha224"]),
        openssl_leaf("SHA-1 on the leaf", Fails("cert-invalid|ca-mismatch"), &[], &["-sha1"]),
        chain("SHA-1 on an intermediate", Fails("cert-invalid|ca-mismatch"), |rig| {
            below(rig, &Cert::openssl("intermediate", Some(&rig.ca), "P-256", &[CA], &["-sha1"]))
        }),
        chain("SHA-1 on the root itself", Works, |rig| {
            rig.ca = Cert::openssl("root", None, "P-256", &[CA], &["-sha1"]);
            rig.leaf()
        }),
        chain("the key is not the certificate's", INVALID, |rig| Cert { key: rig.leaf().key, ..rig.leaf() }),
    ];
    assert_agreement("keys and signatures", &rows);
}
