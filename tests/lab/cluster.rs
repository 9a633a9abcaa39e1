//! The lab's shared control plane, and API servers and whole clusters of a test's own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;

use super::api::{Api, admin_token};
use super::{eventually, lab_dir, unique_number, within};

/// A process that ends when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    /// Sends a signal by name, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        let status = Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", self.0.id())])
            .status()
            .unwrap();
        assert!(status.success(), "could not send {name}");
    }
}

fn lab_script(log: &str, arguments: &[String], variables: &[(&str, String)]) -> Process {
    let log = File::options()
        .create(true)
        .append(true)
        .open(lab_dir().join("log").join(log))
        .unwrap();
    let mut command = Command::new(std::env::var_os("LAB_SCRIPT").unwrap());
    Process(
        command
            .args(arguments)
            .envs(variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap(),
    )
}

/// Writes a kubeconfig for a server that presents the lab's certificate, which is also good for `NODE` and 127.0.0.1.
pub fn kubeconfig(url: &str, token: &str) -> PathBuf {
    let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority": lab_dir().join("ca.crt")}}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}]});
    let path = lab_dir().join(format!("kubeconfig-{}", unique_number("kubeconfig")));
    fs::write(&path, config.to_string()).unwrap();
    path
}

fn free_port() -> u16 {
    7000 + unique_number("apiserver")
}

/// One more kube-apiserver. It takes several seconds of CPU to start, so use few.
pub struct ApiServer {
    pub api: Api,
    /// `10.200.NETWORK.1:PORT`
    pub address: std::net::SocketAddr,
    /// 0, as the shared one, or 1. Paths to pods can be cut for one network alone.
    pub network: u8,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
    process: Option<Process>,
}

impl ApiServer {
    /// Starts another server of the shared cluster, on network 1. `flags` override the lab's own.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_on(1, flags)
    }

    pub fn start_on(network: u8, flags: &[&str]) -> Self {
        let mut server = Self::stopped(network, free_port(), flags);
        server.restart();
        server
    }

    /// As `start`, with an HTTPS_PROXY that nothing listens at.
    pub fn start_behind_dead_proxy(no_proxy: &str) -> Self {
        let mut server = Self::stopped(1, free_port(), &[]);
        server.restart_behind_dead_proxy(no_proxy);
        server
    }

    fn stopped(network: u8, port: u16, flags: &[&str]) -> Self {
        let address = format!("10.200.{network}.1:{port}").parse().unwrap();
        let mut arguments = vec![
            "--apiserver".to_owned(),
            network.to_string(),
            port.to_string(),
        ];
        arguments.push("--endpoint-reconciler-type=none".to_owned());
        arguments.extend(flags.iter().map(ToString::to_string));
        Self {
            api: Api::new(&format!("https://{address}")),
            address,
            network,
            arguments,
            variables: Vec::new(),
            process: None,
        }
    }

    /// Restarts it with an HTTPS_PROXY that nothing listens at, so that it reaches only what `no_proxy` lists.
    pub fn restart_behind_dead_proxy(&mut self, no_proxy: &str) {
        self.variables = vec![
            ("LAB_HTTPS_PROXY", "http://127.0.0.1:9".into()),
            ("LAB_NO_PROXY", no_proxy.into()),
        ];
        self.restart();
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, starts it at the same address, and waits until it is ready.
    pub fn restart(&mut self) {
        self.stop();
        let log = format!("kube-apiserver-{}", self.address.port());
        let process = self
            .process
            .insert(lab_script(&log, &self.arguments, &self.variables));
        let log = || fs::read_to_string(lab_dir().join("log").join(&log)).unwrap();
        let ready = within(Duration::from_secs(180), || {
            assert!(
                process.0.try_wait().unwrap().is_none(),
                "kube-apiserver ended:\n{}",
                log()
            );
            std::thread::sleep(Duration::from_millis(200));
            self.api.send("GET", "/readyz", None).ok()
        });
        assert!(ready, "kube-apiserver did not get ready:\n{}", log());
    }

    /// `STOP` makes it hang, and `CONT` brings it back.
    pub fn signal(&self, name: &str) {
        self.process.as_ref().expect("it is stopped").signal(name);
    }
}

/// Where a rig lives.
#[derive(Clone)]
pub struct Cluster {
    pub api: Api,
    etcd_prefix: String,
    processes: Option<Arc<(Process, ApiServer)>>,
}

impl Cluster {
    pub fn shared() -> Self {
        static API: LazyLock<Api> = LazyLock::new(|| Api::new("https://10.200.0.1:6443"));
        Self {
            api: API.clone(),
            etcd_prefix: "/registry".into(),
            processes: None,
        }
    }

    /// A second shared cluster. While an APIService is broken, discovery fails for kubectl and Helm and no namespace
    /// finishes terminating, so the tests that register one keep away from the others.
    pub fn for_api_services() -> Self {
        static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::private(&[]));
        CLUSTER.clone()
    }

    /// An empty cluster, for a test that looks at every webhook or whose webhooks would catch other tests' requests.
    /// Its API server is on network 0. It ends with its last clone.
    pub fn private(flags: &[&str]) -> Self {
        let etcd_prefix = format!("/private-{}", unique_number("cluster"));
        let server = ApiServer::start_on(
            0,
            &[&[&*format!("--etcd-prefix={etcd_prefix}")], flags].concat(),
        );
        let api = server.api.clone();
        api.create("/api/v1/nodes", &json!({"metadata": {"name": "node"}}));
        let arguments = [
            "--controllers".to_owned(),
            kubeconfig(&api.url, &admin_token()).display().to_string(),
        ];
        let controllers = lab_script(
            &format!("kube-controller-manager-{}", server.address.port()),
            &arguments,
            &[],
        );
        eventually("the controllers start", || {
            api.send(
                "GET",
                "/api/v1/namespaces/default/serviceaccounts/default",
                None,
            )
            .ok()
        });
        Self {
            api,
            etcd_prefix,
            processes: Some(Arc::new((controllers, server))),
        }
    }

    /// A private cluster and its second API server, on network 1. Both list themselves in `default/kubernetes`.
    pub fn with_two_api_servers() -> (Self, ApiServer) {
        const LISTED: &str = "--endpoint-reconciler-type=lease";
        let cluster = Self::private(&[LISTED]);
        let first = cluster.processes.as_ref().unwrap().1.address;
        // That list has one port for all of its addresses.
        let flags = [
            LISTED,
            &format!("--etcd-prefix={}", cluster.etcd_prefix),
            &format!("--audit-log-path=log/audit-{}-second", first.port()),
        ];
        let mut second = ApiServer::stopped(1, first.port(), &flags);
        second.restart();
        cluster.until_listed(&[first, second.address]);
        (cluster, second)
    }

    /// Waits until `default/kubernetes` lists these API servers.
    #[track_caller]
    pub fn until_listed(&self, servers: &[std::net::SocketAddr]) {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
        eventually("the API servers are listed", || {
            let listed = self.api.send("GET", path, None).json()["endpoints"].to_string();
            servers
                .iter()
                .all(|server| listed.contains(&format!("\"{}\"", server.ip())))
        });
    }

    /// Another API server of this cluster, on network 1.
    pub fn api_server(&self, flags: &[&str]) -> ApiServer {
        ApiServer::start(&[&[&*format!("--etcd-prefix={}", self.etcd_prefix)], flags].concat())
    }

    /// The same cluster through another of its API servers.
    pub fn through(&self, server: &ApiServer) -> Self {
        Self {
            api: server.api.clone(),
            ..self.clone()
        }
    }

    /// Whether it serves ValidatingAdmissionPolicy.
    pub fn has_policies(&self) -> bool {
        self.minor_version() >= 30
    }

    /// 34 for Kubernetes 1.34.
    pub fn minor_version(&self) -> u32 {
        let version = self.api.get("/version");
        version["gitVersion"]
            .as_str()
            .unwrap()
            .split('.')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }
}
