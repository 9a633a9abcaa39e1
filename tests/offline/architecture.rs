//! The order of imports among the source's modules. Code under `cfg(test)` is free of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use crate::source::Source;

/// Each imports only from those before it.
const ORDER: [&str; 10] = [
    "k8s",
    "readiness",
    "bundle",
    "audit",
    "client",
    "engine",
    "deploy",
    "output",
    "gate",
    "cli",
];
const WITHOUT_IO: &[&str] = ORDER.split_at(4).0;
const APART: [&str; 2] = ["readiness", "bundle"];

/// Paths that start with one of these reach outside the process, or read its clock.
const IO: &str = "tokio tokio_util tokio_rustls reqwest hyper hyper_util hyper_rustls tower rustix tempfile \
    kube::Api kube::Client kube::Config kube::client kube::config \
    std::env std::fs std::process std::io::stdin std::io::stdout std::io::stderr \
    std::net::TcpListener std::net::TcpStream std::net::ToSocketAddrs std::net::UdpSocket \
    std::time::Instant::now std::time::SystemTime::now jiff::Timestamp::now \
    print! println! eprint! eprintln! dbg!";

fn imports_out_of_order(source: &Source) -> BTreeSet<String> {
    let rank = |name: &str| ORDER.iter().position(|known| *known == name);
    let mut faults = BTreeSet::new();
    for module in source.modules() {
        if let [name] = &module[..]
            && rank(name).is_none()
        {
            faults.insert(format!("{name} has no place in the order"));
        }
    }
    for (from, to) in source.imports() {
        let (Some(importer), Some(imported)) = (from.first(), to.first()) else {
            continue;
        };
        let apart = importer != imported
            && [importer, imported]
                .iter()
                .all(|name| APART.contains(&name.as_str()));
        if apart || rank(imported) > rank(importer) {
            faults.insert(format!("{} imports {}", from.join("::"), to.join("::")));
        }
    }
    faults
}

fn io_in_pure_modules(source: &Source) -> BTreeSet<String> {
    let is_io = |path: &str| {
        IO.split_whitespace()
            .any(|start| path == start || path.starts_with(&format!("{start}::")))
    };
    source
        .outside_paths()
        .filter(|(from, path)| {
            from.first()
                .is_some_and(|top| WITHOUT_IO.contains(&top.as_str()))
                && is_io(path)
        })
        .map(|(from, path)| format!("{} uses {path}", from.join("::")))
        .collect()
}

/// Siblings are the modules of one parent, each with all that is inside it. The parent is not one of them.
fn cycles_between_siblings(source: &Source) -> BTreeSet<String> {
    let mut edges: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (from, to) in source.imports() {
        if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
            let imported = edges.entry(from[..=fork].join("::")).or_default();
            imported.insert(to[..=fork].join("::"));
        }
    }
    let mut graph = petgraph::Graph::<&str, ()>::new();
    let nodes: BTreeMap<_, _> = edges
        .keys()
        .map(|name| (name, graph.add_node(name)))
        .collect();
    for (from, imported) in &edges {
        for to in imported.iter().filter_map(|to| nodes.get(to)) {
            graph.add_edge(nodes[from], *to, ());
        }
    }
    let mut faults = BTreeSet::new();
    for cycle in petgraph::algo::tarjan_scc(&graph) {
        for &from in &cycle {
            for to in graph.neighbors(from).filter(|to| cycle.contains(to)) {
                faults.insert(format!("{} imports {}", graph[from], graph[to]));
            }
        }
    }
    faults
}

#[track_caller]
fn assert_none(find: fn(&Source) -> BTreeSet<String>) {
    static SOURCE: LazyLock<Source> =
        LazyLock::new(|| Source::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")));
    let faults = find(&SOURCE);
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    assert_none(imports_out_of_order);
}

#[test]
fn the_first_four_modules_do_no_io() {
    assert_none(io_in_pure_modules);
}

#[test]
fn sibling_files_import_each_other_in_no_cycle() {
    assert_none(cycles_between_siblings);
}

#[test]
fn planted_faults_are_found_however_they_are_spelled() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        (
            "lib.rs",
            "mod k8s; mod readiness; mod bundle; mod cli; mod stray {} pub use cli::Flags;",
        ),
        (
            "k8s/mod.rs",
            "mod a; mod b; mod c; pub use self::c::{C as Renamed}; use a::A;",
        ),
        (
            "k8s/a.rs",
            "use super::{b::{self}, Local}; // crate::bundle::Plan",
        ),
        (
            "k8s/b.rs",
            "fn f() { vec![super::Renamed::new()]; println!(\"crate::bundle\") }",
        ),
        (
            "k8s/c.rs",
            "pub struct C(crate::k8s::a::A, crate::Flags); use std::{io, net::IpAddr}; fn f() { io::stdin(); }",
        ),
        (
            "readiness.rs",
            "#[cfg(test)] mod tests { use crate::cli; use std::fs; }",
        ),
        ("bundle.rs", "use crate::{k8s::Renamed, readiness::*};"),
        ("cli.rs", "use std::fs; pub struct Flags;"),
    ] {
        let path = folder.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let source = Source::read(folder.path());
    assert_eq!(
        Vec::from_iter(imports_out_of_order(&source)),
        [
            "bundle imports readiness",
            "k8s::c imports cli",
            "stray has no place in the order"
        ]
    );
    assert_eq!(
        Vec::from_iter(io_in_pure_modules(&source)),
        ["k8s::b uses println!", "k8s::c uses std::io::stdin"]
    );
    assert_eq!(
        Vec::from_iter(cycles_between_siblings(&source)),
        [
            "k8s::a imports k8s::b",
            "k8s::b imports k8s::c",
            "k8s::c imports k8s::a"
        ]
    );
}
