//! The commands in docs/install.md, run as they stand.

use std::path::Path;

use serde_json::json;

use crate::site::Site;
use crate::tools::{Helm, Run, eventually, kubectl, read, run};

/// Runs the shell blocks under a heading, with the site's namespaces in place of the manual's.
fn follow(heading: &str, site: &Site, helm: Helm) -> Run {
    let manual = read("docs/install.md");
    let (_, rest) = manual.split_once(&format!("# {heading}\n")).unwrap();
    let section = rest.split("\n##").next().unwrap();
    let blocks = section.split("```sh\n").skip(1);
    let commands: String = blocks
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert!(!commands.is_empty(), "no commands under {heading}");
    let commands = commands
        .replace("policy-system", &site.system)
        .replace("shop-system", &site.apps);
    let program = helm.program();
    let folder = Path::new(&program).parent().unwrap().display();
    run("bash", "-eu", &format!("PATH={folder}:$PATH\n{commands}"))
}

#[test]
fn the_chart_authors_walk_through_wins_the_race() {
    let site = Site::new("author");
    site.deploy_webhook(Helm::V4, &site.webhook(10, false)).ok();
    follow("Add a gate to your chart", &site, Helm::V4).ok();
    kubectl(&format!("get configmap shop-settings -n {}", site.apps)).ok();
    site.assert_gates_opened(&site.apps, 1);
    site.assert_enforcing();
}

#[test]
fn one_command_removes_what_a_failed_hook_leaves() {
    for helm in Helm::BOTH {
        let name = format!("left-{helm:?}").to_lowercase();
        let (site, neighbour) = (Site::new(&name), Site::new(&format!("{name}-neighbour")));
        for site in [&site, &neighbour] {
            // With these the chart makes every kind of object that it can.
            let mut app = site.app(true);
            app["gate"]["timeout"] = json!("1s");
            app["gate"]["networkPolicy"] = json!({"enabled": true});
            app["gate"]["probe"] = json!({"resource": "configmaps", "objects": [{"apiVersion": "v1", "kind": "ConfigMap"}]});
            // Helm removes the earlier hooks when the Job fails, but not when it is interrupted. This keeps them.
            app["gate"]["annotations"] =
                json!({"helm.sh/hook-delete-policy": "before-hook-creation"});
            helm.with(
                &format!("install shop examples/charts/app -n {}", site.apps),
                &app,
            )
            .fails_with(&["pre-install"]);
            helm.run(&format!("uninstall shop -n {}", site.apps)).ok();
        }
        let kept = neighbour.gate_objects();
        for kind in [
            "Job",
            "Pod",
            "Role",
            "ClusterRole",
            "NetworkPolicy",
            "ValidatingAdmissionPolicy",
        ] {
            assert!(
                kept.iter()
                    .any(|object| object.starts_with(&format!("{kind}/"))),
                "{kept:?}"
            );
        }

        follow("When a gate fails", &site, helm).ok();

        eventually("the gate's objects to go", || {
            site.gate_objects().is_empty()
        });
        assert_eq!(neighbour.gate_objects(), kept);
    }
}
