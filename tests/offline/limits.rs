//! Large and endless input.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::site::Site;

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    let site = Site::new();
    let head = "apiVersion: v1\nkind: ConfigMap\n";
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    site.write("laughs.yaml", format!("{head}a0: &a0 [x]\n{laughs}"));
    site.write(
        "wide.yaml",
        format!(
            "{head}a: &a {}\nb: [{}]",
            "x".repeat(1 << 20),
            "*a,".repeat(5000)
        ),
    );
    let copies = format!(
        "{head}a: &a [{}]\nb: [{}]\n---\n",
        "{k: v},".repeat(100),
        "*a,".repeat(200)
    );
    site.write("many.yaml", copies.repeat(200));
    site.write("deep.yaml", format!("{head}a: {}", "[".repeat(100_000)));
    site.write(
        "many.json",
        format!("{{\"a\": [{}0]}}", "{},".repeat(600_000)),
    );
    let huge = std::fs::File::create(site.folder.path().join("huge.yaml"));
    huge.unwrap().set_len(700 << 20).unwrap();
    site.write("deep.json", "{\"a\":".repeat(100_000));
    for (file, words) in [
        ("huge.yaml", "larger than the limit of 64 MiB"),
        ("many.json", "more values than the limit"),
        ("laughs.yaml", "aliases expand past the limit"),
        ("wide.yaml", "aliases expand past the limit"),
        ("many.yaml", "aliases expand past the limit"),
        ("deep.yaml", "nests deeper than the limit"),
        ("deep.json", "nests deeper than the limit"),
    ] {
        site.refuses(&format!("wait -f {file}"), words);
    }
    for file in ["huge.yaml", "/dev/zero"] {
        site.refuses(
            &format!("wait svc/a --kubeconfig {file}"),
            "larger than the limit of 16 MiB",
        );
    }
    let site = Site {
        memory_mib: 192,
        ..site
    };
    site.refuses("wait -f /dev/zero", "larger than the limit of 64 MiB");
}

#[test]
fn a_large_list_is_read_in_ten_times_its_size() {
    let site = Site {
        memory_mib: 30,
        ..Site::new()
    };
    let container = json!({"name": "c", "image": "i", "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "b"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"a": "b"}}, "spec": {"containers": [container, container]}});
    let count = (3 << 20) / pod.to_string().len();
    // The last item is a fault, which shows that all before it were read.
    let items = format!("{pod},\n").repeat(count) + "{}";
    site.write(
        "list.json",
        format!(r#"{{"items": [{items}], "apiVersion": "v1", "kind": "List"}}"#),
    );
    site.write(
        "list.yaml",
        format!("items: [{items}]\napiVersion: v1\nkind: List"),
    );
    for file in ["list.json", "list.yaml"] {
        site.refuses(
            &format!("wait -f {file}"),
            &format!("{file}:{}: this object has no kind", count + 1),
        );
    }
}

#[test]
fn input_that_never_ends_meets_the_deadline() {
    let site = Site::new();
    let mut gate = site
        .command("wait -f - --timeout 200ms")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = gate.stdin.take().unwrap();
    input.write_all(b"apiVersion: v1\n").unwrap();
    assert_eq!(gate.wait().unwrap().code(), Some(2));
}
