//! In a pod, with and without a kubeconfig.

use super::site::{KUBECONFIG, Site};
use crate::lab::*;

/// A site whose TLS server is also the pod's own cluster, and whose kubeconfig `other` names a path on it.
fn site() -> Site {
    let site = Site::new();
    site.write(
        "other",
        site.fill(&KUBECONFIG.replace("$TLS", "$TLS/other")),
    );
    site.write("blank", "current-context: ''");
    site.write(
        "unchosen",
        site.fill(&KUBECONFIG.replace("current-context: c", "")),
    );
    // It mounts a service account where only its own command sees it.
    let enter = r#"
        account=/var/run/secrets/kubernetes.io/serviceaccount
        mount -t tmpfs tmpfs /var/run && mkdir -p $account && cp ca.crt $account || exit 99
        printf of-the-pod >$account/token && printf pod-namespace >$account/namespace
        KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=$PORT exec env "$@"
    "#;
    site.write("enter", site.fill(enter));
    site
}

fn in_pod(line: &str) -> String {
    format!("unshare --mount sh enter {line}")
}

#[test]
fn the_pods_account_is_used_only_without_a_kubeconfig() {
    let site = site();
    for (line, expected) in [
        ("{}", " authorization: Bearer of-the-pod"),
        (
            "KUBECONFIG=blank:other {}",
            "/other authorization: Bearer t0ken",
        ),
    ] {
        let expected = Some(format!("{}{expected}", site.tls.address));
        assert_eq!(
            site.sent_by_both(&in_pod(line)),
            [expected.clone(), expected],
            "{line}"
        );
    }
}

/// kubectl would ask the pod's own cluster here, and so about the wrong webhooks.
#[test]
fn a_kubeconfig_that_was_given_never_falls_back_to_the_pod() {
    let site = site();
    for line in [
        "KUBECONFIG=blank {}",
        "KUBECONFIG=absent {}",
        "KUBECONFIG=unchosen {}",
        "{} --kubeconfig blank",
    ] {
        let [_, gate] = site.sent_by_both(&in_pod(line));
        assert_eq!(gate, None, "{line}");
    }
}

#[test]
fn the_default_namespace_is_kubectls() {
    let site = site();
    let lab = lab_dir().join("kubeconfig");
    site.write("lab", std::fs::read(lab).unwrap());
    site.write(
        "context",
        "contexts: [{name: lab, context: {cluster: lab, user: lab, namespace: default}}]",
    );
    site.write(
        "account.yaml",
        "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}",
    );
    for (variables, expected) in [
        ("KUBECONFIG=lab", "pod-namespace"),
        ("KUBECONFIG=lab POD_NAMESPACE=named", "named"),
        ("KUBECONFIG=context:lab", "default"),
    ] {
        let run = |command: &str| {
            site.run(&in_pod(&format!("{variables} {command} -o json")))
                .report
        };
        let theirs = run("kubectl create --dry-run=client --validate=false -f account.yaml");
        let ours = run(&format!("{} rbac vwc/a --require direct", binary()));
        let account = ours["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["kind"] == "ServiceAccount");
        for object in [&theirs, account.unwrap()] {
            assert_eq!(
                object["metadata"]["namespace"], expected,
                "{variables}: {object}"
            );
        }
    }
}
