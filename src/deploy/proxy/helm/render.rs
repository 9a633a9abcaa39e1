//! Finds the kinds that a release uses and will itself define, by having Helm print its objects.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::process::Stdio;

use serde_json::Value;
use tokio::task::spawn_blocking;

use super::invocation::{Invocation, Verb};
use super::record::is_hook;
use crate::bundle::pods::items;
use crate::bundle::{Plan, Reason, Selection};
use crate::client::facts;
use crate::deploy::planning;
use crate::deploy::proxy::access::Access;
use crate::deploy::proxy::child;
use crate::deploy::proxy::upstream::{Failure, Upstream};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::manifest::{self, LARGEST};
use crate::k8s::request::{Manifest, Resource, api_version};

const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// Also returns standard input, if it had to be read. What keeps the chart from being rendered is
/// left for Helm itself to report.
pub async fn kinds_to_come(
    upstream: &Upstream,
    invocation: &Invocation,
    access: &Access,
) -> Result<(Vec<Resource>, Option<Vec<u8>>), Failure> {
    let renderer = Renderer {
        upstream,
        invocation,
        access,
    };
    let (copy, mut input) = (invocation.clone(), None);
    let objects = match invocation.verb {
        Verb::Rollback | Verb::Uninstall => renderer.recorded().await,
        _ if !(spawn_blocking(move || copy.may_define_a_kind()).await).unwrap_or(true) => {
            Vec::new()
        }
        _ if invocation.reads_a_pipe() => {
            renderer.skip("values come from a pipe other than `-f -`")
        }
        _ => {
            if invocation.reads_standard_input() {
                input = Some(standard_input().await?);
            }
            let objects = renderer.template(input.clone()).await;
            objects
                .unwrap_or_else(|| renderer.skip("`helm template` fails with the same arguments"))
        }
    };
    if (objects.iter()).all(|object| is_built_in_group(&object.group)) {
        return Ok((Vec::new(), input));
    }
    let reading = facts::read(&upstream.cluster.reader, &objects, &invocation.namespace);
    let Ok(facts) = reading.await else {
        renderer.skip("the cluster's kinds could not be read");
        return Ok((Vec::new(), input));
    };
    let plan = planning::plan(objects, facts, Selection::default()).await;
    Ok((plan.as_ref().map(unserved_kinds).unwrap_or_default(), input))
}

/// A hook's kind is looked up only when the hook runs.
fn unserved_kinds(plan: &Plan) -> Vec<Resource> {
    let mut kinds = Vec::new();
    for (id, object) in plan.bundle.each() {
        let mut edges = plan[plan.step_of(id)].after.iter();
        let is_defined = edges.any(|edge| edge.reason == Reason::Definition);
        if object.is_served || !is_defined || is_hook(&object.manifest) {
            continue;
        }
        let mut kind = Resource::clone(&object.resource);
        // With no CRD in the release, this is how Gatekeeper makes one from a ConstraintTemplate.
        if object.has_guessed_resource() {
            (kind.plural, kind.namespaced) = (kind.kind.to_lowercase(), false);
        }
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    kinds
}

async fn standard_input() -> Result<Vec<u8>, Failure> {
    let reading = spawn_blocking(|| {
        let mut bytes = Vec::new();
        match io::stdin()
            .take(LARGEST as u64 + 1)
            .read_to_end(&mut bytes)?
        {
            length if length > LARGEST => Err(io::Error::other(manifest::too_large("it"))),
            _ => Ok(bytes),
        }
    });
    let read = reading.await.unwrap_or_else(|error| Err(error.into()));
    read.map_err(|error| Failure::StandardInput(error.to_string()))
}

/// The user's Helm, for commands that change nothing.
struct Renderer<'a> {
    upstream: &'a Upstream,
    invocation: &'a Invocation,
    access: &'a Access,
}

impl Renderer<'_> {
    fn skip(&self, why: &str) -> Vec<Manifest> {
        let hint =
            "if Helm found no matches for a kind: it was not told of the release's own kinds";
        self.upstream.log.hint(&format!("{hint}, as {why}"));
        Vec::new()
    }

    async fn output(&self, arguments: Vec<String>, input: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let mut command = self.access.command(&self.invocation.program);
        command.args(arguments).stdin(Stdio::null());
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let process = child::spawn(command.kill_on_drop(true), input).ok()?;
        let output = process.wait_with_output().await.ok()?;
        output.status.success().then_some(output.stdout)
    }

    async fn objects(
        &self,
        arguments: Vec<String>,
        input: Option<Vec<u8>>,
    ) -> Option<Vec<Manifest>> {
        let output = self.output(arguments, input).await?;
        // Helm 4 reports the pull of a chart on the same stream.
        let lines = output.split_inclusive(|byte| *byte == b'\n');
        let preamble = lines.take_while(|line| !line.starts_with(b"---"));
        let start: usize = preamble.map(<[u8]>::len).sum();
        manifest::parse("the release", &output[start..]).ok()
    }

    /// The objects of the last revision, which may have failed before it defined a kind, and of the
    /// one to roll back to.
    async fn recorded(&self) -> Vec<Manifest> {
        let (invocation, mut objects) = (self.invocation, Vec::new());
        for revision in ["0", &invocation.source] {
            if !revision.is_empty() {
                let arguments = invocation.get(&["manifest", "--revision", revision]);
                objects.extend(self.objects(arguments, None).await.unwrap_or_default());
            }
        }
        objects
    }

    /// The chart's objects and hooks.
    async fn template(&self, mut input: Option<Vec<u8>>) -> Option<Vec<Manifest>> {
        let invocation = self.invocation;
        let last_values = async {
            (invocation.verb == Verb::Upgrade).then_some(())?;
            (self.output(invocation.get(&["values", "--output=json"]), None)).await
        };
        let (values, mut flags) = tokio::join!(last_values, self.capabilities());
        if values.is_some() {
            flags.push("--is-upgrade".into());
            if invocation.reuses_values() && input.is_none() {
                flags.push("--values=-".into());
                input = values;
            }
        }
        self.objects(invocation.template(flags), input).await
    }

    /// The flags that give `helm template` this cluster's `.Capabilities`.
    async fn capabilities(&self) -> Vec<String> {
        let read = async |path, accept| {
            let found: Result<Value, _> = self.upstream.cluster.reader.get(path, accept).await;
            found.unwrap_or_default()
        };
        let (version, core, groups) = tokio::join!(
            read("/version", "application/json"),
            read("/api", AGGREGATED_DISCOVERY),
            read("/apis", AGGREGATED_DISCOVERY),
        );
        let served = api_versions(&core).into_iter().chain(api_versions(&groups));
        let version = version["gitVersion"].as_str();
        (served.map(|name| format!("--api-versions={name}")))
            .chain(version.map(|version| format!("--kube-version={version}")))
            .collect()
    }
}

/// `apps/v1` and `apps/v1/Deployment`.
fn api_versions(discovery: &Value) -> BTreeSet<String> {
    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }
    let mut found = BTreeSet::new();
    for group in items(&discovery["items"]) {
        for version in items(&group["versions"]) {
            let name = api_version(text(&group["metadata"]["name"]), text(&version["version"]));
            for resource in items(&version["resources"]) {
                found.insert(format!(
                    "{name}/{}",
                    text(&resource["responseKind"]["kind"])
                ));
            }
            found.insert(name);
        }
    }
    found
}
