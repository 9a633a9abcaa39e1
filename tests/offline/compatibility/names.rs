//! The first release's causes, stages, proofs and kinds, as the library and the JSON spell them.

use serde_json::json;
use webhook_await::{Cause, Kind, Proof, Stage};

#[rustfmt::skip]
const CAUSES: [(Cause, &str); 30] = [
    (Cause::ClusterUnreachable, "cluster-unreachable"),
    (Cause::PermissionMissing, "permission-missing"),
    (Cause::NotRegistered, "not-registered"),
    (Cause::NoRules, "no-rules"),
    (Cause::CaBundleMissing, "ca-bundle-missing"),
    (Cause::CaBundleInvalid, "ca-bundle-invalid"),
    (Cause::CrdNotEstablished, "crd-not-established"),
    (Cause::ServiceMissing, "service-missing"),
    (Cause::ServicePortMissing, "service-port-missing"),
    (Cause::NoPods, "no-pods"),
    (Cause::PodsNotReady, "pods-not-ready"),
    (Cause::SelfDeadlock, "self-deadlock"),
    (Cause::RolloutInProgress, "rollout-in-progress"),
    (Cause::ConnectionRefused, "connection-refused"),
    (Cause::Unreachable, "unreachable"),
    (Cause::NotTls, "not-tls"),
    (Cause::CaMismatch, "ca-mismatch"),
    (Cause::CertExpired, "cert-expired"),
    (Cause::CertName, "cert-name"),
    (Cause::CertInvalid, "cert-invalid"),
    (Cause::HttpStatus, "http-status"),
    (Cause::BadResponse, "bad-response"),
    (Cause::SlowResponse, "slow-response"),
    (Cause::UnexpectedAnswer, "unexpected-answer"),
    (Cause::ApiServerBlocked, "api-server-blocked"),
    (Cause::ApiServerProxy, "api-server-proxy"),
    (Cause::ApiServerAddressRefused, "api-server-address-refused"),
    (Cause::ApiServerTunnel, "api-server-tunnel"),
    (Cause::ApiServerError, "api-server-error"),
    (Cause::Unproven, "unproven"),
];

/// In the order that they are checked.
const STAGES: [(Stage, &str); 5] = [
    (Stage::Config, "config"),
    (Stage::Endpoints, "endpoints"),
    (Stage::Tls, "tls"),
    (Stage::Review, "review"),
    (Stage::ApiServer, "api-server"),
];

/// Weakest first.
const PROOFS: [(Proof, &str); 4] = [
    (Proof::None, "none"),
    (Proof::Direct, "direct"),
    (Proof::Routed, "routed"),
    (Proof::Called, "called"),
];

const KINDS: [(Kind, &str); 4] = [
    (Kind::Mutating, "mutating"),
    (Kind::Validating, "validating"),
    (Kind::Conversion, "conversion"),
    (Kind::ApiService, "apiservice"),
];

#[test]
fn causes_keep_their_names() {
    for (cause, name) in CAUSES {
        assert_eq!(cause.name(), name);
        assert_eq!(cause.to_string(), name);
        assert_eq!(json!(cause), name);
    }
}

#[test]
fn stages_and_proofs_keep_their_names_and_order() {
    for (stage, name) in STAGES {
        assert_eq!((stage.name(), json!(stage)), (name, json!(name)));
    }
    for (proof, name) in PROOFS {
        assert_eq!((proof.name(), json!(proof)), (name, json!(name)));
    }
    assert!(STAGES.is_sorted() && PROOFS.is_sorted());
}

#[test]
fn kinds_keep_their_names() {
    for (kind, name) in KINDS {
        assert_eq!(json!(kind), name);
    }
}
