//! Reads the wrapped command line for what would take it past the proxy, or to another cluster.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use crate::k8s::text::printable;
use crate::k8s::{Error, duration};

/// Helm's flags that take a value. Any other word that starts with a dash stands alone.
const HELM_VALUES: &str = "burst-limit ca-file cascade cert-file color colour content-cache description \
    history-max key-file keyring labels name-template namespace output password post-renderer \
    post-renderer-args qps registry-config repo repository-cache repository-config set set-file \
    set-json set-literal set-string timeout username values version";
const HELM_LETTERS: [(char, &str); 7] = [
    ('f', "values"),
    ('g', "generate-name"),
    ('h', "help"),
    ('i', "install"),
    ('l', "labels"),
    ('n', "namespace"),
    ('o', "output"),
];

/// The flags that `run` takes over: the kubeconfig, the context, and who to act as.
const HELM_HONOURED: [&str; 4] = [
    "kubeconfig",
    "kube-context",
    "kube-as-user",
    "kube-as-group",
];
const KUBECTL_HONOURED: [&str; 4] = ["kubeconfig", "context", "as", "as-group"];

/// The flags, with Helm's variables for them, that replace a part of the kubeconfig.
const HELM_REFUSED: [(&str, &str); 5] = [
    ("kube-apiserver", "HELM_KUBEAPISERVER"),
    ("kube-token", "HELM_KUBETOKEN"),
    ("kube-ca-file", "HELM_KUBECAFILE"),
    ("kube-tls-server-name", "HELM_KUBETLS_SERVER_NAME"),
    (
        "kube-insecure-skip-tls-verify",
        "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
    ),
];
const KUBECTL_REFUSED: &str = "server s token cluster user username password certificate-authority \
    client-certificate client-key tls-server-name insecure-skip-tls-verify";

/// Looks up a variable. One that is empty counts as unset.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct CommandLine {
    pub(super) program: OsString,
    /// As given, less `--kubeconfig`.
    pub(super) arguments: Vec<OsString>,
    pub kubeconfig: Option<OsString>,
    pub context: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub(super) kind: Program,
    pub(super) words: Words,
    pub(super) helm_timeout: Option<Duration>,
    pub(super) helm_namespace: Option<String>,
}

#[derive(Clone)]
pub struct Flag {
    /// The long name, without dashes.
    pub name: String,
    pub value: Option<String>,
    /// The arguments that it takes up.
    span: Range<usize>,
}

/// A command line taken apart. It may hold passwords, so no value is ever printed.
#[derive(Clone, Default)]
pub struct Words {
    pub flags: Vec<Flag>,
    pub positionals: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Helm,
    Kubectl,
    /// It may run Helm or kubectl in turn, as helmfile, `env` and a shell do.
    Other,
}

impl CommandLine {
    pub fn parse(mut arguments: Vec<OsString>, variable: Variables) -> Result<Self, Error> {
        if arguments.is_empty() {
            return Err(Error::option("COMMAND", "name one after --"));
        }
        let program = arguments.remove(0);
        let kind = Program::of(Path::new(&program));
        let lossy = |word: &OsString| word.to_string_lossy().into_owned();
        let texts: Vec<String> = arguments.iter().map(lossy).collect();
        let words = Words::split(&texts, kind);
        refuse_other_clusters(&words, kind, variable)?;

        let ([kubeconfig, context, user, group], variable) = match kind {
            Program::Kubectl => (KUBECTL_HONOURED, &(|_: &str| None) as Variables),
            _ => (HELM_HONOURED, variable),
        };
        let mut groups: Vec<String> = words.values(group).map(String::from).collect();
        if let (true, Some(list)) = (groups.is_empty(), variable("HELM_KUBEASGROUPS")) {
            groups = list
                .trim_matches(',')
                .split(',')
                .map(String::from)
                .collect();
        }
        let mut kubeconfigs = words.flags.iter().filter(|flag| flag.name == kubeconfig);
        for flag in kubeconfigs.clone().rev() {
            arguments.drain(flag.span.clone());
        }
        let timeout = words.value("timeout").filter(|_| kind == Program::Helm);
        let timeout = timeout.and_then(|text| duration::parse(&text).ok());
        Ok(Self {
            program,
            arguments,
            kubeconfig: kubeconfigs
                .next_back()
                .and_then(|flag| flag.value.clone())
                .map(OsString::from),
            context: words
                .value(context)
                .or_else(|| variable("HELM_KUBECONTEXT")),
            user: words.value(user).or_else(|| variable("HELM_KUBEASUSER")),
            groups,
            kind,
            helm_timeout: timeout.filter(|timeout| !timeout.is_zero()),
            helm_namespace: (words.value("namespace")).or_else(|| variable("HELM_NAMESPACE")),
            words,
        })
    }
}

