//! The first release's subcommands, targets, flags and variables.

use super::site::Site;

/// With no cluster, a command line that is understood ends with this status.
const UNDERSTOOD: i32 = 3;
const REFUSED: i32 = 2;

/// The flags of `wait`, `check` and `rbac` that take a value: spellings, variable, good values and a bad one.
#[rustfmt::skip]
const VALUED: [(&str, &str, &str, &str); 14] = [
    ("--selector -l", "WEBHOOK_AWAIT_SELECTOR", "a=b a!=b,c !a", "a=("),
    ("--filename -f", "WEBHOOK_AWAIT_FILENAME", "object.yaml tree/branch", "absent.yaml"),
    ("--webhook", "WEBHOOK_AWAIT_WEBHOOK", "a.example.com a.example.com,b.example.com", "A_"),
    ("--namespace -n", "WEBHOOK_AWAIT_NAMESPACE", "ns", "A_"),
    ("--dial", "WEBHOOK_AWAIT_DIAL", "auto direct port-forward none", "x"),
    ("--timeout", "WEBHOOK_AWAIT_TIMEOUT", "0 30000ms 90s 1.5m 1h30m", "x"),
    ("--stable-for", "WEBHOOK_AWAIT_STABLE_FOR", "0s 5s", "x"),
    ("--min-ready", "WEBHOOK_AWAIT_MIN_READY", "1 3", "0"),
    ("--require", "WEBHOOK_AWAIT_REQUIRE", "called routed direct", "x"),
    ("--probe", "WEBHOOK_AWAIT_PROBE", "object.yaml tree/branch", "absent.yaml"),
    ("--expect", "WEBHOOK_AWAIT_EXPECT", "answer allow deny", "x"),
    ("--probe-resource", "WEBHOOK_AWAIT_PROBE_RESOURCE", "configmaps deployments.apps", "secrets"),
    ("--probe-namespace", "WEBHOOK_AWAIT_PROBE_NAMESPACE", "ns", "A_"),
    ("--output -o", "WEBHOOK_AWAIT_OUTPUT", "text json", "x"),
];

/// Those that take none.
const SWITCHES: [(&str, &str); 5] = [
    ("--all", "WEBHOOK_AWAIT_ALL"),
    ("--recursive -R", "WEBHOOK_AWAIT_RECURSIVE"),
    ("--ignore-rollout", "WEBHOOK_AWAIT_IGNORE_ROLLOUT"),
    ("--quiet -q", "WEBHOOK_AWAIT_QUIET"),
    ("--verbose -v", "WEBHOOK_AWAIT_VERBOSE"),
];

const DEFAULTS: [(&str, &str); 7] = [
    ("--dial", "auto"),
    ("--timeout", "4m"),
    ("--stable-for", "0s"),
    ("--min-ready", "1"),
    ("--on-timeout", "fail"),
    ("--expect", "answer"),
    ("--output", "text"),
];

/// Each with the status that it ends with here.
const SUBCOMMANDS: [(&str, i32); 3] = [
    ("wait vwc/a", UNDERSTOOD),
    ("check vwc/a", UNDERSTOOD),
    ("rbac vwc/a --probe-resource pods", 0),
];

#[test]
fn each_subcommand_takes_every_flag_under_each_spelling() {
    let site = Site::new();
    for (subcommand, status) in SUBCOMMANDS {
        // The long spellings, and then the short ones.
        for which in 0..2 {
            let spelt = |spellings: &'static str| spellings.split(' ').nth(which);
            let valued = VALUED.iter().filter_map(|(spellings, _, values, _)| {
                Some(format!(
                    "{} {}",
                    spelt(spellings)?,
                    values.split(' ').next()?
                ))
            });
            let switches = SWITCHES
                .iter()
                .filter_map(|(spellings, _)| spelt(spellings));
            let flags: Vec<String> = valued.chain(switches.map(String::from)).collect();
            site.exits(status, &format!("{subcommand} {}", flags.join(" ")));
        }
    }
}

#[test]
fn every_flag_takes_its_values() {
    let site = Site::new();
    for (spellings, _, values, bad) in VALUED {
        let flag = spellings.split(' ').next().unwrap();
        for value in values.split(' ') {
            site.exits(UNDERSTOOD, &format!("wait vwc/a {flag}={value}"));
        }
        site.exits(REFUSED, &format!("wait vwc/a {flag}={bad}"));
    }
}

#[test]
fn every_variable_is_read_and_loses_to_its_flag() {
    let site = Site::new();
    for (spellings, variable, values, bad) in VALUED {
        let [flag, good] = [spellings, values].map(|all| all.split(' ').next().unwrap());
        site.exits(REFUSED, &format!("{variable}={bad} wait vwc/a"));
        for line in [
            format!("{variable}={good} wait vwc/a"),
            format!("{variable}= wait vwc/a"),
            format!("{variable}={bad} wait vwc/a {flag} {good}"),
        ] {
            site.exits(UNDERSTOOD, &line);
        }
    }
    for (_, variable) in SWITCHES {
        site.exits(REFUSED, &format!("{variable}=perhaps wait vwc/a"));
        for word in ["true", "0", "yes", ""] {
            site.exits(UNDERSTOOD, &format!("{variable}={word} wait vwc/a"));
        }
    }
}

#[test]
fn the_defaults_stay() {
    let help = Site::new().exits(0, "wait --help").stdout;
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for (flag, default) in DEFAULTS {
        let (_, entry) = help.split_once(&format!(" {flag} <")).expect(flag);
        let (_, shown) = entry.split_once("[default: ").expect(flag);
        assert!(shown.starts_with(&format!("{default}]")), "{flag}: {shown}");
    }
}

