//! The reads of a removal. An error that they return is one that may pass; any other is part of the result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::inventory::{Inventory, LiveObject};
use super::registrations::{self, Registration};
use crate::bundle::Object;
use crate::bundle::pods::{items, text};
use crate::bundle::webhooks::service_of;
use crate::client::get::{JSON, List, METADATA_ONLY};
use crate::client::reader::{METADATA, Reader};
use crate::k8s::objects::{Crd, GroupList, ResourceList};
use crate::k8s::request::{Resource, api_path, api_version};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{printable, url_encoded};
use crate::k8s::webhook::{Kind, Webhook};

pub const AT_ONCE: usize = 16;
/// With a limit, a list is answered from etcd where a dead conversion webhook has broken the cache.
const PAGE: usize = 500;
/// A page that takes longer is waiting for a conversion webhook or an aggregated API that is down.
const PATIENCE: Duration = Duration::from_secs(15);

/// One resource in each of its versions, the preferred first. Some may need no conversion.
type Versions = Vec<Arc<Resource>>;

/// Every resource whose objects can be listed and deleted.
#[derive(Default)]
struct Catalog {
    /// By group and kind.
    resources: BTreeMap<(String, String), Versions>,
    gaps: Vec<(String, String)>,
}

pub struct Reads<'a> {
    pub reader: &'a Reader,
    catalog: OnceCell<Catalog>,
}

/// Parts an error that a second try would only repeat from one that may pass.
fn lasting<T>(result: Result<T, ApiError>) -> Result<Result<T, ApiError>, ApiError> {
    use ApiError::{Decode, Forbidden, NotFound, Status, TimedOut};
    match result {
        Err(error @ Status(401 | 410, _)) => Err(error),
        Ok(_) | Err(Decode(_) | Forbidden(_) | NotFound | Status(..) | TimedOut) => Ok(result),
        Err(error) => Err(error),
    }
}

