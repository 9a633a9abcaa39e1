//! From verdicts to the public report. Text from outside is made printable here.

use std::time::Duration;

use crate::k8s::text::printable;
use crate::k8s::webhook::{Destination, Endpoint, Kind};
use crate::readiness::cause::{Cause, Finding, FindingStatus, Stage};
use crate::readiness::judge::Verdict;
use crate::readiness::options::Location;
use crate::readiness::report::{
    ApiServers, EndpointReport, Excluded, Mark, Proof, Report, ServiceReport, WebhookReport,
};
use crate::readiness::resolve::Resolution;

pub fn report(
    verdicts: &[Verdict],
    resolution: &Resolution,
    location: &Location,
    elapsed: Duration,
) -> Report {
    let servers = &resolution.servers;
    let excluded = |(kind, configuration, name): &(Kind, String, String)| Excluded {
        kind: *kind,
        configuration: printable(configuration),
        name: printable(name),
    };
    let mut report = Report {
        excluded: resolution.left_out.iter().map(excluded).collect(),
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
    let (entry, webhook) = (&verdict.entry, verdict.entry.webhook.as_ref());
    let finding = verdict
        .finding
        .clone()
        .map(|finding| worded(finding, location));
    let endpoint = |endpoint: &Endpoint| EndpointReport {
        pod: endpoint.pod.as_ref().map(|pod| printable(&pod.name)),
        address: endpoint.address,
        ready: endpoint.ready,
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
        message: finding.as_ref().map(|finding| {
            [std::slice::from_ref(&finding.message), &finding.details]
                .concat()
                .join("; ")
        }),
        failure_policy: webhook
            .filter(|webhook| webhook.coverage().is_some())
            .map(|webhook| {
                if webhook.fails_open() {
                    "Ignore"
                } else {
                    "Fail"
                }
            }),
        service: match webhook.map(|webhook| &webhook.destination) {
            Some(Destination::Service {
                namespace,
                name,
                port,
            }) => Some(ServiceReport {
                namespace: printable(namespace),
                name: printable(name),
                port: *port,
            }),
            _ => None,
        },
        commands: finding
            .iter()
            .flat_map(|finding| finding.commands.clone())
            .collect(),
        stop_gap: finding
            .as_ref()
            .and_then(|finding| finding.stop_gap.as_deref().cloned()),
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
        finding,
        unchecked: verdict.unchecked.as_deref().map(printable),
        webhook: webhook.cloned(),
        expiry: verdict.expiry,
        marks: Stage::ALL.map(|stage| mark(verdict, stage)),
    }
}

fn worded(mut finding: Finding, location: &Location) -> Finding {
    if finding.cause == Cause::ClusterUnreachable && !location.server.is_empty() {
        finding = finding.and(format_args!("the server is {}", location.server));
    }
    let Finding {
        message,
        fix,
        commands,
        details,
        ..
    } = &mut finding;
    for text in [message, fix].into_iter().chain(commands).chain(details) {
        *text = printable(text);
    }
    finding
}

fn mark(verdict: &Verdict, stage: Stage) -> Mark {
    match &verdict.finding {
        Some(finding) if stage > finding.stage => Mark::Untried,
        Some(finding) if stage == finding.stage => match finding.status {
            FindingStatus::Fault => Mark::Failed,
            FindingStatus::Unknown => Mark::Unknown,
            FindingStatus::Pending => Mark::Pending,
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
