//! The benchmark: `scripts/bench` runs it on a real API server, and it prints the tables of `docs/performance.md`.

mod bundles;
mod growth;
#[path = "../../tests/lab/mod.rs"]
mod lab;
mod limits;
mod means;
mod measure;
mod methods;
mod plot;
mod race;
mod release;
mod removal;
mod size;
mod verdicts;
mod watch;

fn main() {
    // `big` goes last, as it leaves the cluster big.
    let sections: [(&str, fn()); 13] = [
        ("race", race::run),
        ("healthy", size::healthy),
        ("verdicts", verdicts::run),
        ("scale", size::scale),
        ("limits", limits::run),
        ("growth", growth::run),
        ("means", means::run),
        ("bundles", bundles::run),
        ("removal", removal::run),
        ("release", release::run),
        ("idle", size::idle),
        ("watch", watch::run),
        ("big", size::big),
    ];
    // Cargo passes --bench only under `cargo bench`.
    if !std::env::args().any(|word| word == "--bench") {
        return;
    }
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    assert!(
        wanted
            .iter()
            .all(|word| sections.iter().any(|(name, _)| name == word)),
        "no such section: {wanted:?}"
    );
    for (name, run) in sections
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n## {name}\n");
        let started = std::time::Instant::now();
        run();
        eprintln!("bench: {name} took {:.0?}", started.elapsed());
    }
}
