//! Commands for the reader to paste. The gate never runs them. Every word is quoted for the shell.

use serde_json::{Value, json};

use crate::k8s::registration::Registration;
use crate::k8s::text::shell_word;
use crate::k8s::webhook::{Kind, Webhook};
use crate::readiness::cause::PatchCommand;

/// The flags that chose the cluster, so that each command goes to the same one.
#[derive(Clone, Copy)]
pub struct Kubectl<'a>(pub &'a [String]);

impl Kubectl<'_> {
    pub fn command(self, words: &[&str]) -> String {
        let words = self
            .0
            .iter()
            .map(String::as_str)
            .chain(words.iter().copied());
        words.fold("kubectl".into(), |line, word| {
            line + " " + &shell_word(word)
        })
    }

    pub fn in_namespace(self, namespace: &str, words: &[&str]) -> String {
        self.command(&[&["-n", namespace], words].concat())
    }

    /// `TYPE/NAME` is one word, so a name cannot be taken for a flag.
    pub fn on(self, verb: &str, registration: &Registration, flags: &[&str]) -> String {
        let object = format!(
            "{}/{}",
            registration.kind.object_kind().to_lowercase(),
            registration.name()
        );
        self.command(&[&[verb, &object], flags].concat())
    }

    /// Each generation has its own file, so that a later report's backup keeps an earlier one.
    pub fn backup(self, registration: &Registration) -> String {
        let generation = match registration.metadata.generation {
            ..=1 => String::new(),
            later => format!("_{later}"),
        };
        let file = format!(
            "{}-{}{generation}.yaml",
            registration.kind.short_name(),
            registration.name()
        );
        format!(
            "{} > {}",
            self.on("get", registration, &["-o", "yaml"]),
            shell_word(&file)
        )
    }

    pub fn patch(self, registration: &Registration, operations: Vec<Value>) -> PatchCommand {
        let start = self.on("patch", registration, &["--type=json", "-p"]);
        PatchCommand { start, operations }
    }
}

/// Where a webhook is in its registration, as a JSON pointer, and the operation that makes a patch
/// fail if the list has changed meanwhile.
pub fn entry(registration: &Registration, webhook: &Webhook) -> (String, Vec<Value>) {
    match registration.kind {
        Kind::Mutating | Kind::Validating => {
            let index = registration
                .webhooks
                .iter()
                .position(|entry| entry.name == webhook.name)
                .unwrap_or_default();
            let guard = json!({"op": "test", "path": format!("/webhooks/{index}/name"), "value": webhook.name});
            (format!("/webhooks/{index}"), vec![guard])
        }
        Kind::Conversion => ("/spec/conversion/webhook".into(), Vec::new()),
        Kind::ApiService => ("/spec".into(), Vec::new()),
    }
}

/// The JSON pointer of a webhook's `caBundle`, with the same guard.
pub fn ca_bundle(registration: &Registration, webhook: &Webhook) -> (String, Vec<Value>) {
    let (entry, guard) = entry(registration, webhook);
    let field = if registration.kind == Kind::ApiService {
        "caBundle"
    } else {
        "clientConfig/caBundle"
    };
    (format!("{entry}/{field}"), guard)
}