impl Program {
    fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // helm3, helm-4.2.0 and kubectl.1.34 are the same programs.
        match name.trim_end_matches(|c: char| c.is_ascii_digit() || "-_.v".contains(c)) {
            "helm" => Self::Helm,
            "kubectl" | "oc" => Self::Kubectl,
            _ => Self::Other,
        }
    }

    fn takes_a_value(self, name: &str, positionals: &[String]) -> bool {
        match self {
            Self::Kubectl => KUBECTL_HONOURED.contains(&name),
            _ if HELM_HONOURED.contains(&name) => true,
            Self::Other => false,
            // It is a switch for `install`.
            Self::Helm if name == "server-side" => {
                positionals.first().is_some_and(|verb| verb != "install")
            }
            Self::Helm => HELM_VALUES.split_whitespace().any(|known| known == name),
        }
    }
}

impl Words {
    fn split(arguments: &[String], program: Program) -> Self {
        let (mut words, mut next) = (Self::default(), 0);
        while let Some(word) = arguments.get(next) {
            let start = next;
            next += 1;
            let named = match word.as_str() {
                // Whatever another program runs in turn may come after it.
                "--" if program == Program::Other => continue,
                "--" => {
                    words.positionals.extend_from_slice(&arguments[next..]);
                    break;
                }
                _ => names(word, program),
            };
            if named.is_empty() {
                words.positionals.push(word.clone());
            }
            for (name, mut value) in named {
                if value.is_none() && program.takes_a_value(&name, &words.positionals) {
                    value = arguments.get(next).cloned();
                    next = arguments.len().min(next + 1);
                }
                let span = start..next;
                words.flags.push(Flag { name, value, span });
            }
        }
        words
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.flags.iter().filter(move |flag| flag.name == name);
        named.filter_map(|flag| flag.value.as_deref())
    }

    /// The last one counts, and an empty one is none.
    pub fn value(&self, name: &str) -> Option<String> {
        let last = self.values(name).last();
        last.filter(|value| !value.is_empty()).map(String::from)
    }

    pub fn is_on(&self, name: &str) -> bool {
        let last = self.flags.iter().rfind(|flag| flag.name == name);
        last.is_some_and(|flag| !flag.value.as_deref().is_some_and(is_off))
    }
}

fn is_off(value: &str) -> bool {
    ["false", "f", "0", "none"].contains(&&*value.to_ascii_lowercase())
}

/// The flags in one word, each with the value that is joined to it: `--a=b`, `-if`, `-nshop`.
fn names(word: &str, program: Program) -> Vec<(String, Option<String>)> {
    if let Some(long) = word.strip_prefix("--") {
        return match long.split_once('=') {
            Some((name, value)) => vec![(name.into(), Some(value.into()))],
            None => vec![(long.into(), None)],
        };
    }
    let (mut found, mut letters) = (Vec::new(), word.strip_prefix('-').unwrap_or("").chars());
    while let Some(letter) = letters.next() {
        let long = HELM_LETTERS.iter().find(|(short, _)| *short == letter);
        let name = match long {
            Some((_, long)) if program == Program::Helm => (*long).to_owned(),
            _ => letter.to_string(),
        };
        let rest = letters.as_str();
        let is_switch = program == Program::Helm && !program.takes_a_value(&name, &[]);
        if rest.is_empty() || (is_switch && !rest.starts_with('=')) {
            found.push((name, None));
        } else {
            found.push((name, Some(rest.strip_prefix('=').unwrap_or(rest).into())));
            break;
        }
    }
    found
}

