//! One cluster for each cause, and a snapshot of what the gate says of it.

use super::world::*;
use crate::readiness::cause::Cause;

fn every_replica(world: &World, link: Link) {
    world.replicas(move |_| Direct::Failed(link.clone()));
    world.calls(forbidden());
}

fn every_answer(world: &World, bad: BadAnswer) {
    world
        .replicas(move |_| answered(Err(bad.clone())))
        .calls(forbidden());
}

/// There is no wildcard, so a new cause does not compile until it has its row.
fn bring_about(cause: Cause, world: &World, options: &mut Options) {
    let certificate = |fault| every_replica(world, Link::Certificate(fault));
    match cause {
        Cause::ClusterUnreachable => {
            world.state().read_error =
                Box::new(|_| Some(ApiError::Connect("connection refused".into())))
        }
        Cause::PermissionMissing => {
            world.state().read_error = Box::new(|_| Some(ApiError::Forbidden("gate".into())))
        }
        Cause::NotRegistered => *options = targets("mwc/a"),
        Cause::NoRules => _ = world.webhook(json!({"rules": []})),
        Cause::CaBundleMissing => {
            world.webhook(json!({"clientConfig": {"caBundle": null}}));
            world.put(VWC, "a", json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "ns/serving"}}}));
            certificate(CertFault::NoBundle);
        }
        Cause::CaBundleInvalid => _ = world.webhook(json!({"clientConfig": {"caBundle": "Cg=="}})),
        Cause::CrdNotEstablished => {
            let condition = json!({"type": "NamesAccepted", "status": "False", "reason": "KindConflict", "message": "it is in use"});
            world.put(
                CRD,
                "widgets.example.com",
                json!({"status": {"conditions": [condition]}}),
            );
            *options = targets("crd/widgets.example.com");
        }
        Cause::ServiceMissing => _ = world.delete(Watched::Services, "a"),
        Cause::ServicePortMissing => {
            _ = world.webhook(json!({"clientConfig": {"service": {"port": 8443}}}))
        }
        Cause::NoPods => {
            _ = world
                .endpoints("a", 0)
                .deployment("a", json!({"spec": {"replicas": 0}}))
        }
        Cause::PodsNotReady => {
            let waiting =
                json!({"name": "server", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
            world.endpoints("a", 0).pod(
                "a-0",
                json!({"status": {"conditions": [], "containerStatuses": [waiting]}}),
            );
        }
        Cause::SelfDeadlock => {
            _ = world
                .endpoints("a", 0)
                .deployment("a", json!({}))
                .webhook(json!({"rules": [rule("", "pods")]}))
        }
        Cause::RolloutInProgress => {
            _ = world
                .pod("a-0", json!({}))
                .deployment("a", json!({"status": {"observedGeneration": 0}}))
        }
        Cause::ConnectionRefused => every_replica(world, Link::Refused),
        Cause::Unreachable => every_replica(world, Link::Unreachable("it times out".into())),
        Cause::NotTls => every_replica(world, Link::NotTls("does not speak TLS".into())),
        Cause::CaMismatch => every_replica(
            world,
            Link::Untrusted(CertFault::RegeneratedCa("CN=ca".into()), Vec::new()),
        ),
        Cause::CertExpired => certificate(CertFault::OutOfDate {
            ca: None,
            not_before: "2020-01-01T00:00:00Z".parse().unwrap(),
            not_after: "2021-01-01T00:00:00Z".parse().unwrap(),
            expired: true,
        }),
        Cause::CertName => certificate(CertFault::WrongName {
            served: vec!["a.other.svc".into()],
            common_name: String::new(),
        }),
        Cause::CertInvalid => every_replica(world, Link::Alert("InternalError".into())),
        Cause::HttpStatus => every_answer(world, BadAnswer::Status(404, "no such path".into())),
        Cause::BadResponse => every_answer(
            world,
            BadAnswer::Malformed("it has no response field".into()),
        ),
        Cause::SlowResponse => every_answer(world, BadAnswer::TimedOut),
        Cause::UnexpectedAnswer => options.expect = Expect::Deny,
        Cause::ApiServerBlocked => {
            _ = world
                .calls(call_failed("context deadline exceeded"))
                .proxy(Err(ApiError::TimedOut))
        }
        Cause::ApiServerProxy => _ = world.calls(call_failed("Service Unavailable")),
        Cause::ApiServerAddressRefused => _ = world.calls(call_failed("Address is not allowed")),
        Cause::ApiServerTunnel => _ = world.calls(call_failed("No agent available")),
        Cause::ApiServerError => {
            _ = world.calls(call_failed(
                "cannot route to service with ClusterIP \"None\"",
            ))
        }
        Cause::Unproven => {
            world.calls(forbidden());
            options.policy.require = Some(Proof::Called);
        }
    }
}

#[test]
fn each_cause_is_found_by_check_and_holds_wait() {
    let mut reports = Vec::new();
    for cause in Cause::ALL {
        let (world, mut options) = (World::new(), targets("vwc/a"));
        bring_about(*cause, &world, &mut options);
        let checked = paused(world.check(options.clone()));
        assert_eq!(
            (checked.ready, outcome(&checked)),
            (false, cause.name()),
            "{checked}"
        );
        let waited = paused(world.wait_for(options, 4));
        assert_eq!(
            (waited.ready, outcome(&waited), waited.elapsed_seconds),
            (false, cause.name(), 4.0),
            "{waited}"
        );
        reports.push(text(&checked));
    }
    insta::assert_snapshot!(reports.join("\n\n"));
}
