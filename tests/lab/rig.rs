//! One test's namespace, and the API server's own verdict on its webhook.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::account::Account;
use super::api::{Api, Response};
use super::cluster::Cluster;
use super::http::Request;
use super::network::{Fault, PROXIED_PORT, Rejection, refuse_at_proxy};
use super::pki::{Cert, Draft};
use super::pods::Pod;
use super::registration::{CRDS, MUTATING, VALIDATING};
use super::server::Traffic;
use super::{With, eventually, lab_dir, patiently, reload, unique_number};

/// A request that should reach the webhook.
#[derive(Clone)]
pub struct Truth {
    pub method: &'static str,
    pub path: String,
    pub body: Option<Value>,
    /// For conversion and aggregated APIs, which cannot be skipped.
    pub success_is_proof: bool,
}

pub struct Rig {
    /// The namespace, and the name of its webhook configuration: the name asked for, with a number.
    pub name: String,
    /// `webhook.NAME.svc`
    pub host: String,
    /// The API group of its CRD or APIService, and the suffix of its webhooks' names.
    pub group: String,
    /// Signs the certificates of servers started from now on, and is the bundle of what is registered from now on.
    pub ca: Cert,
    /// The port of the Service, 443 unless changed before it is made. Pods listen on `POD_PORT`.
    pub service_port: u16,
    /// What `check` and `wait` look at: `service/webhook` unless changed.
    pub targets: Vec<String>,
    /// A dry-run create of a ConfigMap, unless changed.
    pub truth: Truth,
    pub api: Api,
    pub cluster: Cluster,
    pub pods: Vec<Pod>,
    pub traffic: Arc<Mutex<Traffic>>,
    /// Lasts until cleared, or until the rig ends.
    pub faults: Vec<Fault>,
    pub(super) number: u16,
    pub(super) proxied_pods: bool,
    pub(super) admin: OnceLock<Account>,
    pub(super) accounts: Mutex<Vec<Account>>,
    owned: Mutex<Vec<String>>,
    namespaces: Mutex<Vec<String>>,
}

impl Rig {
    pub fn new(name: &str) -> Self {
        Self::on(&Cluster::shared(), name)
    }

    /// A rig that may call `api_service`.
    pub fn for_api_service(name: &str) -> Self {
        Self::on(&Cluster::for_api_services(), name)
    }

    pub fn on(cluster: &Cluster, name: &str) -> Self {
        let number = unique_number("rig");
        let name = format!("{name}-{number}");
        let path = format!("/api/v1/namespaces/{name}/configmaps?dryRun=All");
        let rig = Self {
            host: format!("webhook.{name}.svc"),
            group: format!("{name}.example.com"),
            ca: Cert::ca("webhook-ca"),
            service_port: 443,
            targets: vec!["service/webhook".into()],
            truth: Truth::create(&path, json!({})),
            api: cluster.api.clone(),
            cluster: cluster.clone(),
            pods: Vec::new(),
            traffic: Arc::default(),
            faults: Vec::new(),
            proxied_pods: false,
            admin: OnceLock::new(),
            accounts: Mutex::default(),
            owned: Mutex::default(),
            namespaces: Mutex::default(),
            number,
            name,
        };
        for collection in [MUTATING, VALIDATING] {
            reload::track(&rig.api, format!("{collection}/{}", rig.name));
        }
        rig.namespace(&rig.name, json!({}));
        rig
    }

