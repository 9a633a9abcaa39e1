//! CRDs among a chart's templates. Helm looks up every kind before it stores anything, and stops at
//! `no matches for kind`. So the chart is rendered first, and the CRDs that its own objects lack are
//! applied with Helm's marks of ownership, for Helm to adopt.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::process::Stdio;

use http::HeaderMap;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::ahead;
use super::install::Install;
use super::record::{Method, Record, have_one_owner, is_hook};
use super::release::Release;
use crate::bundle::Object;
use crate::deploy::events::{Blocker, Event, Note};
use crate::deploy::proxy::access::Access;
use crate::deploy::proxy::{Proxy, child};
use crate::deploy::send::{Turn, WriteRequest};
use crate::k8s::manifest::{self, LARGEST};
use crate::k8s::objects::Crd;
use crate::k8s::request::{Manifest, api_version};
use crate::k8s::webhook::{Kind, Webhook};
use crate::readiness::timing::AFTER_FAILED_WRITE;

const AGGREGATED_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// Returns standard input, if it had to be read. What keeps the chart from being rendered is left
/// for Helm itself to report.
pub async fn define_kinds(
    proxy: &Proxy,
    install: &Install,
    access: &Access,
) -> Result<Option<Vec<u8>>, String> {
    let own = install.clone();
    if !spawn_blocking(move || own.may_hold_a_crd())
        .await
        .unwrap_or(true)
    {
        return Ok(None);
    }
    let skip = |why: &str| {
        let words = format!("if Helm found no matches for a kind: no CRD went ahead, as {why}");
        proxy.journal.hint(&words);
    };
    let (false, false, Some(name)) = (
        install.is_dry_run(),
        install.reads_a_pipe(),
        &install.release,
    ) else {
        skip("none does with --dry-run, a generated name, or values from a pipe other than `-f -`");
        return Ok(None);
    };
    let mut input = None;
    if install.reads_standard_input() {
        input = Some(standard_input().await?);
    }
    let helm = Helm { proxy, access };
    let namespace = install.namespace.as_ref().unwrap_or(&proxy.setup.namespace);
    let Some((objects, is_install)) = helm.render(install, name, namespace, input.clone()).await
    else {
        skip("`helm template` fails with the same arguments");
        return Ok(input);
    };
    if objects
        .iter()
        .all(|it| it.kind != Kind::Conversion.object_kind())
    {
        return Ok(input);
    }
    let version = helm.output(&["version", "--short"], None).await;
    let is_helm3 = version.is_some_and(|version| version.starts_with(b"v3."));
    let mut record = Record {
        name: name.clone(),
        namespace: namespace.clone(),
        is_install,
        method: match is_helm3 || install.refuses_server_side() {
            true => Method::ClientSide,
            false => Method::ServerSide,
        },
        objects: Vec::new(),
        hooks: Vec::new(),
        earlier_webhooks: Vec::new(),
    };
    let event = if is_install {
        "post-install"
    } else {
        "post-upgrade"
    };
    let (hooks, objects) = objects.into_iter().partition(is_hook);
    record.add_objects(objects);
    record.add_hooks(hooks, event);
    // A release that would be refused later is refused now, while nothing has been written.
    let release = Release::plan(proxy, record, &HeaderMap::new()).await?;
    define(proxy, &release).await?;
    Ok(input)
}

async fn standard_input() -> Result<Vec<u8>, String> {
    let reading = spawn_blocking(|| {
        let mut bytes = Vec::new();
        let read = io::stdin().take(LARGEST as u64 + 1).read_to_end(&mut bytes);
        read.map(|_| bytes)
    });
    match reading.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(bytes) if bytes.len() > LARGEST => {
            Err(manifest::too_large("standard input").to_string())
        }
        Ok(bytes) => Ok(bytes),
        Err(error) => Err(format!("cannot read standard input: {error}")),
    }
}

/// The user's Helm, for commands that change nothing.
struct Helm<'a> {
    proxy: &'a Proxy,
    access: &'a Access,
}

