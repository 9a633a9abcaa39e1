//! Whether each method opens just when the API server can call the webhook, on installs that no longer change.

use std::time::Duration;

use crate::lab::*;
use crate::measure::heading;
use crate::methods::Method;

type Build = fn(&mut Rig) -> &mut Rig;

const INSTALLS: [(&str, bool, Build); 14] = [
    ("three healthy replicas", true, |r| {
        r.pod().pod().pod().service().hook(json!({}))
    }),
    ("denies everything", true, |r| {
        r.pod_with(serve().answer(|q| q.deny("no")))
            .service()
            .hook(json!({}))
    }),
    ("fails open, healthy", true, |r| {
        r.pod().service().hook(json!({"failurePolicy": "Ignore"}))
    }),
    ("admits only the API server", true, |r| {
        r.pod().service().hook(json!({}));
        r.faults.push(Fault::cut_from_node(r.pods[0].address));
        r
    }),
    ("not registered yet", false, |r| r.pod().service()),
    ("rules not filled in yet", false, |r| {
        r.pod().service().hook(json!({"rules": []}))
    }),
    ("caBundle not injected yet", false, |r| {
        r.pod().service().hook(bundle(""))
    }),
    ("no ready pod", false, |r| {
        r.silent_pod(false).service().hook(json!({}))
    }),
    ("ready before it listens", false, |r| {
        r.silent_pod(true).service().hook(json!({}))
    }),
    ("one replica of three not listening", false, |r| {
        r.pod().pod().silent_pod(true).service().hook(json!({}))
    }),
    ("CA regenerated", false, |r| {
        r.pod().service().hook(bundle(Cert::ca("webhook-ca").pem))
    }),
    ("fails open, wrong CA", false, |r| {
        r.pod()
            .service()
            .hook(bundle(Cert::ca("other").pem).with(json!({"failurePolicy": "Ignore"})))
    }),
    ("firewall", false, |r| {
        r.pod()
            .service()
            .hook(json!({"timeoutSeconds": 1}))
            .firewall()
    }),
    ("proxy in the API server's environment", false, |r| {
        r.behind_proxy("503 Service Unavailable")
            .pod()
            .service()
            .hook(json!({}))
    }),
];

pub fn run() {
    let methods = [
        Method::Gate,
        Method::DryRun(250),
        Method::Endpoints,
        Method::Curl,
    ];
    let rows = in_parallel(2, &INSTALLS, |(name, works, build)| {
        let mut rig = Rig::new("verdict");
        build(&mut rig);
        let waiters = methods.map(|method| method.prepare(&rig, Duration::from_secs(5)));
        if *works {
            rig.until_called();
        }
        // The API server has the last word, asked often enough to try every replica on a new connection.
        let truth = if *works {
            rig.works()
        } else {
            in_parallel(8, &[(); 32], |()| rig.called())
                .iter()
                .all(|called| *called)
        };
        assert_eq!(truth, *works, "the API server disagrees about {name}");
        in_parallel(methods.len(), &waiters, |waiter| {
            waiter.wait(0.0).opened.is_some() == *works
        })
    });
    heading(&format!(
        "Install | {}",
        methods.map(Method::name).join(" | ")
    ));
    for ((name, works, _), row) in INSTALLS.iter().zip(&rows) {
        let wrong = if *works { "**hangs**" } else { "**opens**" };
        println!(
            "| {name} | {} |",
            row.iter()
                .map(|right| if *right { "right" } else { wrong })
                .collect::<Vec<_>>()
                .join(" | ")
        );
    }
    let totals =
        (0..methods.len()).map(|method| rows.iter().filter(|row| row[method]).count().to_string());
    println!(
        "| Right, of {} | {} |",
        INSTALLS.len(),
        totals.collect::<Vec<_>>().join(" | ")
    );
}
