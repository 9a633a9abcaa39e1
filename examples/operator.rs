//! One step of an operator's reconciliation: apply a webhook, wait until it works, then apply what it must admit.
//!
//! ```text
//! cargo run --example operator -- NAMESPACE TARGET WEBHOOK.yaml OBJECTS.yaml
//! ```

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client, ResourceExt};
use webhook_await::Gate;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [namespace, target, webhook, objects] = arguments.as_slice() else {
        bail!("usage: operator NAMESPACE TARGET WEBHOOK.yaml OBJECTS.yaml");
    };
    let gate = Gate::builder()
        .target(target)
        .namespace(namespace)
        .timeout(Duration::from_secs(120))
        .build()?;
    let client = Client::try_default().await?;

    apply(&client, namespace, webhook).await?;
    let report = gate.wait().await;
    // A controller would put the report in a status condition, and requeue.
    ensure!(report.ready, "{report}");
    println!("{report}");
    apply(&client, namespace, objects).await
}

async fn apply(client: &Client, namespace: &str, path: &str) -> Result<()> {
    let text = std::fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
    for object in serde_saphyr::from_multiple::<DynamicObject>(&text)? {
        let kind =
            GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
        let (resource, capabilities) = pinned_kind(client, &kind).await?;
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => Api::all_with(client.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        let name = object.name_any();
        api.patch(
            &name,
            &PatchParams::apply("example-operator"),
            &Patch::Apply(&object),
        )
        .await?;
        println!("applied {}/{name}", kind.kind);
    }
    Ok(())
}
