//! What counts as proof, as a fault, and as harmless. Most faults come with a twin that opens.

use std::net::SocketAddr;

use super::world::*;

use crate::readiness::resolve::Exchange;

#[track_caller]
fn finds(expected: &str, words: &str, change: impl FnOnce(&World) -> &World) {
    finds_for(targets("vwc/a"), expected, words, change);
}

/// Any proof will do, unless the options name one.
#[track_caller]
fn finds_for(
    mut options: Options,
    expected: &str,
    words: &str,
    change: impl FnOnce(&World) -> &World,
) {
    let world = World::new();
    change(&world);
    options.policy.require.get_or_insert(Proof::Direct);
    let report = paused(world.wait_for(options, 5));
    assert_eq!(outcome(&report), expected, "{report}");
    assert_eq!(
        report.ready,
        matches!(expected, "called" | "routed" | "direct"),
        "{report}"
    );
    assert!(
        report.to_string().contains(words),
        "no {words:?} in {report}"
    );
}

fn counted(world: &World, answered: u64, failed: u64) -> &World {
    world.state().counters = Ok([(
        (Kind::Validating, "a.example.com".into()),
        Count { answered, failed },
    )]
    .into());
    world
}

#[test]
fn the_proof_is_the_strongest_that_there_is_evidence_for() {
    let fail_open = || json!({"failurePolicy": "Ignore"});
    let denial = || {
        status(
            403,
            r#"admission webhook "a.example.com" denied the request: no"#,
        )
    };
    finds("called", "", |world| world);
    finds("called", "", |world| {
        world.webhook(fail_open()).calls(denial())
    });
    finds("called", "", |world| {
        counted(world.webhook(fail_open()), 1, 0)
    });
    finds("api-server-error", "metrics", |world| {
        counted(world.webhook(fail_open()), 1, 1)
    });
    finds("routed", "/metrics", |world| world.webhook(fail_open()));
    finds("routed", "refused as invalid", |world| {
        world.calls(status(422, "spec is required"))
    });
    finds("routed", "configmaps", |world| world.calls(forbidden()));
    finds("direct", "services/proxy", |world| {
        world.calls(forbidden()).proxy(forbidden())
    });
}

#[test]
fn one_bad_replica_is_a_fault_whatever_the_api_server_met() {
    let only = |bad: Direct| {
        move |replica| {
            if replica == 1 { bad.clone() } else { allowed() }
        }
    };
    finds("connection-refused", "a-1 (1 of 2", |world| {
        world.replicas(only(Direct::Failed(Link::Refused)))
    });
    finds("http-status", "a-1 (1 of 2", |world| {
        world.replicas(only(answered(Err(BadAnswer::Status(500, String::new())))))
    });
    finds("called", "went through", |world| {
        world.replicas(|_| Direct::Failed(Link::Refused))
    });
    finds("called", "went through", |world| {
        world.replicas(|_| answered(Err(BadAnswer::TimedOut)))
    });
}

#[test]
fn a_service_proxy_that_draws_no_answer_is_a_fault() {
    for (error, cause, words) in [
        (
            "dial tcp 192.0.2.0:8443: i/o timeout",
            "api-server-blocked",
            "TCP 8443",
        ),
        (
            "dial tcp 192.0.2.0:8443: connect: no route to host",
            "api-server-blocked",
            "TCP 8443",
        ),
        (
            "dial tcp 192.0.2.0:8443: connect: network is unreachable",
            "api-server-blocked",
            "TCP 8443",
        ),
        (
            "dial tcp 192.0.2.0:8443: connect: connection refused",
            "api-server-blocked",
            "TCP 8443",
        ),
        (
            "proxy error from 127.0.0.1:6443 while dialing 192.0.2.0:8443, code 502: 502 Bad Gateway",
            "api-server-blocked",
            "TCP 8443",
        ),
        (
            "proxy error from 127.0.0.1:6443 while dialing 192.0.2.0:8443, code 503: 503",
            "api-server-blocked",
            "TCP 8443",
        ),
        ("EOF", "api-server-error", "mTLS"),
        (
            "read tcp: connection reset by peer",
            "api-server-error",
            "mTLS",
        ),
        ("an error of next year", "api-server-error", "next year"),
        (
            "proxyconnect tcp: dial tcp 192.0.2.9:3128: i/o timeout",
            "direct",
            "proxyconnect",
        ),
        (
            "remote error: tls: certificate required",
            "direct",
            "certificate required",
        ),
    ] {
        finds(cause, words, |world| {
            world.calls(forbidden()).proxy(proxy_failed(error))
        });
        finds("called", "", |world| world.proxy(proxy_failed(error)));
    }
    finds(
        "api-server-blocked",
        "to tell the two apart with a dry run",
        |world| world.calls(forbidden()).proxy(Err(ApiError::TimedOut)),
    );
    finds("api-server-error", "finds no pod", |world| {
        world
            .calls(forbidden())
            .proxy(status(503, "no endpoints available"))
    });
    finds("direct", "drops any GET", |world| {
        world.state().direct = Box::new(|review, _| match review.exchange {
            Exchange::Get => answered(Err(BadAnswer::Malformed("EOF".into()))),
            _ => allowed(),
        });
        world.calls(forbidden()).proxy(proxy_failed("EOF"))
    });
}