#[test]
fn a_repeated_flag_overrides_itself_or_adds_to_its_list() {
    let site = Site::new();
    site.exits(UNDERSTOOD, "wait vwc/a -o text -o json -n a -n b")
        .json();
    site.exits(UNDERSTOOD, "wait -f object.yaml -f tree/branch");
    site.exits(REFUSED, "wait -f absent.yaml -f object.yaml");
}

#[test]
fn recursive_reads_the_folders_below() {
    let site = Site::new();
    site.exits(REFUSED, "wait -f tree");
    site.exits(UNDERSTOOD, "wait -f tree -R");
    site.exits(UNDERSTOOD, "WEBHOOK_AWAIT_RECURSIVE=true wait -f tree");
}

#[test]
fn on_timeout_picks_the_status() {
    let site = Site::new();
    site.exits(UNDERSTOOD, "wait vwc/a --on-timeout fail");
    for line in [
        "wait vwc/a -o json --on-timeout continue",
        "WEBHOOK_AWAIT_ON_TIMEOUT=continue check vwc/a -o json",
    ] {
        assert_eq!(site.exits(0, line).json()["ready"], false);
    }
}

#[test]
fn the_termination_log_gets_the_cause() {
    for line in [
        "wait vwc/a --termination-log log",
        "WEBHOOK_AWAIT_TERMINATION_LOG=log check vwc/a",
    ] {
        let site = Site::new();
        site.exits(UNDERSTOOD, line);
        let log = std::fs::read_to_string(site.0.path().join("log")).unwrap();
        assert!(log.contains("cluster-unreachable"), "{log}");
    }
}

#[test]
fn the_kubeconfig_and_its_context_give_the_namespace() {
    let site = Site::new();
    site.kubeconfig("https://127.0.0.1:1");
    for (start, namespace) in [
        ("rbac", "default"),
        ("rbac --kubeconfig kubeconfig", "home"),
        ("KUBECONFIG=kubeconfig rbac", "home"),
        ("WEBHOOK_AWAIT_KUBECONFIG=kubeconfig rbac", "home"),
        ("KUBECONFIG=kubeconfig rbac --context away", "away"),
        (
            "KUBECONFIG=kubeconfig WEBHOOK_AWAIT_CONTEXT=away rbac",
            "away",
        ),
        ("KUBECONFIG=kubeconfig rbac -n own", "own"),
    ] {
        let list = site
            .exits(0, &format!("{start} vwc/a -o json --require direct"))
            .json();
        let mut items = list["items"].as_array().unwrap().iter();
        let account = items.find(|item| item["kind"] == "ServiceAccount").unwrap();
        assert_eq!(account["metadata"]["namespace"], namespace, "{start}");
        assert_eq!(account["metadata"]["name"], "webhook-await");
    }
}

#[test]
fn rbac_keeps_its_own_flags() {
    let site = Site::new();
    let printed = |flags: &str| {
        let line = format!("rbac service/a --probe-resource configmaps --require routed {flags}");
        site.exits(0, &line).stdout
    };
    let plain = printed("");
    for (flags, words) in [
        ("--service-account keeper", "keeper"),
        ("--service-port 8443,9443", "https:a:9443"),
        ("--metrics", "/metrics"),
    ] {
        assert!(
            printed(flags).contains(words) && !plain.contains(words),
            "{flags}"
        );
    }
    assert!(plain.contains("https:a:443") && plain.contains("ValidatingAdmissionPolicy"));
    assert!(!printed("--no-policy").contains("ValidatingAdmissionPolicy"));
}

#[test]
fn targets_keep_their_spellings() {
    let site = Site::new();
    for (words, meant) in [
        ("service/a", "service/a"),
        ("svc/ns/a", "service/ns/a"),
        ("Services.v1./a", "service/a"),
        ("service a", "service/a"),
        ("vwc/a", "vwc/a"),
        ("validatingwebhookconfigurations/a.b", "vwc/a.b"),
        ("mwc/a", "mwc/a"),
        (
            "MutatingWebhookConfiguration.v1.admissionregistration.k8s.io/a",
            "mwc/a",
        ),
        ("crd/widgets.example.com", "crd/widgets.example.com"),
        (
            "customresourcedefinitions.apiextensions.k8s.io/a.b",
            "crd/a.b",
        ),
        ("apiservice/v1.example.com", "apiservice/v1.example.com"),
        ("-l a=b", "-l a=b"),
        ("-f object.yaml", "-f"),
        ("--all", "--all"),
        ("", "--all"),
    ] {
        let report = site.exits(UNDERSTOOD, &format!("check -o json {words}"));
        assert_eq!(report.json()["webhooks"][0]["target"], meant, "{words}");
    }
    site.exits(REFUSED, "wait");
}

#[test]
fn help_version_and_completions_stay() {
    let site = Site::new();
    for line in [
        "--help",
        "-h",
        "help",
        "help wait",
        "check -h",
        "rbac --help",
    ] {
        assert!(site.exits(0, line).stdout.contains("Usage:"), "{line}");
    }
    for flag in ["--version", "-V"] {
        assert!(site.exits(0, flag).stdout.starts_with("webhook-await "));
    }
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = site.exits(0, &format!("completions {shell}")).stdout;
        assert!(script.contains("stable-for"), "{shell}");
    }
}
