//! A Helm command that looks up the kinds of a release, and the commands that print the same objects.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use crate::deploy::proxy::command::{CommandLine, Program, Words};

/// The flags that `helm template` lacks, or that would make it write to the cluster or to a file.
const NOT_FOR_TEMPLATE: &str = "cleanup-on-fail debug dry-run hide-secret history-max install \
    output reset-then-reuse-values reset-values reuse-values server-side kubeconfig";
const SETTERS: [&str; 5] = ["set", "set-file", "set-json", "set-literal", "set-string"];
/// The kinds whose objects define other kinds.
const DEFINING_KINDS: [&str; 2] = ["CustomResourceDefinition", "ConstraintTemplate"];
/// Past either, a chart is rendered without being searched any further.
const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Install,
    Upgrade,
    Rollback,
    Uninstall,
}

#[derive(Clone)]
pub struct Invocation {
    pub program: OsString,
    pub verb: Verb,
    /// `None` if Helm is to generate it.
    pub release: Option<String>,
    pub namespace: String,
    /// The chart, or the revision to roll back to. It is empty if there is none.
    pub source: String,
    words: Words,
}

impl Invocation {
    /// `namespace` is that of the kubeconfig.
    pub fn of(command: &CommandLine, namespace: &str) -> Option<Self> {
        let positionals: Vec<&str> =
            (command.words.positionals.iter().map(|word| &**word)).collect();
        let (verb, release, source) = match positionals[..] {
            _ if command.kind != Program::Helm || command.words.is_on("help") => return None,
            ["install", chart] => (Verb::Install, None, chart),
            ["install", release, chart] => (Verb::Install, Some(release), chart),
            ["upgrade", release, chart] => (Verb::Upgrade, Some(release), chart),
            ["rollback", release] => (Verb::Rollback, Some(release), ""),
            ["rollback", release, revision] => (Verb::Rollback, Some(release), revision),
            ["uninstall" | "un" | "delete" | "del", release] => {
                (Verb::Uninstall, Some(release), "")
            }
            _ => return None,
        };
        Some(Self {
            program: command.program.clone(),
            verb,
            release: release.map(String::from),
            namespace: command
                .helm_namespace
                .as_deref()
                .unwrap_or(namespace)
                .into(),
            source: source.into(),
            words: command.words.clone(),
        })
    }

    /// The arguments of a `helm get` for this release.
    pub fn get(&self, what: &[&str]) -> Vec<String> {
        let release = self.release.as_deref().unwrap_or_default();
        let arguments = [
            &["get"],
            what,
            &["--namespace", &self.namespace, "--", release],
        ]
        .concat();
        arguments.into_iter().map(String::from).collect()
    }

    /// Whether an upgrade starts from the values of the last revision.
    pub fn reuses_values(&self) -> bool {
        let is_given = |name: &&str| self.words.values(name).next().is_some();
        let has_values = SETTERS.iter().chain(&["values"]).any(is_given);
        let is_on = |name| self.words.is_on(name);
        !is_on("reset-values")
            && (is_on("reuse-values") || is_on("reset-then-reuse-values") || !has_values)
    }

    /// The files that values come from. `-` is standard input.
    fn value_files(&self) -> impl Iterator<Item = &str> {
        let lists = |name| self.words.values(name).flat_map(|list| list.split(','));
        let set = lists("set-file").filter_map(|pair| Some(pair.split_once('=')?.1));
        lists("values").chain(set).map(str::trim)
    }

    pub fn reads_standard_input(&self) -> bool {
        self.value_files().any(|file| file == "-")
    }

    /// Whether values come from something that can be read only once, as with `-f <(...)`.
    pub fn reads_a_pipe(&self) -> bool {
        let is_pipe = |file: &str| {
            file.starts_with("/dev/") || fs::metadata(file).is_ok_and(|found| !found.is_file())
        };
        self.value_files()
            .any(|file| file != "/dev/null" && is_pipe(file))
    }

