//! What has become of each object, and that as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::Serialize;

use crate::bundle::show::JsonObject;
use crate::bundle::{Plan, StepId};
use crate::k8s::text::{counted, listed};
use crate::output::{Style, text};
use crate::readiness::cause::FindingStatus;
use crate::readiness::report::{Report, WebhookReport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Configured,
    Unchanged,
    /// What was there before could not be read.
    Applied,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Pending,
    /// Its write is under way.
    Sent,
    /// Its last write drew no answer.
    Unanswered,
    Applied(Change),
    Refused(String),
}

/// What a step is waiting for.
pub enum Hold {
    Webhooks(Report),
    Words(String),
}

pub struct Outcome {
    /// For each object.
    pub fates: Vec<Fate>,
    pub applied: usize,
    pub holds: BTreeMap<StepId, Hold>,
    pub warnings: Vec<String>,
}

impl Fate {
    /// kubectl's word for it, where it has one.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Applied(Change::Created) => "created",
            Self::Applied(Change::Configured) => "configured",
            Self::Applied(Change::Unchanged) => "unchanged",
            Self::Applied(Change::Applied) => "serverside-applied",
            Self::Refused(_) => "refused",
            Self::Sent | Self::Unanswered => "unknown",
            Self::Pending => "not-applied",
        }
    }
}

impl Hold {
    /// Whether it says what is wrong, and not only that an answer is on its way.
    pub fn has_cause(&self) -> bool {
        let is_settled = |webhook: &WebhookReport| {
            webhook
                .status()
                .is_some_and(|it| it != FindingStatus::Pending)
        };
        match self {
            Self::Webhooks(report) => report.webhooks.iter().any(is_settled),
            Self::Words(_) => true,
        }
    }

    /// In one line.
    pub fn summary(&self) -> String {
        let report = match self {
            Self::Words(words) => return words.clone(),
            Self::Webhooks(report) => report,
        };
        let unready = report.webhooks.iter().filter(|webhook| !webhook.ready);
        let Some(first) = unready.min_by_key(|it| it.status() == Some(FindingStatus::Pending))
        else {
            return "its webhooks are being tried".into();
        };
        let (who, message) = (
            text::who(&[first]),
            first.message.as_deref().unwrap_or_default(),
        );
        match first.cause {
            Some(cause) if self.has_cause() => format!("{who}: {cause}: {message}"),
            _ => format!("{who}: {message}"),
        }
    }
}

impl Outcome {
    pub fn new(objects: usize) -> Self {
        Self {
            fates: vec![Fate::Pending; objects],
            applied: 0,
            holds: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    pub fn settle(&mut self, step: StepId, fate: Fate) {
        self.applied += usize::from(matches!(fate, Fate::Applied(_)));
        self.fates[step] = fate;
    }

    /// Whether every object is applied. A target that nothing follows must have passed too.
    pub fn is_complete(&self) -> bool {
        self.applied == self.fates.len() && self.holds.is_empty()
    }

    /// Why each object is not applied, if it is not.
    fn reasons(&self, plan: &Plan) -> Vec<Option<String>> {
        let is_refused = |step: StepId| matches!(self.fates.get(step), Some(Fate::Refused(_)));
        // For each step, the refused or waiting step that keeps it from being done.
        let mut obstacles: Vec<Option<StepId>> = vec![None; plan.steps.len()];
        for &step in &plan.order {
            let earlier = plan.steps[step]
                .after
                .iter()
                .filter_map(|edge| obstacles[edge.from]);
            let own = (is_refused(step) || self.holds.contains_key(&step)).then_some(step);
            obstacles[step] = earlier.max_by_key(|step| is_refused(*step)).or(own);
        }
        let reason = |(step, fate): (StepId, &Fate)| {
            Some(match (fate, obstacles[step]) {
                (Fate::Applied(_), _) => return None,
                (Fate::Refused(why), _) => why.clone(),
                (_, Some(other)) if is_refused(other) => {
                    format!("it comes after {}, which was refused", plan.describe(other))
                }
                (_, Some(other)) if other != step => {
                    format!("it waits until {}", plan.describe(other))
                }
                (_, Some(_)) => self.holds.get(&step)?.summary(),
                (Fate::Pending, None) => "its turn had not come".into(),
                (Fate::Sent | Fate::Unanswered, None) => "the API server had not answered".into(),
            })
        };
        self.fates.iter().enumerate().map(reason).collect()
    }

    /// Every webhook that something still waits for, once.
    pub fn webhooks(&self) -> Report {
        let (mut all, mut seen) = (Report::empty(), BTreeSet::new());
        for hold in self.holds.values() {
            if let Hold::Webhooks(report) = hold {
                let unready = report.webhooks.iter().filter(|webhook| !webhook.ready);
                all.webhooks
                    .extend(unready.filter(|it| seen.insert(it.id())).cloned());
            }
        }
        all
    }

    /// What was not applied and why. The causes come last, so that the tail of a log has them.
    pub fn text(&self, plan: &Plan, style: Style) -> String {
        let (mut text, mut errors) = (String::new(), BTreeMap::<String, Vec<String>>::new());
        for (step, reason) in self.reasons(plan).into_iter().enumerate() {
            let Some(reason) = reason else { continue };
            let name = plan.objects[step].kubectl_name();
            let state = match self.fates[step] {
                Fate::Sent | Fate::Unanswered => "may not be applied",
                _ => "not applied",
            };
            let is_error = matches!(self.fates[step], Fate::Refused(_))
                || matches!(self.holds.get(&step), Some(Hold::Words(_)));
            if is_error {
                let _ = writeln!(text, "{name} {state}");
                errors.entry(reason).or_default().push(plan.describe(step));
            } else {
                let _ = writeln!(text, "{name} {state}: {reason}");
            }
        }
        let total = counted(self.fates.len(), "object");
        let _ = writeln!(
            text,
            "\napplied {} of {total}; it is safe to run this again",
            self.applied
        );
        for (step, hold) in self.holds.range(self.fates.len()..) {
            if let Hold::Words(why) = hold {
                let _ = writeln!(
                    text,
                    "error: gave up waiting until {}: {why}",
                    plan.describe(*step)
                );
            }
        }
        for (why, objects) in errors {
            let _ = writeln!(text, "error: {}: {why}", listed(objects));
        }
        text + &text::causes(&self.webhooks(), style)
    }

    pub fn json(&self, plan: &Plan, elapsed_seconds: f64) -> String {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a> {
            applied: bool,
            elapsed_seconds: f64,
            objects: Vec<Entry<'a>>,
            webhooks: Vec<WebhookReport>,
            waits: Vec<String>,
            warnings: Vec<&'a String>,
        }
        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(flatten)]
            object: JsonObject<'a>,
            result: &'static str,
            message: Option<String>,
        }
        let each = plan.objects.iter().zip(&self.fates).zip(self.reasons(plan));
        let objects = each.map(|((object, fate), message)| Entry {
            object: JsonObject::from(object),
            result: fate.word(),
            message,
        });
        let waits = self.holds.range(self.fates.len()..);
        let waits =
            waits.map(|(step, hold)| format!("{}: {}", plan.describe(*step), hold.summary()));
        let json = Json {
            applied: self.is_complete(),
            elapsed_seconds,
            objects: objects.collect(),
            webhooks: self.webhooks().webhooks,
            waits: waits.collect(),
            warnings: plan.warnings.iter().chain(&self.warnings).collect(),
        };
        serde_json::to_string_pretty(&json).unwrap_or_default() + "\n"
    }
}
