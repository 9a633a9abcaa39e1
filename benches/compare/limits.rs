//! What each kind of input costs at a usual size and at ten times that.

use crate::lab::*;
use crate::measure::{cost, heading, median, millis};

pub fn run() {
    heading("Input | Median of 5 | Peak memory");
    let row = |name: String, gate: Gate<'_>| {
        let command = gate.command();
        let runs: Vec<_> = (0..5).map(|_| cost(&command)).collect();
        assert!(
            runs.iter().all(|run| run.code == Some(0)),
            "{name}: {}",
            runs[0].stdout
        );
        println!(
            "| {name} | {:.0} ms | {:.1} MiB |",
            median(runs.iter().map(|run| millis(run.wall))),
            runs[0].mebibytes
        );
    };
    for times in [1, 10] {
        let mut rig = Rig::new("manifests");
        rig.pod().service().hook(json!({})).until_called();
        let data: String = (0..20)
            .map(|key| format!("  key-{key}: a value of an ordinary length\n"))
            .collect();
        let document = |n| {
            format!(
                "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: map-{n}\ndata:\n{data}"
            )
        };
        let yaml: String = (0..300 * times).map(document).collect();
        row(
            format!("`-f`, {} objects in {} kB", 300 * times, yaml.len() / 1000),
            rig.gate(&["check", "-f", &rig.file("all.yaml", &yaml)]),
        );
    }
    for times in [1, 10] {
        let mut rig = Rig::new("answer");
        let padding = "x".repeat(10_000 * times);
        let server = serve().answer(move |request| {
            request.respond(json!({"auditAnnotations": {"padding": padding}}))
        });
        rig.pod_with(server)
            .service()
            .hook(json!({}))
            .until_called();
        row(format!("an answer of {} kB", 10 * times), rig.check());
    }
    for times in [1, 10] {
        let mut rig = Rig::new("bundle");
        let others = |count: usize| {
            (0..count)
                .map(|n| Cert::ca(&format!("other-{n}")).pem)
                .collect::<String>()
        };
        let chain = rig.leaf().followed_by(&others(3 * times - 1));
        let roots = others(3 * times - 1) + &rig.ca.pem;
        rig.pod_with(serve().cert(chain))
            .service()
            .hook(bundle(roots))
            .until_called();
        row(
            format!("a caBundle and a chain of {} certificates each", 3 * times),
            rig.check(),
        );
    }
}
