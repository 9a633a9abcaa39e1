//! A missing permission, and the `rbac` command that mends it.

use super::terminal::*;
use crate::lab::*;

#[track_caller]
fn until_ready(terminal: &Terminal, line: &str) {
    let mut last = None;
    // The authorizer takes a moment to see a new role.
    within(PATIENCE, || last.insert(terminal.run(line)).code != Some(3));
    last.unwrap().assert_exit(0);
}

#[test]
fn every_missing_permission_is_one_block_whose_command_grants_them() {
    let rig = working("forbidden");
    let targets = [
        format!("service/{}", rig.host),
        format!("vwc/{}", rig.name),
        format!("hook.{}", rig.group),
    ];
    for target in targets {
        let terminal = Terminal::with_account(&rig, &rig.account(&[]));
        let check = format!("webhook-await check {target}");

        let report = terminal.run(&check);

        report
            .assert_exit(3)
            .assert_prints("\npermission-missing: ");
        assert_eq!(report.after("why:").len(), 1, "{report}");
        assert!(
            report.stdout.lines().count() + report.stderr.lines().count() < 12,
            "{report}"
        );
        terminal.paste(&report.commands("fix:"));
        until_ready(&terminal, &check);
    }
}

#[test]
fn as_acts_as_a_user_whom_the_printed_command_then_lets_in() {
    let rig = working("as");
    let terminal = Terminal::new(&rig);
    let user = format!("o'{}@example.com", rig.name);
    let check = format!("webhook-await check vwc/{} --as \"{user}\"", rig.name);

    let report = terminal.run(&check);
    terminal.paste(&report.assert_exit(3).commands("fix:"));

    until_ready(&terminal, &check);
    terminal.run(&check.replace("@", ".other@")).assert_exit(3);
}

#[test]
fn rbac_binds_a_group_and_as_group_joins_it() {
    let rig = working("group");
    let (terminal, name) = (Terminal::new(&rig), &rig.name);
    terminal.paste(&[&format!(
        "webhook-await rbac vwc/{name} --group team:{name} | kubectl apply -f -"
    )]);
    let check = format!("webhook-await check vwc/{name} --as visitor --as-group other");
    until_ready(&terminal, &format!("{check} --as-group team:{name}"));
    terminal.run(&check).assert_exit(3);
}

#[test]
fn a_namespaces_pipeline_is_offered_reads_alone_as_a_command_for_an_administrator() {
    let rig = working_with("pipeline", json!({"failurePolicy": "Ignore"}));
    let pipeline = rig.account(&[]);
    let terminal = Terminal::with_account(&rig, &pipeline);
    let (namespace, name) = (&rig.name, &pipeline.name);
    terminal.paste(&[&format!("kubectl -n {namespace} create role deploy --verb=create --resource=configmaps"),
        &format!("kubectl -n {namespace} create rolebinding deploy --role=deploy --serviceaccount={namespace}:{name}")]);
    let kubeconfig = pipeline.kubeconfig.display();
    let wait = format!("webhook-await check -f app.yaml --dial auto --kubeconfig {kubeconfig}");

    let report = terminal.run(&wait);

    let commands = report.assert_exit(3).commands("fix:");
    let user = &pipeline.user;
    assert_eq!(
        commands,
        [format!(
            "webhook-await rbac --all --metrics --user={user} | kubectl apply -f -"
        )]
    );
    terminal.paste(&commands);
    until_ready(&terminal, &wait);
    terminal.run(&wait).assert_prints("proof: called");
}