impl Helm<'_> {
    async fn output(
        &self,
        arguments: &[impl AsRef<str>],
        input: Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let mut command = self.access.command(&self.proxy.setup.command.program);
        command.args(arguments.iter().map(AsRef::as_ref));
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(Stdio::null()).kill_on_drop(true);
        let process = child::spawn(&mut command, input).ok()?;
        let output = process.wait_with_output().await.ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// The chart's objects and hooks, and whether the release is new.
    async fn render(
        &self,
        install: &Install,
        name: &str,
        namespace: &str,
        mut input: Option<Vec<u8>>,
    ) -> Option<(Vec<Manifest>, bool)> {
        let asking = [
            "get",
            "values",
            "--output=json",
            "--namespace",
            namespace,
            "--",
            name,
        ];
        let (values, mut first) = tokio::join!(self.output(&asking, None), self.capabilities());
        let is_install = values.is_none() || !install.is_upgrade();
        if is_install && !install.may_install() {
            return Some((Vec::new(), is_install));
        }
        if !is_install {
            first.push("--is-upgrade".into());
            if install.reuses_values() && input.is_none() {
                first.push("--values=-".into());
                input = values;
            }
        }
        let output = self.output(&install.template(first), input).await?;
        // Helm 4 reports the pull of a chart on the same stream.
        let lines = output.split_inclusive(|byte| *byte == b'\n');
        let preamble = lines.take_while(|line| !line.starts_with(b"---"));
        let start: usize = preamble.map(<[u8]>::len).sum();
        let objects = manifest::parse("the rendered chart", &output[start..]).ok()?;
        Some((objects, is_install))
    }

    /// The flags that give `helm template` this cluster's `.Capabilities`.
    async fn capabilities(&self) -> Vec<String> {
        let read = async |path, accept| {
            let found: Result<Value, _> = self.proxy.setup.cluster.reader.get(path, accept).await;
            found.unwrap_or_default()
        };
        let (version, core, groups) = tokio::join!(
            read("/version", "application/json"),
            read("/api", AGGREGATED_DISCOVERY),
            read("/apis", AGGREGATED_DISCOVERY),
        );
        let served = api_versions(&core).into_iter().chain(api_versions(&groups));
        let mut flags: Vec<String> = served.map(|it| format!("--api-versions={it}")).collect();
        flags.extend(
            version["gitVersion"]
                .as_str()
                .map(|it| format!("--kube-version={it}")),
        );
        flags
    }
}

/// `apps/v1` and `apps/v1/Deployment`. An API server older than 1.30 tells only the first.
fn api_versions(discovery: &Value) -> BTreeSet<String> {
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let versions = list(&discovery["groups"]).flat_map(|group| list(&group["versions"]));
    let mut found: BTreeSet<String> = versions.map(|it| text(&it["groupVersion"])).collect();
    for group in list(&discovery["items"]) {
        for version in list(&group["versions"]) {
            let name = api_version(
                &text(&group["metadata"]["name"]),
                &text(&version["version"]),
            );
            let kinds = list(&version["resources"]).map(|it| text(&it["responseKind"]["kind"]));
            found.extend(kinds.map(|kind| format!("{name}/{kind}")));
            found.insert(name);
        }
    }
    found
}

