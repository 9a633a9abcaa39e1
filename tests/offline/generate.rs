//! What `rbac` and `job` print.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::site::Site;

#[test]
fn rbac_is_the_least_for_each_target() {
    let site = Site::new();
    let named = site.run("rbac vwc/123 -n ci --require direct").stdout;
    insta::assert_snapshot!("named", named);
    assert!(site.server.accept().is_err());
    // The silent server does not tell its version.
    insta::assert_snapshot!(
        "service",
        site.run("rbac service/cert-manager/webhook --probe-resource issuers.cert-manager.io")
            .stdout
    );
}

#[test]
fn a_gate_job_leaves_out_what_it_is_told_to() {
    let job = Site::new()
        .run("job --all --exclude svc/a,b.example.com --skip-fail-open --image i --require direct");
    for word in [
        "--exclude=service/home/a",
        "--exclude=b.example.com",
        "--skip-fail-open",
    ] {
        assert!(job.stdout.contains(word), "{}{}", job.stdout, job.stderr);
    }
}

#[test]
fn a_write_is_not_granted_for_a_cluster_that_is_too_old_for_its_policy() {
    let site = Site::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"server": format!("http://{}", server.local_addr().unwrap())});
    let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": cluster}]});
    site.write("kubeconfig", config.to_string());
    let cases = [
        ("rbac", "v1.29.4-eks-1", 2),
        ("job --image i", "v1.29.0", 2),
        ("rbac", "v1.30.0", 0),
    ];
    std::thread::spawn(move || {
        for ((_, version, _), socket) in cases.iter().zip(server.incoming().flatten()) {
            let request = BufReader::new(&socket).lines().map_while(Result::ok);
            request.take_while(|line| !line.is_empty()).for_each(drop);
            let body = json!({"gitVersion": version});
            write!(
                &socket,
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    for (command, version, status) in cases {
        let ran = site.run(&format!("{command} svc/a --probe-resource configmaps"));
        assert_eq!(ran.code, Some(status), "{version}: {}", ran.stderr);
        assert_eq!(ran.stdout.is_empty(), ran.stderr.contains("--no-policy"));
    }
}
