//! Pods, Services and Deployments. The rig plays the kubelet; the controllers are real.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};

use super::rig::Rig;
use super::server::{Serve, Server, serve};
use super::{With, eventually};

pub const POD_PORT: u16 = 8443;

pub struct Pod {
    pub name: String,
    pub address: SocketAddr,
    /// Every pod has both families. A Service uses this one if its `ipFamilies` say so.
    pub address6: SocketAddr,
    pub ready: bool,
    /// On `address` and `address6`. Clear it to make the pod refuse connections.
    pub servers: Vec<Server>,
}

/// The labels and spec of the rig's pods.
pub fn pod_template() -> Value {
    json!({"metadata": {"labels": {"app": "webhook"}}, "spec": {"nodeName": "node", "containers": [
        {"name": "webhook", "image": "webhook", "ports": [{"name": "https", "containerPort": POD_PORT}]}]}})
}

impl Rig {
    /// The address of the pod with this index, whether or not it exists yet.
    pub fn ipv4(&self, pod: usize) -> IpAddr {
        assert!(self.number < 8192 && pod < 254, "out of pod addresses");
        let [high, low] = self.number.to_be_bytes();
        Ipv4Addr::new(
            if self.proxied_pods { 100 } else { 10 },
            64 + high,
            low,
            pod as u8 + 1,
        )
        .into()
    }

    pub fn ipv6(&self, pod: usize) -> IpAddr {
        Ipv6Addr::new(0xfd00, 0x64, 0, 0, 0, 0, self.number, pod as u16 + 1).into()
    }

    /// Adds a ready pod, `webhook-INDEX`, that works.
    pub fn pod(&mut self) -> &mut Self {
        self.pod_with(serve())
    }

    pub fn pod_with(&mut self, serve: Serve) -> &mut Self {
        let index = self.new_pod(json!({}));
        self.listen(index, serve).set_ready(index, true)
    }

    /// Adds a pod that refuses connections.
    pub fn silent_pod(&mut self, ready: bool) -> &mut Self {
        let index = self.new_pod(json!({}));
        self.set_ready(index, ready)
    }

    /// Creates a Pod object with no status and no server, and returns its index.
    pub fn new_pod(&mut self, changes: Value) -> usize {
        let name = format!("webhook-{}", self.pods.len());
        let pod = self.api.create(
            &self.core("pods"),
            &pod_template()
                .with(json!({"metadata": {"name": name}}))
                .with(changes),
        );
        self.track(pod["metadata"]["name"].as_str().unwrap())
    }

    fn track(&mut self, name: &str) -> usize {
        let index = self.pods.len();
        let (address, address6) = (
            (self.ipv4(index), POD_PORT).into(),
            (self.ipv6(index), POD_PORT).into(),
        );
        self.pods.push(Pod {
            name: name.to_owned(),
            address,
            address6,
            ready: false,
            servers: Vec::new(),
        });
        index
    }

    /// Starts the pod's server, or changes how it treats new connections.
    pub fn listen(&mut self, pod: usize, mut serve: Serve) -> &mut Self {
        serve.cert.get_or_insert_with(|| self.leaf());
        let Pod {
            address, address6, ..
        } = self.pods[pod];
        if self.pods[pod].servers.is_empty() {
            self.pods[pod].servers = vec![
                self.server(address, serve.clone()),
                self.server(address6, serve),
            ];
        } else {
            self.pods[pod]
                .servers
                .iter()
                .for_each(|server| server.set(serve.clone()));
        }
        self
    }

    /// Starts a server on any pod, Service or loopback address. With no kube-proxy, a ClusterIP needs one of its own.
    pub fn server(&self, address: SocketAddr, mut serve: Serve) -> Server {
        serve.cert.get_or_insert_with(|| self.leaf());
        Server::start(address, serve, self.traffic.clone())
    }

    pub fn set_ready(&mut self, pod: usize, ready: bool) -> &mut Self {
        self.set_status(pod, ready, json!({}), json!({}))
    }

    /// Makes its container wait for a reason such as `ImagePullBackOff`.
    pub fn set_waiting(&mut self, pod: usize, reason: &str) -> &mut Self {
        let container = json!({"state": {"running": null, "waiting": {"reason": reason}}});
        self.set_status(pod, false, json!({"phase": "Pending"}), container)
    }