/// Applies each CRD that an object of the release lacks, and waits until Helm will find its kind.
async fn define(proxy: &Proxy, release: &Release) -> Result<(), String> {
    let (order, mut seen, mut awaited) = (&release.order, BTreeSet::new(), Vec::new());
    let steps = order.plan.bundle.each();
    let ordinary = steps.filter_map(|(id, object)| (!order.is_hook(id)).then_some(object));
    let ordinary: Vec<&Object> = ordinary.collect();
    for &object in &ordinary {
        let name = format!("{}.{}", object.resource.plural, object.resource.group);
        if object.definition.is_none() || object.is_served || !seen.insert(name.clone()) {
            continue;
        }
        let is_it = |crd: &&Object| crd.registers() == Some(Kind::Conversion) && crd.name() == name;
        let Some(crd) = ordinary.iter().copied().find(is_it) else {
            continue;
        };
        // One that exists lacks a version. If it is someone else's, Helm will say so.
        match release.sender.read(proxy, crd).await? {
            Some(live) if !have_one_owner(&live, &ahead::desired(crd)) => continue,
            live => proxy.journal.sending_ahead(crd, live.is_some()),
        }
        let (object_name, of) = (crd.to_string(), "Helm".into());
        proxy.journal.tell(Event::SendingAhead {
            object: object_name,
            of,
        });
        let applied = apply(proxy, release, crd).await;
        applied.inspect_err(|_| proxy.journal.no_longer_ahead(crd))?;
        proxy.releases.borrow_mut().defined.push(crd.clone());
        awaited.push(object);
    }
    for object in awaited {
        let what = "Helm";
        let served = proxy.clock.within(until_served(proxy, object, what)).await;
        served.ok_or_else(|| proxy.journal.give_up(what))?;
        proxy.journal.released(what);
    }
    Ok(())
}

async fn until_served(proxy: &Proxy, object: &Object, what: &str) {
    const QUIET_TRIES: u32 = 10;
    let (group, version, kind) = (
        &object.resource.group,
        &object.resource.version,
        &object.resource.kind,
    );
    for tries in 0..u32::MAX {
        sleep(AFTER_FAILED_WRITE.pause(tries)).await;
        let why = match proxy.setup.cluster.reader.discover(group, version).await {
            Ok(served) if served.iter().any(|resource| resource.kind == *kind) => return,
            Ok(_) => format!("the cluster does not serve {kind} yet; look at its CRD's conditions"),
            Err(error) => error.to_string(),
        };
        if tries > QUIET_TRIES {
            proxy.journal.note(what, Note::Held(Blocker::Other(why)));
        }
    }
}

/// Applied rather than created, even for Helm 3, so that no later write of Helm's conflicts with it.
async fn apply(proxy: &Proxy, release: &Release, crd: &Object) -> Result<(), String> {
    let (call, request) = (release.sender.forced_apply(crd)?, WriteRequest::of(crd));
    match proxy.deliver(&call, &request, Turn::AtOnce).await? {
        reply if reply.status().is_success() => Ok(()),
        reply => Err(format!(
            "{crd} was refused: {}",
            ahead::refusal(crd, &reply)
        )),
    }
}

pub fn has_conversion_webhook(object: &Manifest) -> bool {
    object.kind == Kind::Conversion.object_kind()
        && object
            .raw
            .decode()
            .is_some_and(|crd| Webhook::conversion(&crd).is_some())
}

/// Whether one of the objects cannot be stored without this CRD's conversion, and none replaces the CRD.
pub fn must_convert(crd: &Manifest, objects: &[Manifest]) -> bool {
    let Crd { spec, .. } = crd.raw.decode().unwrap_or_default();
    let is_converted = |object: &Manifest| {
        let mut versions = spec.versions.iter();
        (&object.group, &object.kind) == (&spec.group, &spec.names.kind)
            && versions.any(|version| version.name == object.version && !version.storage)
    };
    let is_itself = |object: &Manifest| object.kind == crd.kind && object.name == crd.name;
    objects.iter().any(is_converted) && !objects.iter().any(is_itself)
}

/// Notes that the CRDs which went ahead are now a stored release's. The real rendering may differ, as
/// a generated CA does, and Helm 3 adopts a CRD without comparing it.
pub async fn hand_over(proxy: &Proxy, release: &Release) {
    let defined = std::mem::take(&mut proxy.releases.borrow_mut().defined);
    for early in defined {
        let is_it = |it: &&Object| it.registers() == early.registers() && it.name() == early.name();
        let Some(crd) = release.order.plan.bundle.objects.iter().find(is_it) else {
            continue;
        };
        proxy.journal.sending_ahead(crd, true);
        if release.sender.method != Method::ServerSide
            && crd.manifest.raw != early.manifest.raw
            && let Err(why) = apply(proxy, release, crd).await
        {
            proxy.journal.warn(&why);
        }
    }
}
