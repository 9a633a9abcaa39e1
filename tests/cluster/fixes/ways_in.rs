//! The names that an error gives, and slips in typing them.

use super::terminal::*;
use crate::lab::*;

#[test]
fn a_webhooks_bare_name_and_its_services_host_are_targets() {
    let mut rig = Rig::new("names");
    let entries = [rig.entry("hook"), rig.entry("sibling")];
    rig.pod()
        .service()
        .hooks(VALIDATING, &entries)
        .until_called();
    let [hook, sibling] = ["hook", "sibling"].map(|name| format!("{name}.{}", rig.group));
    for subcommand in ["check", "wait"] {
        let found = |target: &str| rig.gate(&[subcommand, target]).without("-n").run();
        assert_eq!(found(&hook).assert_ready().each("name"), [&hook]);
        let by_host = found(&format!("service/{}", rig.host));
        assert_eq!(by_host.assert_ready().each("name"), [&hook, &sibling]);
    }
}

#[test]
fn a_log_of_several_errors_gives_each_webhook_once() {
    let (mut down, mut denying) = (Rig::new("down"), Rig::new("denying"));
    down.silent_pod(true).service().hook(json!({}));
    denying.pod_with(serve().answer(|request| request.deny("no")));
    denying.service().hook(json!({}));
    down.until_refused("connection refused");
    denying.until_refused("denied the request");
    let line = |rig: &Rig| json!({"level": "error", "error": rig.ask().message()});
    let log = [&down, &denying, &down].map(|rig| format!("{}\n", line(rig)));

    let report = down
        .gate(&["check", "--error", &down.file("log", log.concat())])
        .run();

    assert_eq!(
        report.assert_cause("connection-refused").webhooks().len(),
        2,
        "{report}"
    );
    assert_eq!(
        report.webhook(&format!("hook.{}", denying.group))["ready"],
        true
    );
}

#[test]
fn a_conversion_error_leads_to_the_crd() {
    let mut rig = Rig::new("convert");
    rig.silent_pod(true).service();
    rig.conversion(&json!({"type": "object"}), &json!({}), json!({}));
    rig.until_refused("conversion webhook");
    let widget = rig.truth.body.clone().unwrap();
    let terminal = Terminal::new(&rig);
    rig.file(
        "app.yaml",
        widget
            .with(json!({"metadata": {"namespace": rig.name}}))
            .to_string(),
    );

    terminal
        .diagnose("connection-refused")
        .assert_prints(&format!("crd/widgets.{}", rig.group));
}

#[test]
fn wait_takes_an_error_too_and_opens_once_that_webhook_works() {
    let mut rig = Rig::new("retry");
    rig.silent_pod(true).service().hook(json!({}));
    let error = rig.until_refused("connection refused").ask().message();
    let mut gate = rig.gate(&["wait", "--error", "-"]).stdin(error).spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    gate.finish().assert_proof("called");
}

#[test]
fn a_slip_gets_did_you_mean_while_wait_goes_on_waiting() {
    let mut rig = Rig::new("spelling");
    let service = format!("{}-policy", rig.name);
    let entry = calling(&rig, "hook", &service);
    rig.hooks(VALIDATING, &[entry]);
    let (name, group) = (&rig.name, &rig.group);
    for (typed, meant) in [
        (
            format!("vwc/{}", name.replace("ll", "l")),
            format!("vwc/{name}"),
        ),
        (format!("mwc/{name}"), format!("vwc/{name}")),
        (
            format!("service/default/{service}"),
            format!("service/{name}/{service}"),
        ),
        (format!("hok.{group}"), format!("hook.{group}")),
    ] {
        let question = format!("did you mean {meant}?");
        let checked = rig.gate(&["check", &typed]).run();
        checked
            .assert_cause("not-registered")
            .assert_says(&question);
        rig.gate(&["wait", &typed]).spawn().shut_on(&question);
    }
}