impl<'a> Reads<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        let catalog = OnceCell::new();
        Self { reader, catalog }
    }

    async fn catalog(&self) -> Result<&Catalog, ApiError> {
        self.catalog.get_or_try_init(|| self.discover()).await
    }

    async fn discover(&self) -> Result<Catalog, ApiError> {
        let GroupList { groups } = self.reader.get("/apis", JSON).await?;
        let mut versions = vec![("", "v1")];
        for group in &groups {
            versions.extend(
                group
                    .versions
                    .iter()
                    .map(|served| (&*group.name, &*served.version)),
            );
        }
        let read = async |(group, version): &(&str, &str)| {
            lasting(
                self.reader
                    .get::<ResourceList>(&api_path(group, version), JSON)
                    .await,
            )
        };
        let lists: Vec<_> = stream::iter(&versions)
            .map(read)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        let mut catalog = Catalog::default();
        for ((group, version), list) in versions.into_iter().zip(lists) {
            let list = list.unwrap_or_else(|error| {
                let why = format!(
                    "cannot discover {}: {error}",
                    printable(&api_version(group, version))
                );
                catalog
                    .gaps
                    .extend((error != ApiError::NotFound).then(|| (group.into(), why)));
                ResourceList::default()
            });
            for served in list.resources {
                let can = |verb: &str| served.verbs.iter().any(|known| known == verb);
                if can("list") && can("delete") && !served.name.contains('/') {
                    let resource = Resource::new(
                        group,
                        version,
                        &served.name,
                        &served.kind,
                        served.namespaced,
                    );
                    let key = (group.into(), served.kind);
                    catalog
                        .resources
                        .entry(key)
                        .or_default()
                        .push(resource.into());
                }
            }
        }
        Ok(catalog)
    }

    /// What the cluster has under an object's name, in whichever version can be read.
    pub async fn locate(
        &self,
        object: &Object,
        namespace: &str,
    ) -> Result<Result<Option<LiveObject>, String>, ApiError> {
        let namespace = object.manifest.namespace.as_deref().unwrap_or(namespace);
        let read = async |resource: &Arc<Resource>| {
            let path =
                resource.object_path(resource.namespaced.then_some(namespace), object.name());
            Ok(
                match lasting(self.reader.get::<Value>(&path, METADATA_ONLY).await)? {
                    Ok(found) => Ok(Some(LiveObject::new(resource, &found["metadata"]))),
                    Err(ApiError::NotFound) => Ok(None),
                    Err(error) => Err(error.to_string()),
                },
            )
        };
        let mut failure = None;
        if object.is_served {
            match read(&object.resource).await? {
                Err(why) if object.is_custom() => failure = Some(why),
                answer => return Ok(answer),
            }
        }
        let (catalog, group) = (self.catalog().await?, &object.manifest.group);
        let versions = catalog
            .resources
            .get(&(group.clone(), object.manifest.kind.clone()));
        for resource in versions.into_iter().flatten() {
            match read(resource).await? {
                Err(why) => failure = failure.or(Some(why)),
                answer => return Ok(answer),
            }
        }
        let gap = catalog.gaps.iter().find(|(lacking, _)| lacking == group);
        Ok(failure
            .or(gap.map(|(_, why)| why.clone()))
            .map_or(Ok(None), Err))
    }

    /// All but the events in a namespace, or with `None` in the whole cluster.
    pub async fn everything(&self, namespace: Option<&str>) -> Result<Inventory, ApiError> {
        let catalog = self.catalog().await?;
        let resources = catalog.resources.values().filter(|versions| {
            let Resource {
                group,
                plural,
                namespaced,
                ..
            } = &*versions[0];
            let is_event = plural == "events" && matches!(&**group, "" | "events.k8s.io");
            !is_event && (*namespaced || namespace.is_none())
        });
        let mut lists = stream::iter(resources)
            .map(|versions| self.list(versions, namespace))
            .buffered(AT_ONCE);
        let mut all = Inventory {
            gaps: catalog.gaps.clone(),
            ..Inventory::default()
        };
        while let Some(list) = lists.try_next().await? {
            all.objects.extend(list.objects);
            all.gaps.extend(list.gaps);
            all.listed.extend(list.listed);
        }
        Ok(all)
    }

    /// What would go with a namespace or a CRD.
    pub async fn contents(&self, container: &LiveObject) -> Result<Inventory, ApiError> {
        match container.resource.is_namespace() {
            true => self.everything(Some(&container.name)).await,
            false => self.instances(&container.name).await,
        }
    }

    pub async fn instances(&self, crd: &str) -> Result<Inventory, ApiError> {
        let gap = |why| Inventory {
            gaps: vec![(String::new(), why)],
            ..Inventory::default()
        };
        let path = registrations::resource(Kind::Conversion).object_path(None, crd);
        let Crd { mut spec, .. } = match lasting(self.reader.get(&path, JSON).await)? {
            Ok(crd) => crd,
            Err(ApiError::NotFound) => return Ok(Inventory::default()),
            Err(error) => return Ok(gap(format!("cannot read it: {error}"))),
        };
        spec.versions.sort_by_key(|version| !version.storage);
        let served = spec.versions.iter().filter(|version| version.served);
        let (names, namespaced) = (&spec.names, spec.scope == "Namespaced");
        let versions: Versions = served
            .map(|version| {
                Resource::new(
                    &spec.group,
                    &version.name,
                    &names.plural,
                    &names.kind,
                    namespaced,
                )
                .into()
            })
            .collect();
        match versions.is_empty() {
            true => Ok(gap("it serves no version".into())),
            false => self.list(&versions, None).await,
        }
    }

    async fn list(
        &self,
        versions: &Versions,
        namespace: Option<&str>,
    ) -> Result<Inventory, ApiError> {
        let mut list = Inventory::default();
        for resource in versions {
            let Resource {
                group,
                plural,
                kind,
                ..
            } = &**resource;
            match lasting(self.pages(resource, namespace).await)? {
                Ok(objects) => {
                    let listed =
                        [(group.clone(), kind.clone(), namespace.map(String::from))].into();
                    return Ok(Inventory {
                        objects,
                        listed,
                        gaps: Vec::new(),
                    });
                }
                Err(ApiError::NotFound) => {}
                Err(error) => {
                    let name = printable(format!("{plural}.{group}").trim_end_matches('.'));
                    list.gaps
                        .push((group.clone(), format!("cannot list {name}: {error}")));
                }
            }
        }
        Ok(list)
    }

    async fn pages(
        &self,
        resource: &Arc<Resource>,
        namespace: Option<&str>,
    ) -> Result<Vec<LiveObject>, ApiError> {
        let (mut objects, mut next, accept) =
            (Vec::new(), String::new(), format!("{METADATA}, {JSON}"));
        loop {
            let path = format!("{}?limit={PAGE}{next}", resource.path(namespace));
            let page = timeout(PATIENCE, self.reader.get::<Value>(&path, &accept)).await;
            let page = page.map_err(|_| ApiError::TimedOut)??;
            objects.extend(
                items(&page["items"])
                    .iter()
                    .map(|item| LiveObject::new(resource, &item["metadata"])),
            );
            match text(&page["metadata"]["continue"]) {
                Some(token) => next = format!("&continue={}", url_encoded(token)),
                None => return Ok(objects),
            }
        }
    }

    /// The configurations or APIServices, and the list's resourceVersion. `None` if they may not be listed.
    pub async fn registrations(
        &self,
        kind: Kind,
    ) -> Result<Option<(Vec<Registration>, String)>, ApiError> {
        let path = registrations::resource(kind).path(None);
        let list: Option<List<Value>> = self.reader.get_if_allowed(&path).await?;
        Ok(list.map(|List { items, metadata }| {
            let registrations = items
                .into_iter()
                .filter_map(|item| Registration::new(kind, item));
            (registrations.collect(), metadata.resource_version)
        }))
    }

    /// The conversion webhooks that call a Service. The API server's cache spares it decoding every schema.
    pub async fn conversions(&self) -> Result<Vec<Webhook>, ApiError> {
        let path = registrations::resource(Kind::Conversion).path(None) + "?resourceVersion=0";
        let list: Option<List<Crd>> = self.reader.get_if_allowed(&path).await?;
        let webhooks = list
            .iter()
            .flat_map(|list| &list.items)
            .filter_map(Webhook::conversion);
        Ok(webhooks
            .filter(|webhook| service_of(webhook).is_some())
            .collect())
    }
}
