//! A way to the API server that breaks in the middle of a release.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::support::*;
use crate::lab::balancer::address_of;
use crate::lab::*;

/// A TCP relay that can lose answers: while it is cut, a connection ends at the next bytes that the API server sends.
struct Line {
    url: String,
    is_cut: Arc<AtomicBool>,
    listener: TcpListener,
}

impl Line {
    fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (incoming, is_cut) = (listener.try_clone().unwrap(), Arc::<AtomicBool>::default());
        let shared = is_cut.clone();
        thread::spawn(move || {
            for client in incoming.incoming().map_while(Result::ok) {
                let is_cut = shared.clone();
                thread::spawn(move || splice(&client, server, &is_cut));
            }
        });
        let url = format!("https://{}", listener.local_addr().unwrap());
        Self {
            url,
            is_cut,
            listener,
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn splice(mut client: &TcpStream, server: SocketAddr, is_cut: &AtomicBool) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = (&server).read(&mut buffer)
        && !is_cut.load(SeqCst)
    {
        client.write_all(&buffer[..length])?;
    }
    client.shutdown(Shutdown::Both)
}

/// Starts an install whose line is cut while a webhook admits the first write of this kind, so that
/// the write is stored and its answer lost.
fn cut_at(helm: &str, resource: &str, flags: &[&str]) -> (Release, Line, Running) {
    let mut release = Release::new("blip", helm);
    let line = Line::to(address_of(&release.rig.api));
    let (is_cut, is_armed) = (line.is_cut.clone(), AtomicBool::new(true));
    let kind = resource.to_owned();
    let server = serve().answer(move |request| {
        let review = &request.review["request"];
        if review["dryRun"] != true
            && review["resource"]["resource"] == kind
            && is_armed.swap(false, SeqCst)
        {
            is_cut.store(true, SeqCst);
        }
        request.respond(json!({}))
    });
    let rules = json!({"rules": [rule("", "configmaps"), rule("", "secrets")]});
    release
        .rig
        .pod_with(server)
        .service()
        .hook(rules)
        .until_called();
    release.templates(&[
        settings("first"),
        object("v1", "ServiceAccount", "other", json!({})),
    ]);
    let mut command = release.upgrade(flags, &[]);
    command.env("KUBECONFIG", release.kubeconfig_via(&line.url));
    let install = start(command);
    eventually("the line is cut", || line.is_cut.load(SeqCst));
    (release, line, install)
}

#[test]
fn a_create_whose_answer_is_lost_is_ridden_out() {
    // The Secret is Helm's record.
    let cases = [
        (HELM3, "configmaps"),
        (HELM3, "secrets"),
        (HELM4, "secrets"),
    ];
    in_parallel(3, &cases, |(helm, resource)| {
        let (release, line, mut install) = cut_at(helm, resource, &[]);
        install.stays_shut(Duration::from_secs(2));
        line.is_cut.store(false, SeqCst);
        install.finish().assert_exit(0);
        assert_eq!(release.history(), ["deployed"]);
        assert!(release.live(&settings("first")).is_some());
    });
}

#[test]
fn a_connection_that_stays_lost_is_named_with_the_way_out() {
    let (release, _line, install) = cut_at(HELM4, "configmaps", &["--timeout=8s"]);
    let failed = install.finish();
    assert_says(failed.assert_exit(1), "is left pending-install");
    assert_says(&failed, "helm uninstall r -n");
    assert_says(&failed, "connect");
    assert!(!failed.stderr.contains("more time"), "{failed}");
    assert_eq!(release.history(), ["pending-install"]);
}

#[test]
fn a_crd_among_the_templates_is_sent_again_after_a_failed_call() {
    let mut release = Release::new("crd-call", HELM4);
    let failures = Arc::new(AtomicUsize::new(0));
    let counted = failures.clone();
    let server = serve().answer(move |request| {
        let is_real = request.review["request"]["dryRun"] != true;
        match is_real && counted.fetch_add(1, SeqCst) < 2 {
            true => Reply::json(&json!({})).status(500),
            false => request.respond(json!({})),
        }
    });
    let labels = json!({"rig": release.rig.name});
    let rules = [
        rule("", "configmaps"),
        rule("apiextensions.k8s.io", "*").with(json!({"scope": "*"})),
    ];
    let entry = json!({"rules": rules, "objectSelector": {"matchLabels": labels}});
    let marked = json!({"metadata": {"labels": labels}});
    release.rig.truth = Truth::create(&release.rig.core("configmaps?dryRun=All"), marked.clone());
    release
        .rig
        .pod_with(server)
        .service()
        .hook(entry)
        .until_called();
    release.templates(&[release.crd().with(marked), release.widget("w")]);
    start(release.upgrade(&[], &[])).finish().assert_exit(0);
    assert!(failures.load(SeqCst) > 2 && release.live(&release.widget("w")).is_some());
}