    /// The arguments of `helm template`. `first` goes ahead of the user's flags, which override it.
    pub fn template(&self, first: Vec<String>) -> Vec<String> {
        let mut arguments = vec!["template".to_owned()];
        arguments.extend(first);
        for flag in &self.words.flags {
            if NOT_FOR_TEMPLATE
                .split_whitespace()
                .all(|name| name != flag.name)
            {
                arguments.push(match &flag.value {
                    Some(value) => format!("--{}={value}", flag.name),
                    None => format!("--{}", flag.name),
                });
            }
        }
        arguments.push("--".into());
        arguments.extend(self.release.clone());
        arguments.push(self.source.clone());
        arguments
    }

    /// Rendering takes a good part of the time of a small install, so a chart on disk that never
    /// names such a kind is spared it. This reads files, so it can block.
    pub fn may_define_a_kind(&self) -> bool {
        let mut flags = self.words.flags.iter();
        if flags.any(|flag| {
            matches!(&*flag.name, "repo" | "post-renderer" | "dependency-update")
                || flag
                    .value
                    .as_ref()
                    .is_some_and(|value| names_a_definition(value))
        }) {
            return true;
        }
        let mut pending = vec![PathBuf::from(&self.source)];
        if !self.reads_a_pipe() {
            pending.extend(
                self.value_files()
                    .filter(|file| *file != "-")
                    .map(PathBuf::from),
            );
        }
        for _ in 0..MOST_FILES {
            let Some(path) = pending.pop() else {
                return false;
            };
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) if file_names_a_definition(&path) != Some(false) => return true,
                Err(_) => {}
            }
        }
        true
    }
}

fn names_a_definition(text: &str) -> bool {
    DEFINING_KINDS.iter().any(|kind| text.contains(kind))
}

/// `None` if it cannot be told, as of a chart in a repository.
fn file_names_a_definition(path: &Path) -> Option<bool> {
    if !fs::metadata(path).ok()?.is_file() {
        return None;
    }
    let whole = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        let length = source.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        ((length as u64) < MOST_BYTES).then_some(bytes)
    };
    let bytes = whole(&mut fs::File::open(path).ok()?)?;
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Some(names_a_definition(&String::from_utf8_lossy(&bytes)));
    }
    let archive = whole(&mut GzDecoder::new(&*bytes))?;
    let text = String::from_utf8_lossy(&archive);
    // An archive inside an archive is not opened.
    Some(names_a_definition(&text) || text.contains(".tgz\0"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::proxy::command::tests::parse;

    fn install(line: &str) -> Invocation {
        Invocation::of(&parse(line).unwrap(), "default").unwrap()
    }

    #[test]
    fn renders_with_the_flags_that_template_has() {
        let line =
            "helm -nshop upgrade -if - r --history-max 3 c --server-side true -o json --wait";
        let upgrade = install(line);
        assert_eq!(
            upgrade.template(vec!["-a=x".into()]).join(" "),
            "template -a=x --namespace=shop --values=- --wait -- r c"
        );
        assert!(upgrade.reads_standard_input() && !upgrade.reuses_values());
        assert_eq!(upgrade.namespace, "shop");
        assert_eq!(
            install("helm install --server-side r c").release.unwrap(),
            "r"
        );
        assert!(install("helm upgrade r c").reuses_values());
        assert_eq!(
            install("helm un --cascade orphan r")
                .get(&["manifest"])
                .join(" "),
            "get manifest --namespace default -- r"
        );
    }

    #[test]
    fn only_a_chart_on_disk_that_never_file_names_a_definition_is_not_rendered() {
        let chart = tempfile::tempdir().unwrap();
        fs::create_dir(chart.path().join("templates")).unwrap();
        let template = chart.path().join("templates/a.yaml");
        fs::write(&template, "kind: ConfigMap").unwrap();
        let line = format!("helm install r {}", chart.path().display());
        assert!(!install(&line).may_define_a_kind());
        assert!(install(&format!("{line} --post-renderer x")).may_define_a_kind());
        assert!(install("helm install r repository/chart").may_define_a_kind());
        fs::write(&template, "kind: CustomResourceDefinition").unwrap();
        assert!(install(&line).may_define_a_kind());
    }
}