fn refuse_other_clusters(
    words: &Words,
    program: Program,
    variable: Variables,
) -> Result<(), Error> {
    let refuse = |what: String| {
        let reason = format!(
            "{} would take it past the proxy; put that in a kubeconfig, and pass --kubeconfig to run",
            printable(&what)
        );
        Err(Error::option("COMMAND", reason))
    };
    if program == Program::Kubectl {
        let mut refused = KUBECTL_REFUSED.split_whitespace();
        // `kubectl create secret` and `create rolebinding` use these names for their own data.
        let is_create = words.positionals.iter().any(|word| word == "create");
        let is_data = |name: &str| is_create && matches!(name, "user" | "username" | "password");
        return match refused.find(|name| words.is_on(name) && !is_data(name)) {
            Some("s") => refuse("-s".into()),
            Some(name) => refuse(format!("--{name}")),
            None => Ok(()),
        };
    }
    for (flag, name) in HELM_REFUSED {
        if words.is_on(flag) {
            return refuse(format!("--{flag}"));
        } else if variable(name).is_some_and(|value| !is_off(&value)) {
            return refuse(name.into());
        }
    }
    if program == Program::Other {
        // A flag inside a script cannot be taken out of it.
        let marks = [
            "--kubeconfig",
            "--kube-apiserver",
            "HELM_KUBEAPISERVER=",
            "KUBECONFIG=",
        ];
        let is_there = |mark: &&str| words.positionals.iter().any(|word| word.contains(mark));
        if let Some(mark) = marks.into_iter().find(is_there) {
            return refuse(mark.into());
        }
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The line may start with variables, as in a shell.
    pub fn parse(line: &str) -> Result<CommandLine, Error> {
        let words: Vec<&str> = line.split(' ').collect();
        let (variables, words) =
            words.split_at(words.iter().take_while(|it| it.contains('=')).count());
        let variable = |name: &str| {
            let found = variables
                .iter()
                .find_map(|it| it.strip_prefix(&format!("{name}=")));
            found.map(String::from)
        };
        CommandLine::parse(words.iter().map(OsString::from).collect(), &variable)
    }

    #[test]
    fn takes_over_the_kubeconfig_the_context_and_the_identity() {
        for line in [
            "helm --kubeconfig a list --kubeconfig=k --kube-context c --kube-as-user u",
            "HELM_KUBECONTEXT=c HELM_KUBEASUSER=x /bin/helm3 list --kubeconfig k --kube-as-user=u",
            "HELM_KUBECONTEXT=x kubectl apply --context c --as u --kubeconfig k",
            "timeout 5 -- helmfile --kube-context=c sync --kubeconfig k --kube-as-user u",
        ] {
            let command = parse(line).unwrap();
            assert_eq!(command.kubeconfig.unwrap(), "k", "{line}");
            assert_eq!(
                (command.context.unwrap(), command.user.unwrap()),
                ("c".into(), "u".into())
            );
            let left = command.arguments.join(" ".as_ref()).into_string().unwrap();
            assert!(
                !left.contains("kubeconfig") && !left.contains(" k"),
                "{left}"
            );
        }
    }

    #[test]
    fn a_value_is_not_taken_for_a_flag() {
        for line in [
            "helm install r c --description --kube-token",
            "helm install r c --kube-insecure-skip-tls-verify=false",
            "kubectl exec p -- cat --kubeconfig x --server y",
            "kubectl create rolebinding b --user u",
            "kubectl apply --server-side -f x",
        ] {
            assert_eq!(parse(line).unwrap().kubeconfig, None, "{line}");
        }
    }

    #[test]
    fn refuses_what_would_go_past_the_proxy_without_quoting_it() {
        for (line, named) in [
            (
                "helm list --kube-apiserver https://hunter2",
                "--kube-apiserver",
            ),
            ("helm list --kube-token=hunter2", "--kube-token"),
            ("HELM_KUBETOKEN=hunter2 helmfile sync", "HELM_KUBETOKEN"),
            ("kubectl -shttps://hunter2 apply", "-s"),
            ("kubectl apply --user hunter2", "--user"),
            ("env KUBECONFIG=hunter2 helm list", "KUBECONFIG="),
            ("sh -c helm\t--kubeconfig\thunter2", "--kubeconfig"),
        ] {
            let error = parse(line).err().unwrap().to_string();
            assert!(
                error.starts_with(&format!("COMMAND: {named} would")),
                "{error}"
            );
            assert!(!error.contains("hunter2"));
        }
    }
}
