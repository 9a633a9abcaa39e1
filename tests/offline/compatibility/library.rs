//! A program written for the first release's library. With `names.rs` it uses every public item, so that
//! a change of a name, a type or a trait stops it from compiling.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use serde::Serialize;
use webhook_await::{
    Builder, Cause, Dial, EndpointReport, Error, Expect, Gate, Kind, Outcome, Proof, Report, Stage,
    WebhookReport,
};

use super::site::{OBJECT, Site};

const _TRAITS: fn() = || {
    fn shared<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
    fn plain<T: Copy + Debug + Eq + Send + Sync>() {}
    fn named<T: Copy + Debug + Ord + Serialize + Send + Sync>() {}
    fn data<T: Clone + Debug + PartialEq + Serialize + Send + Sync + 'static>() {}
    fn hashed<T: Hash>() {}
    fn shown<T: Display>() {}
    fn error<T: std::error::Error + Eq>() {}
    let _ = [shared::<Gate>, shared::<Builder>, shared::<Error>];
    let _ = [plain::<Dial>, plain::<Expect>, plain::<Outcome>];
    let _ = [
        named::<Cause>,
        named::<Stage>,
        named::<Proof>,
        named::<Kind>,
    ];
    let _ = [
        data::<Report>,
        data::<WebhookReport>,
        data::<EndpointReport>,
    ];
    let _ = [hashed::<Cause>, hashed::<Stage>, hashed::<Kind>];
    let _ = (shown::<Report>, shown::<Cause>, error::<Error>);
};

const _FIELDS: fn(Report, WebhookReport, EndpointReport) = |report, webhook, endpoint| {
    let _: (bool, f64) = (report.ready, report.elapsed_seconds);
    let _: Vec<WebhookReport> = report.webhooks;
    let _: (Option<Kind>, String) = (webhook.kind, webhook.target);
    let _: (bool, Proof) = (webhook.ready, webhook.proof);
    let _: (Option<Stage>, Option<Cause>) = (webhook.stage, webhook.cause);
    let _: [Option<String>; 2] = [webhook.configuration, webhook.name];
    let _: [Option<String>; 3] = [webhook.message, webhook.fix, webhook.hint];
    let _: (Vec<String>, Vec<EndpointReport>) = (webhook.warnings, webhook.endpoints);
    let _: (Option<String>, SocketAddr, bool) = (endpoint.pod, endpoint.address, endpoint.ready);
};

/// `Outcome` may be matched with no wildcard, so it can never gain a variant.
fn status(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Ready => 0,
        Outcome::NotReady => 1,
        Outcome::Unknown => 3,
    }
}

#[tokio::test]
async fn a_gate_with_every_option_waits_and_checks_on_a_task_of_its_own() {
    let (site, silent) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.kubeconfig(&format!("https://{}", silent.local_addr().unwrap()));
    let mut builder: Builder = Gate::builder()
        .target("service/ns/a")
        .target(String::from("vwc/b"))
        .selector("a=b")
        .all()
        .manifests("objects", OBJECT.as_bytes())
        .probe("probe", OBJECT.as_bytes())
        .probe_resource("deployments.apps")
        .probe_namespace("ns")
        .webhook("a.example.com")
        .namespace("ns")
        .kubeconfig(site.0.path().join("kubeconfig"))
        .context("away")
        .timeout(Duration::from_millis(100))
        .stable_for(Duration::from_millis(1))
        .min_ready(2_usize)
        .ignore_rollout(true)
        .require(Proof::Called);
    for expect in [Expect::Deny, Expect::Allow, Expect::Answer] {
        builder = builder.expect(expect);
    }
    for dial in [Dial::Auto, Dial::Direct, Dial::PortForward, Dial::None] {
        builder = builder.dial(dial);
    }
    let gate: Gate = builder.build().unwrap();
    let asking = tokio::spawn(async move { [gate.wait().await, gate.check().await] });
    for report in asking.await.unwrap() {
        assert!(!report.ready && report.elapsed_seconds > 0.0, "{report}");
        assert_eq!(status(report.outcome()), 3, "{report}");
        assert_eq!(report.webhooks[0].cause, Some(Cause::ClusterUnreachable));
        assert!(report.to_string().contains("cluster-unreachable"));
    }
}

#[test]
fn the_defaults_stay() {
    assert_eq!(Dial::default(), Dial::Auto);
    assert_eq!(Expect::default(), Expect::Answer);
}

#[test]
fn errors_keep_their_variants_and_fields() {
    let place = |builder: Builder| {
        let (place, reason): (String, String) = match builder.build().unwrap_err() {
            Error::Target { target, reason, .. } => (format!("target {target}"), reason),
            Error::Option { option, reason, .. } => {
                let option: &'static str = option;
                (format!("option {option}"), reason)
            }
            Error::File {
                name, line, reason, ..
            } => {
                let line: Option<u64> = line;
                (format!("file {name} {line:?}"), reason)
            }
            other => panic!("{other}"),
        };
        assert!(!reason.is_empty());
        place
    };
    let new = Builder::default;
    assert_eq!(place(new().target("deploy/a")), "target deploy/a");
    assert_eq!(place(new().all().min_ready(0)), "option --min-ready");
    assert_eq!(
        place(new().manifests("x", b"a: 1\nb: *c\n")),
        "file x Some(2)"
    );
}
