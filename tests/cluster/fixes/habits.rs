//! kubectl's flags, where a kubectl user puts them.

use super::terminal::*;
use crate::lab::*;

#[test]
fn the_namespace_may_come_before_the_subcommand() {
    let rig = working("leading");
    let line = format!(
        "webhook-await -n {} check service/webhook -o json",
        rig.name
    );
    let report = Terminal::new(&rig).run(&line);
    assert_eq!(report.assert_ready().each("configuration"), [&rig.name]);
}

#[test]
fn commands_go_to_the_cluster_that_was_checked_whatever_its_name_holds() {
    let mut rig = Rig::new("quoting");
    let entry = calling(&rig, "hook", "uninstalled");
    rig.hooks(VALIDATING, &[entry]).until_refused("not found");
    let name = r#"a b';touch ran;'"$(touch ran)`touch ran`*"#;
    let text = std::fs::read_to_string(kubeconfig(&rig.api.url, &admin_token())).unwrap();
    let mut config: Value = serde_json::from_str(&text).unwrap();
    config["contexts"][0]["name"] = json!(name);
    config["current-context"] = json!("");
    let file = rig.file(name, config.to_string());
    let flags = ["--kubeconfig", &file, "--context", name];
    let target = format!("vwc/{}", rig.name);

    let report = rig
        .gate(&flags)
        .args(&["check", &target, "-o", "text"])
        .run();

    let terminal = Terminal::new(&rig);
    // Without the flags, kubectl would have no credentials.
    let elsewhere = kubeconfig(&rig.api.url, "none");
    for line in report.assert_exit(1).commands("fix:") {
        terminal.paste(&[&format!(
            "export KUBECONFIG={}; {line}",
            elsewhere.display()
        )]);
    }
    terminal.until_applied();
    assert!(!terminal.folder.join("ran").exists());
}

#[test]
fn check_with_a_namespace_says_that_it_looks_at_the_whole_cluster() {
    let mut rig = Rig::on(&Cluster::private(&[]), "whole");
    rig.pod().service().hook(json!({})).until_called();
    let report = rig.gate(&["check", "-n", "default"]).run();
    assert_eq!(report.assert_ready().each("configuration"), [&rig.name]);
    assert!(report.stderr.contains("whole cluster"), "{report}");
}
