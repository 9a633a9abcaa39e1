//! From verdicts to the public report. Text from outside is made printable here.

use std::time::Duration;

use crate::judge::Verdict;
use crate::model::cause::{Cause, Finding, Stage, Standing};
use crate::model::options::Location;
use crate::model::report::{
    ApiServers, Display, EndpointReport, Mark, Proof, Report, WebhookReport,
};
use crate::model::text::printable;
use crate::model::webhook::Endpoint;
use crate::resolve::Servers;

pub fn report(
    verdicts: &[Verdict],
    servers: &Servers,
    location: &Location,
    elapsed: Duration,
) -> Report {
    let mut report = Report {
        ready: !verdicts.is_empty() && verdicts.iter().all(|verdict| verdict.finding.is_none()),
        webhooks: verdicts
            .iter()
            .map(|verdict| line(verdict, location))
            .collect(),
        api_servers: ApiServers {
            url: printable(&location.server),
            coverage: servers.coverage,
            asked: servers.dialled.clone(),
            left_out: servers.left_out.clone(),
        },
        ..Report::empty()
    };
    report.set_elapsed(elapsed);
    report
}

fn line(verdict: &Verdict, location: &Location) -> WebhookReport {
    let entry = &verdict.entry;
    let finding = verdict
        .finding
        .clone()
        .map(|finding| worded(finding, location));
    let endpoint = |own: &Endpoint| EndpointReport {
        pod: own.pod.as_ref().map(|pod| printable(&pod.name)),
        address: own.address,
        ready: own.ready,
    };
    let fix = |finding: &Finding| match finding.commands.as_slice() {
        [] => finding.fix.clone(),
        commands => format!("{}: {}", finding.fix, commands.join(" && ")),
    };
    WebhookReport {
        kind: entry.kind,
        configuration: entry.configuration.as_deref().map(printable),
        name: entry.name.as_deref().map(printable),
        target: printable(&entry.target),
        ready: finding.is_none(),
        proof: verdict.proof,
        stage: finding.as_ref().map(|finding| finding.stage),
        cause: finding.as_ref().map(|finding| finding.cause),
        message: finding.as_ref().map(|finding| finding.message.clone()),
        fix: finding.as_ref().map(fix),
        hint: verdict
            .hint
            .as_deref()
            .filter(|_| finding.is_none())
            .map(printable),
        warnings: verdict
            .warnings
            .iter()
            .map(|warning| printable(warning))
            .collect(),
        endpoints: verdict.endpoints.iter().map(endpoint).collect(),
        display: Display {
            finding,
            marks: Stage::ALL.map(|stage| mark(verdict, stage)),
        },
    }
}

fn worded(mut finding: Finding, location: &Location) -> Finding {
    if finding.cause == Cause::ClusterUnreachable && !location.server.is_empty() {
        finding = finding.and(format_args!("the server is {}", location.server));
    }
    for text in [&mut finding.message, &mut finding.fix]
        .into_iter()
        .chain(&mut finding.commands)
    {
        *text = printable(text);
    }
    finding
}

fn mark(verdict: &Verdict, stage: Stage) -> Mark {
    match &verdict.finding {
        Some(finding) if stage > finding.stage => Mark::Untried,
        Some(finding) if stage == finding.stage => match finding.standing {
            Standing::Fault => Mark::Failed,
            Standing::Unknown => Mark::Unknown,
            Standing::Pending => Mark::Pending,
        },
        _ if verdict.waived == Some(stage) => Mark::Waived,
        _ if stage == Stage::Endpoints && verdict.endpoints.is_empty() => Mark::Untried,
        _ if stage <= verdict.passed
            || (stage == Stage::ApiServer && verdict.proof > Proof::Direct) =>
        {
            Mark::Passed
        }
        _ => Mark::Untried,
    }
}
