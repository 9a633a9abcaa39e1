//! The options that say which webhooks an install waits for.

use clap::Args;

use crate::bundle::Selection;
use crate::gate::Builder;
use crate::k8s::{Error, target};

#[derive(Args)]
pub struct Webhooks {
    /// A webhook that registers itself at run time, which no manifest shows
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    /// Do not wait for these targets, or for the webhooks with these names
    #[arg(
        long,
        value_name = "TARGET",
        value_delimiter = ',',
        env = "WEBHOOK_AWAIT_EXCLUDE"
    )]
    pub exclude: Vec<String>,
    /// Do not wait for the webhooks with failurePolicy: Ignore
    #[arg(long, env = "WEBHOOK_AWAIT_SKIP_FAIL_OPEN")]
    pub skip_fail_open: bool,
}

impl Webhooks {
    /// A builder refuses to go without a target, and each question about a bundle brings its own.
    pub fn builder(&self) -> Builder {
        let builder = Builder::default().all().skip_fail_open(self.skip_fail_open);
        self.exclude
            .iter()
            .fold(builder, |builder, target| builder.exclude(target))
    }

    pub fn selection(&self) -> Result<Selection, Error> {
        let mut excluded = Vec::new();
        for word in &self.exclude {
            excluded.extend(target::parse(std::slice::from_ref(word))?);
        }
        Ok(Selection {
            targets: target::parse(&self.targets)?,
            excluded,
            skip_fail_open: self.skip_fail_open,
        })
    }
}