    /// Makes a namespace that pods can be created in. It also gets the label `rig: NAME`, and goes with the rig.
    pub fn namespace(&self, name: &str, labels: Value) {
        let labels = labels.with(json!({"rig": self.name}));
        self.api.create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": name, "labels": labels}}),
        );
        self.namespaces.lock().unwrap().push(name.to_owned());
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually("the default service account exists", || {
            self.api.send("GET", &account, None).ok()
        });
    }

    /// The path of something in the core group and this namespace: `pods`, `services/webhook`.
    pub fn core(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }

    /// The path of something else in this namespace: `("apps/v1", "deployments")`.
    pub fn path(&self, group_version: &str, rest: &str) -> String {
        format!("/apis/{group_version}/namespaces/{}/{rest}", self.name)
    }

    /// Creates an object that is deleted with the rig, and returns its path.
    #[track_caller]
    pub fn own(&self, collection: &str, object: &Value) -> String {
        let created = self.api.create(collection, object);
        let path = format!(
            "{collection}/{}",
            created["metadata"]["name"].as_str().unwrap()
        );
        self.owned.lock().unwrap().push(path.clone());
        path
    }

    /// Writes a file for the gate to read, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path: PathBuf = lab_dir().join("files").join(&self.name).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    /// A good certificate for the Service.
    pub fn leaf(&self) -> Cert {
        Draft::leaf(&[&self.host]).signed_by(&self.ca)
    }

    /// The API server loses every packet to the pods made so far. `faults.clear()` mends that.
    pub fn firewall(&mut self) -> &mut Self {
        self.faults
            .extend(self.pods.iter().map(|pod| Fault::cut(&[0, 1], pod.address)));
        self
    }

    /// The API server's dials to the pods made so far are turned down.
    pub fn reject(&mut self, how: Rejection) -> &mut Self {
        self.faults.extend(
            self.pods
                .iter()
                .map(|pod| Fault::reject(&[0, 1], pod.address, how)),
        );
        self
    }

    /// The API server loses large packets to the pods made so far.
    pub fn small_mtu(&mut self) -> &mut Self {
        self.faults.extend(
            self.pods
                .iter()
                .map(|pod| Fault::small_mtu(&[0, 1], pod.address)),
        );
        self
    }

    /// The API server calls this Service through its HTTPS_PROXY, which refuses with `status`. Call this first.
    pub fn behind_proxy(&mut self, status: &str) -> &mut Self {
        self.service_port = PROXIED_PORT;
        refuse_at_proxy(&self.host, status);
        self
    }

    /// As `behind_proxy`, and NO_PROXY lacks the pods' addresses too, which is what an APIService is dialled by.
    pub fn pods_behind_proxy(&mut self, status: &str) -> &mut Self {
        self.proxied_pods = true;
        (0..16).for_each(|pod| refuse_at_proxy(&self.ipv4(pod).to_string(), status));
        self.behind_proxy(status)
    }

    /// Every request that its servers have got.
    pub fn requests(&self) -> Vec<Request> {
        self.traffic.lock().unwrap().requests.clone()
    }

    /// Sends the `truth` request.
    pub fn ask(&self) -> Response {
        self.api.send(
            self.truth.method,
            &self.truth.path,
            self.truth.body.as_ref(),
        )
    }

    /// Whether one request through the API server got the webhook's answer. This sees through `failurePolicy: Ignore`.
    pub fn called(&self) -> bool {
        let response = self.ask();
        if self.truth.success_is_proof {
            return response.ok();
        }
        let answered = response
            .warnings
            .iter()
            .any(|warning| warning.contains("answered"));
        (answered || response.text.contains("denied the request"))
            && !response.text.contains("Internal error occurred")
    }

    /// Whether it is called every time, over enough requests to try each of a few replicas.
    pub fn works(&self) -> bool {
        (0..if self.pods.len() < 2 { 3 } else { 30 }).all(|_| self.called())
    }

    /// Waits until the API server calls it.
    #[track_caller]
    pub fn until_called(&self) -> &Self {
        assert!(
            patiently(|| self.called()),
            "never called: {:?}",
            self.ask()
        );
        self
    }

    /// Waits until the API server's answer to `truth` holds these words.
    #[track_caller]
    pub fn until_refused(&self, words: &str) -> &Self {
        let refused = patiently(|| self.ask().message().contains(words));
        assert!(refused, "never refused with {words}: {:?}", self.ask());
        self
    }

    /// Every gate lists the cluster's namespaces, configurations and CRDs, so those left behind would slow later tests.
    fn clean_up(&self) {
        // A bundle that a test installs uses these names.
        let mut paths = vec![
            format!("{CRDS}/widgets.{}", self.group),
            format!("{VALIDATING}/{}", self.name),
            format!("{MUTATING}/{}", self.name),
        ];
        let owned = self.owned.lock().unwrap();
        paths.retain(|path| !owned.contains(path));
        for path in owned.iter().chain(&paths).rev() {
            self.api.send("DELETE", path, None);
        }
        // The namespace controller would send a hundred requests for each. This leaves the contents in etcd instead.
        for name in self.namespaces.lock().unwrap().iter() {
            let path = format!("/api/v1/namespaces/{name}");
            let finalized =
                json!({"metadata": {"resourceVersion": null}, "spec": {"finalizers": []}});
            let terminating = self.api.send("DELETE", &path, None).json().with(finalized);
            self.api
                .send("PUT", &format!("{path}/finalize"), Some(&terminating));
        }
    }

    fn assert_gates_changed_nothing(&self) {
        for account in self.accounts.lock().unwrap().iter() {
            let forbidden: Vec<_> = account
                .requests()
                .into_iter()
                .filter(|event| !event.is_harmless())
                .collect();
            assert!(forbidden.is_empty(), "the gate sent {forbidden:#?}");
        }
        for request in self
            .requests()
            .iter()
            .filter(|request| request.review["kind"] == "AdmissionReview")
        {
            let review = &request.review["request"];
            let user = review["userInfo"]["username"].as_str().unwrap_or_default();
            // A request through the Service proxy is admitted as a CONNECT, which has no dry run and writes nothing.
            let excused = request.is_from_api_server()
                && (user == "admin" || review["operation"] == "CONNECT");
            assert!(
                review["dryRun"] == true || excused || user.starts_with("system:apiserver"),
                "not a dry run: {review}"
            );
        }
    }
}

/// A rig with one pod and one webhook, which the API server calls.
pub fn working(name: &str) -> Rig {
    working_with(name, json!({}))
}

/// As `working`, with changes to the webhook's entry.
pub fn working_with(name: &str, changes: Value) -> Rig {
    let mut rig = Rig::new(name);
    rig.pod().service().hook(changes).until_called();
    rig
}

impl Truth {
    /// A create of an object named `truth`. `path` should end in `?dryRun=All`.
    pub fn create(path: &str, object: Value) -> Self {
        let body = Some(object.with(json!({"metadata": {"name": "truth"}})));
        Self {
            method: "POST",
            path: path.to_owned(),
            body,
            success_is_proof: false,
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.faults.clear();
        self.clean_up();
        if !std::thread::panicking() {
            self.assert_gates_changed_nothing();
        }
    }
}
