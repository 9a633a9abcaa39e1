//! A `helm install` or `helm upgrade`, and the `helm template` that renders the same objects.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use crate::deploy::proxy::command::{Variables, Words};

/// The flags that `helm template` lacks, or that would make it write to the cluster or to a file.
const NOT_FOR_TEMPLATE: &str = "cleanup-on-fail debug dry-run hide-secret history-max install \
    output reset-then-reuse-values reset-values reuse-values server-side kubeconfig";
const SETTERS: [&str; 5] = ["set", "set-file", "set-json", "set-literal", "set-string"];
const CRD: &str = "CustomResourceDefinition";
/// Past either, a chart is rendered without being searched any further.
const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Install {
    /// `None` if Helm is to generate it.
    pub release: Option<String>,
    pub namespace: Option<String>,
    chart: String,
    words: Words,
}

impl Install {
    pub fn of(words: Words, variable: Variables) -> Option<Self> {
        let (release, chart) = match &words.positionals[..] {
            _ if words.is_on("help") => return None,
            [verb, release, chart] if verb == "install" || verb == "upgrade" => {
                (Some(release.clone()), chart.clone())
            }
            [verb, chart] if verb == "install" => (None, chart.clone()),
            _ => return None,
        };
        Some(Self {
            release,
            namespace: words
                .value("namespace")
                .or_else(|| variable("HELM_NAMESPACE")),
            chart,
            words,
        })
    }

    pub fn is_dry_run(&self) -> bool {
        self.words.is_on("dry-run")
    }

    pub fn is_upgrade(&self) -> bool {
        self.words
            .positionals
            .first()
            .is_some_and(|verb| verb == "upgrade")
    }

    pub fn refuses_server_side(&self) -> bool {
        self.words.value("server-side").is_some() && !self.words.is_on("server-side")
    }

    pub fn may_install(&self) -> bool {
        !self.is_upgrade() || self.words.is_on("install")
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
            file.starts_with("/dev/") || fs::metadata(file).is_ok_and(|it| !it.is_file())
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
        arguments.push(self.chart.clone());
        arguments
    }

    /// Rendering takes a good part of the time of a small install, so a chart on disk that never
    /// names the kind is spared it. This reads files, so it can block.
    pub fn may_hold_a_crd(&self) -> bool {
        let mut flags = self.words.flags.iter();
        if flags.any(|flag| {
            matches!(&*flag.name, "repo" | "post-renderer" | "dependency-update")
                || flag.value.as_ref().is_some_and(|value| value.contains(CRD))
        }) {
            return true;
        }
        let mut pending = vec![PathBuf::from(&self.chart)];
        if !self.reads_a_pipe() {
            pending.extend(
                self.value_files()
                    .filter(|it| *it != "-")
                    .map(PathBuf::from),
            );
        }
        for _ in 0..MOST_FILES {
            let Some(path) = pending.pop() else {
                return false;
            };
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) if names_a_crd(&path) != Some(false) => return true,
                Err(_) => {}
            }
        }
        true
    }
}

/// `None` if it cannot be told, as of a chart in a repository.
fn names_a_crd(path: &Path) -> Option<bool> {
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
        return Some(String::from_utf8_lossy(&bytes).contains(CRD));
    }
    let archive = whole(&mut GzDecoder::new(&*bytes))?;
    let text = String::from_utf8_lossy(&archive);
    // An archive inside an archive is not opened.
    Some(text.contains(CRD) || text.contains(".tgz\0"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::proxy::command::tests::parse;

    fn install(line: &str) -> Install {
        parse(line).unwrap().install.unwrap()
    }

    #[test]
    fn renders_with_the_flags_that_template_has() {
        let line =
            "helm -nshop upgrade -if - r --history-max 3 c --server-side true -o json --wait";
        let own = install(line);
        assert_eq!(
            own.template(vec!["-a=x".into()]).join(" "),
            "template -a=x --namespace=shop --values=- --wait -- r c"
        );
        assert!(own.may_install() && own.reads_standard_input() && !own.reuses_values());
        assert_eq!(own.namespace.unwrap(), "shop");
        assert_eq!(
            install("helm install --server-side r c").release.unwrap(),
            "r"
        );
        assert!(install("helm upgrade r c").reuses_values());
        assert!(install("helm install r c --dry-run=server").is_dry_run());
        assert!(!install("helm install r c --dry-run=none").is_dry_run());
        assert!(parse("helm uninstall a b").unwrap().install.is_none());
    }

    #[test]
    fn only_a_chart_on_disk_that_never_names_a_crd_is_not_rendered() {
        let chart = tempfile::tempdir().unwrap();
        fs::create_dir(chart.path().join("templates")).unwrap();
        let template = chart.path().join("templates/a.yaml");
        fs::write(&template, "kind: ConfigMap").unwrap();
        let line = format!("helm install r {}", chart.path().display());
        assert!(!install(&line).may_hold_a_crd());
        assert!(install(&format!("{line} --post-renderer x")).may_hold_a_crd());
        assert!(install("helm install r repository/chart").may_hold_a_crd());
        fs::write(&template, "kind: CustomResourceDefinition").unwrap();
        assert!(install(&line).may_hold_a_crd());
    }
}