#[test]
fn a_failed_dry_run_is_a_fault_unless_it_is_anothers() {
    let conversion = "conversion webhook for example.com/v2, Kind=Widget failed: it is down";
    let condition = "x is forbidden: expression 'object.a' resulted in error: no such key: a";
    let other = r#"failed calling webhook "b.example.com": failed to call webhook: Post "https://b.ns.svc:443/admit?timeout=10s": EOF"#;
    let beside_b = |world: &World, changes| {
        _ = world.put(VWC, "b", json!({"webhooks": [entry("b", changes)]}))
    };
    finds("api-server-error", "something new", |world| {
        world.calls(status(500, "something new"))
    });
    finds("api-server-error", "it is down", |world| {
        world.calls(status(500, conversion))
    });
    finds("api-server-error", "no such key", |world| {
        world.calls(status(403, condition))
    });
    finds("routed", "b.example.com", |world| {
        beside_b(
            world,
            json!({"matchConditions": [{"expression": "object.a"}]}),
        );
        world.calls(status(403, condition))
    });
    finds("routed", "b.example.com", |world| {
        beside_b(world, json!({}));
        world.calls(status(500, other))
    });
    let patch = || status(500, "json: cannot unmarshal number into Go struct field");
    finds("routed", "patch fails", |world| world.calls(patch()));
    finds_for(targets("mwc/a"), "bad-response", "unmarshal", |world| {
        world.put(MWC, "a", json!({"webhooks": [entry("a", json!({}))]}));
        world.calls(patch())
    });
}

#[test]
fn a_namesake_with_another_bundle_is_not_blamed_on_the_one_that_verifies() {
    let stale = b64(&rcgen::generate_simple_self_signed(["old".to_owned()])
        .unwrap()
        .cert
        .pem());
    for path in ["/admit", "/mutate"] {
        finds_for(targets("mwc/a"), "called", "", |world| {
            world.put(MWC, "a", json!({"webhooks": [entry("a", json!({"clientConfig": {"service": {"path": path}}}))]}));
            world
                .webhook(json!({"clientConfig": {"caBundle": stale}}))
                .calls(call_failed("x509: certificate signed by unknown authority"))
        });
    }
}

#[test]
fn a_right_bundle_that_the_api_server_rejects_is_to_be_written_again() {
    let command = "annotate validatingwebhookconfiguration/a --overwrite webhook-await/reloaded=2";
    for error in [
        "x509: certificate signed by unknown authority",
        "unable to load root certificates",
    ] {
        finds("api-server-error", command, |world| {
            world.put(VWC, "a", json!({}));
            world.calls(call_failed(error))
        });
    }
}

#[test]
fn an_object_that_was_mutated_out_of_the_selector_proves_nothing() {
    let selector = json!({"objectSelector": {"matchExpressions": [{"key": "managed", "operator": "DoesNotExist"}]}});
    let condition = json!({"matchConditions": [{"expression": "!has(object.metadata.labels)"}]});
    for changes in [selector, condition] {
        finds("called", "", |world| world.webhook(changes.clone()));
        finds("routed", "", |world| {
            world.webhook(changes).calls(admitted(
                json!({"metadata": {"labels": {"managed": "yes"}}}),
            ))
        });
    }
}

#[test]
fn the_probe_is_made_to_pass_the_match_conditions() {
    for (expression, expected) in [
        ("object.metadata.name.startsWith('team-')", "called"),
        ("request.name == 'settings'", "called"),
        (
            "has(object.metadata.labels) && object.metadata.labels['a'] == 'b'",
            "called",
        ),
        (
            "has(object.metadata.annotations) && 'example.com/on' in object.metadata.annotations",
            "called",
        ),
        (
            "has(object.data) && has(object.data.mode) && object.data.mode == 'fast'",
            "called",
        ),
        ("request.namespace == 'other'", "called"),
        ("request.userInfo.username != 'admin'", "routed"),
        ("authorizer.path('/').check('get').allowed()", "routed"),
        ("!request.dryRun", "routed"),
    ] {
        finds(expected, "", |world| {
            world.put(Watched::Namespaces, "other", json!({}));
            world.webhook(json!({"matchConditions": [{"expression": expression}]}))
        });
    }
    let unguarded =
        json!({"matchConditions": [{"expression": "object.metadata.labels['a'] != 'b'"}]});
    finds("api-server-error", "no such key", |world| {
        world.webhook(unguarded).calls(forbidden())
    });
}

#[test]
fn an_idle_webhook_still_needs_the_last_stage() {
    let idle = || json!({"namespaceSelector": {"matchLabels": {"opted": "in"}}});
    finds("routed", "it is idle", |world| world.webhook(idle()));
    finds("api-server-blocked", "it is idle", |world| {
        world.webhook(idle()).proxy(Err(ApiError::TimedOut))
    });
    finds_for(
        requiring(Proof::Called, targets("vwc/a")),
        "unproven",
        "",
        |world| world.webhook(idle()),
    );
}

