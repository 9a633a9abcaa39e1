//! The verdicts of `watch` as Prometheus metrics.

use std::collections::HashMap;

use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::watch::Tracker;
use crate::k8s::pki::bundle;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

/// `is_current` says that the engine has reported lately. If not, nothing is ready and the watcher is blind.
pub fn render(tracker: &Tracker, is_current: bool, now: Timestamp) -> String {
    let mut registry = Registry::with_prefix("webhook_await");
    let [ready, failing, expiry, overdue] = [
        ("ready", "Whether the webhook works for the API server"),
        ("failing", "The cause for which the webhook does not work"),
        (
            "certificate_expiry_timestamp_seconds",
            "When the first certificate in the webhook's chain ends",
        ),
        (
            "certificate_overdue",
            "Whether a certificate in the webhook's chain should have been renewed by now",
        ),
    ]
    .map(|(name, help)| {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.clone());
        gauges
    });
    let blind: Gauge = Gauge::default();
    blind.set((tracker.is_blind != Some(false) || !is_current).into());
    registry.register(
        "blind",
        "Whether the watcher cannot read the cluster",
        blind,
    );

    let mut ca_expiries = HashMap::new();
    for (name, tracked) in &tracker.webhooks {
        let mut labels = vec![
            ("target", name.target.clone()),
            ("webhook", name.webhook.clone()),
        ];
        ready
            .get_or_create(&labels)
            .set((tracked.is_ready && is_current).into());
        // Where no replica has shown its certificate, the CA's end is still known.
        let of_the_ca = || {
            let ca_bundle = tracked.webhook.as_ref()?.ca_bundle.as_deref();
            let expiry = || bundle::read(ca_bundle).ok()?.expiry(now);
            *ca_expiries.entry(ca_bundle).or_insert_with(expiry)
        };
        if let Some(ends) = tracked.expiry.or_else(of_the_ca) {
            expiry.get_or_create(&labels).set(ends.first.as_second());
            overdue
                .get_or_create(&labels)
                .set(ends.overdue.is_some().into());
        }
        if let Some(cause) = tracked.cause.flatten() {
            labels.push(("cause", cause.name().into()));
            failing.get_or_create(&labels).set(1);
        }
    }
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = encode(&mut text, &registry);
    text
}