    /// Writes a running pod's status, with changes to it and to its container's.
    pub fn set_status(
        &mut self,
        pod: usize,
        ready: bool,
        status: Value,
        container: Value,
    ) -> &mut Self {
        self.pods[pod].ready = ready;
        let Pod {
            name,
            address,
            address6,
            ..
        } = &self.pods[pod];
        let container =
            json!({"name": "webhook", "image": "webhook", "imageID": "", "ready": ready,
            "restartCount": 0, "state": {"running": {}}})
            .with(container);
        let status =
            json!({"phase": "Running", "podIP": address.ip(), "containerStatuses": [container],
            "podIPs": [{"ip": address.ip()}, {"ip": address6.ip()}],
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]})
            .with(status);
        self.api.patch(
            &self.core(&format!("pods/{name}/status")),
            &json!({"status": status}),
        );
        self
    }

    /// Removes the pod at once, as a kubelet does when its containers have ended, and then its server.
    pub fn remove_pod(&mut self, pod: usize) -> &mut Self {
        self.api.send(
            "DELETE",
            &self.core(&format!(
                "pods/{}?gracePeriodSeconds=0",
                self.pods[pod].name
            )),
            None,
        );
        self.pods[pod].ready = false;
        self.pods[pod].servers.clear();
        self
    }

    /// Creates the Service `webhook`, and waits until its endpoints are the ready pods.
    pub fn service(&mut self) -> &mut Self {
        self.service_with(json!({})).settle()
    }

    /// Creates the Service with changes to its spec, and does not wait.
    pub fn service_with(&mut self, changes: Value) -> &mut Self {
        let ports = json!([{"name": "https", "port": self.service_port, "targetPort": "https"}]);
        let spec = json!({"selector": {"app": "webhook"}, "ports": ports}).with(changes);
        self.api.create(
            &self.core("services"),
            &json!({"metadata": {"name": "webhook"}, "spec": spec}),
        );
        self
    }

    /// Waits until the Service's EndpointSlices and Endpoints list the ready pods and no others.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let names = |entries: Vec<Value>| -> std::collections::BTreeSet<String> {
            entries
                .iter()
                .filter_map(|entry| Some(entry["targetRef"]["name"].as_str()?.to_owned()))
                .collect()
        };
        let wanted = self
            .pods
            .iter()
            .filter(|pod| pod.ready)
            .map(|pod| pod.name.clone())
            .collect();
        let slices = self.path(
            "discovery.k8s.io/v1",
            "endpointslices?labelSelector=kubernetes.io/service-name%3Dwebhook",
        );
        eventually("the Service's endpoints are the ready pods", || {
            let endpoints = list(&self.api.get(&slices)["items"])
                .into_iter()
                .flat_map(|slice| list(&slice["endpoints"]));
            let subsets = list(
                &self
                    .api
                    .send("GET", &self.core("endpoints/webhook"), None)
                    .json()["subsets"],
            );
            names(
                endpoints
                    .filter(|endpoint| endpoint["conditions"]["ready"] == true)
                    .collect(),
            ) == wanted
                && names(
                    subsets
                        .iter()
                        .flat_map(|subset| list(&subset["addresses"]))
                        .collect(),
                ) == wanted
        });
        self
    }

    /// Creates the Deployment `webhook` with changes to its spec. `adopt_pod` takes up each pod that it makes.
    pub fn deployment(&mut self, changes: Value) -> &mut Self {
        let spec =
            json!({"selector": {"matchLabels": {"app": "webhook"}}, "template": pod_template()})
                .with(changes);
        self.api.create(
            &self.path("apps/v1", "deployments"),
            &json!({"metadata": {"name": "webhook"}, "spec": spec}),
        );
        self
    }

    /// Starts a rollout of the Deployment.
    pub fn roll_out(&mut self, version: &str) -> &mut Self {
        let change =
            json!({"spec": {"template": {"metadata": {"annotations": {"version": version}}}}});
        self.api
            .patch(&self.path("apps/v1", "deployments/webhook"), &change);
        self
    }

    /// Waits for a pod that a controller made, and returns its index. It has no status and no server yet.
    #[track_caller]
    pub fn adopt_pod(&mut self) -> usize {
        let mut found = None;
        eventually("a controller makes a pod", || {
            let pods = self.api.get(&self.core("pods"));
            let mut names = pods["items"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|pod| pod["metadata"]["name"].as_str());
            found = names
                .find(|name| self.pods.iter().all(|pod| pod.name != *name))
                .map(str::to_owned);
            found.is_some()
        });
        self.track(&found.unwrap())
    }
}
