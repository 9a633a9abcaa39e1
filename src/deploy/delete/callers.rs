//! What calls the Services that a removal takes away, and which of those are dead already.

use std::collections::HashMap;

use serde_json::Value;

use super::reads::Reads;
use super::registrations::Registration;
use super::survey::Survey;
use crate::bundle::ObjectId;
use crate::bundle::objects::Bundle;
use crate::bundle::webhooks::service_of;
use crate::client::get::{JSON, List};
use crate::k8s::objects::{Pod, Service};
use crate::k8s::request::Resource;
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{counted, printable, url_encoded};
use crate::k8s::webhook::{Kind, Webhook};

/// The registrations that are deleted by themselves. A conversion goes only with its CRD.
pub const KINDS: [Kind; 3] = [Kind::Mutating, Kind::Validating, Kind::ApiService];

#[derive(Default)]
pub struct Callers {
    /// The content of each registration that has a turn, as the cluster has it.
    pub contents: HashMap<ObjectId, Value>,
    /// The conversion webhooks and aggregated APIs, which a plan's facts lack.
    pub webhooks: Vec<Webhook>,
    /// The CRDs that stay, with objects that will need a conversion webhook which goes.
    pub stranded: Vec<String>,
}

impl Callers {
    /// `may_strand`: whether to go on although a registration that stays would then block requests.
    pub async fn find(
        reads: &Reads<'_>,
        bundle: &Bundle,
        survey: &mut Survey,
        may_strand: bool,
    ) -> Result<Self, ApiError> {
        let mut callers = Self::default();
        let removes_services = !survey.services.is_empty() || !survey.namespaces.is_empty();
        if !removes_services
            && bundle
                .objects
                .iter()
                .all(|object| object.registers().is_none())
        {
            return Ok(callers);
        }
        let (mutating, validating, aggregated, conversions) = tokio::try_join!(
            reads.registrations(Kind::Mutating),
            reads.registrations(Kind::Validating),
            reads.registrations(Kind::ApiService),
            reads.conversions(),
        )?;
        let lists = [mutating, validating, aggregated].into_iter().flatten();
        for registration in lists.flat_map(|(list, _)| list) {
            let Some(id) = turn(reads, bundle, survey, &registration, may_strand).await? else {
                let is_aggregated = |webhook: &Webhook| webhook.kind == Kind::ApiService;
                callers
                    .webhooks
                    .extend(registration.webhooks.into_iter().filter(is_aggregated));
                continue;
            };
            let mut is_dead = true;
            for webhook in &registration.webhooks {
                is_dead = is_dead && is_gone(reads, bundle, webhook).await?;
            }
            survey.marks.dead.extend(is_dead.then_some(id));
            callers.contents.insert(id, registration.content);
        }
        for webhook in conversions {
            let crd = bundle.registration(Kind::Conversion, &webhook.configuration);
            let loses_its_server =
                service_of(&webhook).and_then(|service| survey.remover_of(service));
            if loses_its_server.is_some() && !crd.is_some_and(|crd| survey.is_removed(crd)) {
                callers.note_stranded(reads, survey, &webhook).await?;
            }
            callers.webhooks.push(webhook);
        }
        Ok(callers)
    }

    async fn note_stranded(
        &mut self,
        reads: &Reads<'_>,
        survey: &mut Survey,
        webhook: &Webhook,
    ) -> Result<(), ApiError> {
        let instances = reads.instances(&webhook.configuration).await?;
        let staying = instances
            .objects
            .iter()
            .filter(|live| !survey.going.contains(&live.uid));
        let (crd, service) = (&webhook.configuration, &webhook.destination);
        let words = printable(&format!(
            "CustomResourceDefinition {crd} stays, and converts through {service}, which goes"
        ));
        match staying.count() {
            0 => survey.warnings.push(words),
            count => self.stranded.push(format!(
                "{words}; its {} may not be readable until that is back",
                counted(count, "object")
            )),
        }
        Ok(())
    }
}

/// The step that deletes a registration, if it gets one. One that must stay may stop the removal.
async fn turn(
    reads: &Reads<'_>,
    bundle: &Bundle,
    survey: &mut Survey,
    registration: &Registration,
    may_strand: bool,
) -> Result<Option<ObjectId>, ApiError> {
    let live = &registration.live;
    let in_files = bundle.find(&live.resource.group, &live.resource.kind, "", &live.name);
    if let Some(id) = in_files.filter(|id| survey.is_removed(*id)) {
        return Ok(Some(id));
    }
    let is_removed = |service: (&str, &str)| survey.remover_of(service).is_some();
    let why = in_files
        .map(|_| "is kept".into())
        .or_else(|| registration.why_it_stays(is_removed, &survey.going));
    let Some(why) = why else {
        // An operator may need the webhook of a Service that it has made until it takes that away.
        let is_in_files = |(namespace, name): (&str, &str)| {
            bundle.find("", "Service", namespace, name).is_some()
                || survey.namespaces.contains_key(namespace)
        };
        let has_a_turn = registration.services().all(is_in_files);
        return Ok(has_a_turn.then(|| survey.adopt(live)));
    };
    let remedy = registration.remedy(is_removed);
    for webhook in registration
        .webhooks
        .iter()
        .filter(|webhook| !may_strand && !webhook.fails_open())
    {
        if let Some(id) = service_of(webhook).and_then(|service| survey.remover_of(service))
            && !is_gone(reads, bundle, webhook).await?
        {
            let service = printable(&webhook.destination.to_string());
            let why = format!(
                "{live} {why}, and would be left calling {service}; if it is no longer wanted: {remedy}"
            );
            survey.refusals.entry(id).or_insert(why);
        }
    }
    Ok(None)
}

/// Whether a webhook's Service is gone, or has no pod and no workload of the bundle that would make one.
/// A server that is only down may come back, and have a deletion to deny.
async fn is_gone(reads: &Reads<'_>, bundle: &Bundle, webhook: &Webhook) -> Result<bool, ApiError> {
    let Some((namespace, name)) = service_of(webhook) else {
        return Ok(false);
    };
    let core = |plural| Resource::new("", "v1", plural, "", true);
    let selector = match reads
        .reader
        .get(&core("services").object_path(Some(namespace), name), JSON)
        .await
    {
        Ok(Service { spec, .. }) => spec.selector,
        Err(ApiError::NotFound) => return Ok(true),
        Err(ApiError::Forbidden(_)) => return Ok(false),
        Err(error) => return Err(error),
    };
    let workloads = bundle.selected_by(namespace, &selector);
    for id in &workloads {
        match reads.reader.get::<Value>(&bundle[*id].path(), JSON).await {
            Ok(live)
                if live["spec"]["replicas"] == 0
                    || !live["metadata"]["deletionTimestamp"].is_null() => {}
            Err(ApiError::NotFound) => {}
            Ok(_) | Err(ApiError::Forbidden(_)) => return Ok(false),
            Err(error) => return Err(error),
        }
    }
    let labels = url_encoded(&Selector::exactly(&selector).to_string());
    let path = format!(
        "{}?labelSelector={labels}",
        core("pods").path(Some(namespace))
    );
    let pods: Option<List<Pod>> = reads.reader.get_if_allowed(&path).await?;
    Ok(!workloads.is_empty() && pods.is_some_and(|pods| !pods.items.iter().any(Pod::is_active)))
}