#[test]
fn a_rule_goes_by_the_crd_where_discovery_is_silent() {
    let widgets = |world: &World, established: &str, versions: Value| {
        let spec = json!({"group": "example.com", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
        world.put(CRD, "widgets.example.com", json!({"spec": spec, "status": {"conditions": [{"type": "Established", "status": established}]}}));
    };
    for resource in ["widgets", "*"] {
        let rules = || json!({"rules": [rule("example.com", resource)]});
        finds("routed", "it is idle", |world| world.webhook(rules()));
        finds("crd-not-established", "widgets.example.com", |world| {
            widgets(world, "False", json!([{"name": "v1", "served": true}]));
            world.webhook(rules())
        });
        finds("called", "", |world| {
            widgets(
                world,
                "True",
                json!([{"name": "v1"}, {"name": "v2", "served": true}]),
            );
            world.webhook(rules())
        });
    }
}

#[test]
fn an_empty_configuration_holds_the_gate_only_when_it_is_all_that_was_named() {
    let with_empty = |world: &World| _ = world.put(VWC, "empty", json!({}));
    for (words, expected) in [("vwc/empty", "no-rules"), ("vwc/a vwc/empty", "called")] {
        finds_for(targets(words), expected, "no webhooks", |world| {
            with_empty(world);
            world
        });
    }
}

#[test]
fn every_api_server_must_get_through() {
    let second = Server::At(SocketAddr::from(([192, 0, 2, 102], 6443)));
    let two = |world: &World, reply: Reply| {
        world.api_servers(&["192.0.2.101", "192.0.2.102"]);
        world.state().call = Box::new(move |request, via| {
            if via == second {
                reply.clone()
            } else {
                admitted(request.object())
            }
        });
    };
    for (reply, expected, words) in [
        (
            admitted(json!({})),
            "called",
            "each was asked at its own address",
        ),
        (
            call_failed("proxyconnect tcp: connection refused"),
            "api-server-proxy",
            "1 of 2 API servers: 192.0.2.102:6443",
        ),
        (
            Err(ApiError::Connect("connection refused".into())),
            "called",
            "192.0.2.102:6443 cannot be dialled",
        ),
    ] {
        finds(expected, words, |world| {
            two(world, reply);
            world
        });
    }
    finds("called", "none of the 2 can be dialled", |world| {
        two(world, call_failed("EOF"));
        world.state().read_error = Box::new(|query| {
            matches!(query, crate::k8s::snapshot::Query::Server(_)).then_some(ApiError::TimedOut)
        });
        world
    });
}

#[test]
fn known_set_ups_are_named() {
    let refused_but_one = |replica| {
        if replica == 0 {
            allowed()
        } else {
            Direct::Failed(Link::Refused)
        }
    };
    finds("connection-refused", "leader election", |world| {
        world
            .pod("a-0", json!({}))
            .pod("a-1", json!({}))
            .replicas(refused_but_one)
    });
    finds("api-server-error", "the sidecar istio-proxy", |world| {
        world
            .pod(
                "a-0",
                json!({"spec": {"initContainers": [{"name": "istio-proxy"}]}}),
            )
            .calls(call_failed("EOF"))
    });
    finds("cert-name", "the kubelet's", |world| {
        world.put(
            Watched::EndpointSlices,
            "a",
            json!({"ports": [{"name": "", "port": 10250}]}),
        );
        let node = CertFault::WrongName {
            served: vec!["node".into()],
            common_name: "system:node:node".into(),
        };
        world.replicas(move |_| Direct::Failed(Link::Certificate(node.clone())))
    });
    finds("ca-bundle-invalid", "argocd-controller wrote", |world| {
        let fields = json!({"f:webhooks": {"k:{}": {"f:clientConfig": {"f:caBundle": {}}}}});
        world.put(VWC, "a", json!({"metadata": {"managedFields": [{"manager": "argocd-controller", "fieldsV1": fields}]}}));
        world.webhook(json!({"clientConfig": {"caBundle": "Cg=="}}))
    });
    for reference in [
        "$(CERTIFICATE_NAMESPACE)/$(CERTIFICATE_NAME)",
        "gone/serving",
        "ns/absent",
    ] {
        finds("ca-bundle-invalid", "points at nothing", |world| {
            world.put(
                VWC,
                "a",
                json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": reference}}}),
            );
            world.webhook(json!({"clientConfig": {"caBundle": "Cg=="}}))
        });
    }
    for (seconds, cause) in [(30, "api-server-error"), (5, "api-server-blocked")] {
        finds(
            cause,
            if seconds == 30 {
                "b.example.com"
            } else {
                "the port is open"
            },
            |world| {
                world.put(MWC, "b", json!({"webhooks": [entry("b", json!({"failurePolicy": "Ignore", "timeoutSeconds": seconds}))]}));
                world.calls(Err(ApiError::TimedOut))
            },
        );
    }
}
