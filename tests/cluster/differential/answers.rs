//! What a webhook may answer.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Expected::{self, Fails, FailsUnseen, Works, WorksUnseen};
use super::{Row, assert_agreement, row, served};
use crate::lab::*;

const STATUS: Expected = Fails("http-status");
const BAD: Expected = Fails("bad-response");

fn answer(
    name: &'static str,
    expected: Expected,
    reply: impl Fn(&Request) -> Reply + Copy + Send + Sync + 'static,
) -> Row {
    served(name, expected, move |_| serve().answer(reply))
}

/// The right answer with a merge patch.
fn changed(name: &'static str, expected: Expected, changes: Value) -> Row {
    served(name, expected, move |_| {
        let changes = changes.clone();
        serve().answer(move |request| Reply::json(&request.answer().with(changes.clone())))
    })
}

fn response(name: &'static str, expected: Expected, changes: Value) -> Row {
    changed(name, expected, json!({"response": changes}))
}

/// A body in which ENVELOPE stands for the right apiVersion and kind, and UID for the right uid.
fn text(name: &'static str, expected: Expected, body: &'static str) -> Row {
    answer(name, expected, move |request| {
        let body = body.replace(
            "ENVELOPE",
            r#""apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview""#,
        );
        Reply::new(
            200,
            body.replace("UID", &request.review["request"]["uid"].to_string()),
        )
    })
}

fn typed(name: &'static str, expected: Expected, content_type: &'static str) -> Row {
    answer(name, expected, move |request| {
        Reply::new(200, request.answer().to_string()).header("Content-Type", content_type)
    })
}

fn patch(name: &'static str, expected: Expected, patch: &str) -> Row {
    mutating(response(
        name,
        expected,
        json!({"patch": b64(patch), "patchType": "JSONPatch"}),
    ))
}

fn mutating(row: Row) -> Row {
    Row {
        collection: MUTATING,
        ..row
    }
}

fn configured(row: Row, changes: Value) -> Row {
    Row {
        build: Box::new(move |rig| (row.build)(rig).with(changes.clone())),
        ..row
    }
}

fn beta(row: Row) -> Row {
    configured(row, json!({"admissionReviewVersions": ["v1beta1", "v1"]}))
}

fn hurried(row: Row) -> Row {
    configured(row, json!({"timeoutSeconds": 1}))
}

fn redirect(name: &'static str, expected: Expected, status: u16) -> Row {
    answer(name, expected, move |request| match &*request.path {
        "/moved" => request.allow(),
        _ => Reply::new(status, "").header("Location", "/moved"),
    })
}

fn only_at(
    name: &'static str,
    expected: Expected,
    served: &'static str,
    configured_path: Value,
) -> Row {
    row(name, expected, move |rig| {
        rig.pod_with(serve().answer(move |request| {
            if request.path == served {
                request.allow()
            } else {
                Reply::new(404, "")
            }
        }));
        json!({"clientConfig": {"service": {"path": configured_path}}})
    })
}

/// Every other call gets `status` with Retry-After.
fn busy_once(name: &'static str, status: u16) -> Row {
    served(name, Works, move |_| {
        let busy = AtomicBool::new(false);
        serve().answer(move |request| match busy.fetch_not(Ordering::Relaxed) {
            false => Reply::new(status, "busy").header("Retry-After", "0"),
            true => request.allow(),
        })
    })
}

/// The right answer, framed by `frame`.
fn framed(name: &'static str, expected: Expected, frame: fn(&str) -> String) -> Row {
    answer(name, expected, move |request| {
        let bytes = frame(&request.answer().to_string());
        Reply::raw(move |link| link.write_all(bytes.as_bytes()))
    })
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn http() {
    #[rustfmt::skip]
    let rows = [
        answer("201", Works, |request| request.allow().status(201)),
        answer("206", Works, |request| request.allow().status(206)),
        answer("204", BAD, |_| Reply::new(204, "")),
        answer("207", STATUS, |request| request.allow().status(207)),
        answer("400 with a good review", STATUS, |request| request.allow().status(400)),
        answer("403", STATUS, |_| Reply::new(403, "no")),
        answer("404", STATUS, |_| Reply::new(404, "no such path")),
        answer("429", STATUS, |_| Reply::new(429, "busy")),
        answer("500", STATUS, |_| Reply::new(500, "panic")),
        answer("503", STATUS, |_| Reply::new(503, "starting")),
        answer("503 with Retry-After, always", STATUS, |_| Reply::new(503, "").header("Retry-After", "0")),
        busy_once("503 with Retry-After, once", 503),
        busy_once("429 with Retry-After, once", 429),
        redirect("307", Works, 307),
        redirect("308", Works, 308),
        redirect("302, which becomes a GET", STATUS, 302),
        answer("redirects in a loop", Fails("http-status|bad-response"), |_| Reply::new(307, "").header("Location", "/admit")),
        row("a redirect to another host", WorksUnseen, |rig| {
            let elsewhere = format!("http://{}/moved", rig.silent_pod(false).listen(0, serve().plain()).pods[0].address);
            rig.pod_with(serve().answer(move |_| Reply::new(307, "").header("Location", &elsewhere)));
            json!({})
        }),
        only_at("no path", Works, "/", Value::Null),
        only_at("a trailing slash is dropped", Works, "/admit", json!("/admit/")),
        only_at("served only with a trailing slash", STATUS, "/admit/", json!("/admit/")),
        served("it checks the request's headers", Works, |rig| {
            let host = format!("{}:443", rig.host);
            serve().answer(move |request| {
                let usual = request.header("host") == Some(&host) && request.header("content-type") == Some("application/json");
                if usual && request.query.starts_with("timeout=") { request.allow() } else { Reply::new(415, format!("{:?}", request.headers)) }
            })
        }),
        typed("text/plain", Works, "text/plain; charset=utf-8"),
        typed("text/html", Works, "text/html"),
        typed("a malformed Content-Type", BAD, "application/json; charset"),
        answer("no Content-Type", Works, |request| Reply::new(200, request.answer().to_string())),
        answer("gzip", Works, |request| Reply::new(200, gzip(&request.answer().to_string())).header("Content-Encoding", "gzip")),
        answer("gzip, unannounced", BAD, |request| Reply::new(200, gzip(&request.answer().to_string()))),
        answer("gzip, only announced", BAD, |request| request.allow().header("Content-Encoding", "gzip")),
        framed("chunked", Works, |body| format!("HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len())),
        framed("HTTP/1.0, ended by closing", Works, |body| format!("HTTP/1.0 200 OK\r\n\r\n{body}")),
        framed("100 Continue first", Works, |body| format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}")),
        framed("shorter than its length", BAD, |body| format!("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n{body}")),
        framed("no HTTP at all", BAD, |body| format!("{body}\r\n\r\n")),
        answer("a reset", BAD, |_| Reply::Reset),
        hurried(answer("silence", Fails("slow-response"), |_| Reply::Silence)),
        hurried(answer("too slow", Fails("slow-response"), |request| {
            std::thread::sleep(Duration::from_secs(2));
            request.allow()
        })),
        answer("slow, but in time", Works, |request| {
            std::thread::sleep(Duration::from_millis(1500));
            request.allow()
        }),
        answer("it fails on made-up objects only", WorksUnseen, |request| {
            if request.is_from_api_server() { request.allow() } else { Reply::new(500, "nil pointer") }
        }),
    ];
    assert_agreement("HTTP", &rows);
}

#[test]
fn reviews() {
    #[rustfmt::skip]
    let rows = [
        response("allowed", Works, json!({})),
        response("denied", Works, json!({"allowed": false, "status": {"code": 403, "message": "no"}})),
        response("denied with code 500", Works, json!({"allowed": false, "status": {"code": 500, "message": "panic"}})),
        response("no `allowed`, which denies", Works, json!({"allowed": null})),
        response("allowed with code 500", Works, json!({"status": {"code": 500}})),
        response("unknown fields", Works, json!({"extra": [1], "status": {"extra": {}}})),
        response("an unknown `result` that is a string", Works, json!({"result": "Success"})),
        response("an unknown `result` that is a list", Works, json!({"result": [1, {"status": 2}]})),
        response("a conversion's `convertedObjects`, of any type", Works, json!({"convertedObjects": 7})),
        response("annotations and warnings", Works, json!({"auditAnnotations": {"a": "b"}, "warnings": ["w"]})),
        response("another uid", BAD, json!({"uid": "0"})),
        response("no uid", BAD, json!({"uid": null})),
        response("a denial with no uid", BAD, json!({"uid": null, "allowed": false})),
        response("`allowed` as a string", BAD, json!({"allowed": "true"})),
        response("`status` as a string", BAD, json!({"status": "Success"})),
        response("`code` as a string", BAD, json!({"status": {"code": "200"}})),
        response("`code` as a fraction", BAD, json!({"status": {"code": 200.5}})),
        response("`code` out of range", BAD, json!({"status": {"code": 1_u64 << 40}})),
        response("`message` as a list", BAD, json!({"status": {"message": ["no"]}})),
        response("`details` as a string", BAD, json!({"status": {"details": "none"}})),
        response("`warnings` as a string", BAD, json!({"warnings": "w"})),
        response("an annotation that is a number", BAD, json!({"auditAnnotations": {"a": 1}})),
        changed("no response", BAD, json!({"response": null})),
        changed("no envelope", BAD, json!({"apiVersion": null, "kind": null})),
        changed("no kind", BAD, json!({"kind": null})),
        changed("no apiVersion", BAD, json!({"apiVersion": null})),
        changed("the other version", BAD, json!({"apiVersion": "admission.k8s.io/v1beta1"})),
        changed("another kind", BAD, json!({"kind": "Review"})),
        changed("`request` as a string", BAD, json!({"request": "echo"})),
        answer("the request is echoed", Works, |request| Reply::json(&request.review.clone().with(request.answer()))),
        text("an empty body", BAD, ""),
        text("plain text", BAD, "ok"),
        text("null", BAD, "null"),
        text("an empty object", BAD, "{}"),
        text("a list", BAD, r#"[{ENVELOPE,"response":{"uid":UID,"allowed":true}}]"#),
        text("white space around", Works, "\n {ENVELOPE,\"response\":{\"uid\":UID,\"allowed\":true}}\r\n\n"),
        text("trailing bytes", BAD, r#"{ENVELOPE,"response":{"uid":UID,"allowed":true}}x"#),
        text("cut short", BAD, r#"{ENVELOPE,"response":{"uid":UID,"allowed":true}"#),
        text("nulls", Works, r#"{ENVELOPE,"request":null,"response":{"uid":UID,"allowed":true,"status":null,"patch":null,"patchType":null,"warnings":null}}"#),
        text("`Allowed`, which denies", Works, r#"{ENVELOPE,"response":{"uid":UID,"Allowed":true}}"#),
        text("`Response`", BAD, r#"{ENVELOPE,"Response":{"uid":UID,"allowed":true}}"#),
        text("the last duplicate is right", Works, r#"{ENVELOPE,"response":{"uid":"0","uid":UID,"allowed":true}}"#),
        text("the last duplicate is wrong", BAD, r#"{ENVELOPE,"response":{"uid":UID,"uid":"0","allowed":true}}"#),
        text("YAML", Works, "apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\nresponse:\n  uid: UID\n  allowed: true\n"),
        text("YAML with another uid", BAD, "apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\nresponse: {uid: x, allowed: true}\n"),
        beta(response("v1beta1", Works, json!({}))),
        beta(response("v1beta1 with another uid", Works, json!({"uid": "0"}))),
        beta(changed("v1beta1 with no envelope", Works, json!({"apiVersion": null, "kind": null}))),
        beta(changed("v1beta1 with no response", BAD, json!({"response": null}))),
        beta(changed("v1beta1 answered in v1", BAD, json!({"apiVersion": "admission.k8s.io/v1"}))),
        configured(changed("an unknown version is listed first", Works, json!({"apiVersion": "admission.k8s.io/v1"})), json!({"admissionReviewVersions": ["v2", "v1", "v1beta1"]})),
    ];
    assert_agreement("reviews", &rows);
}

#[test]
fn patches() {
    const ADD: &str = r#"[{"op":"add","path":"/metadata/annotations","value":{"seen":"yes"}}]"#;
    #[rustfmt::skip]
    let rows = [
        response("validating, with a patch", BAD, json!({"patch": b64(ADD), "patchType": "JSONPatch"})),
        response("validating, with a patchType", BAD, json!({"patchType": "JSONPatch"})),
        response("validating, with an empty patch", Works, json!({"patch": ""})),
        beta(response("validating v1beta1, with a patch", Works, json!({"patch": b64(ADD), "patchType": "JSONPatch"}))),
        mutating(response("no patch", Works, json!({}))),
        patch("a patch", Works, ADD),
        patch("an empty list", Works, "[]"),
        patch("null", Works, "null"),
        patch("not JSON", BAD, "patch"),
        patch("a merge patch", BAD, r#"{"metadata":{}}"#),
        patch("an unknown operation", FailsUnseen, r#"[{"op":"frob","path":"/metadata"}]"#),
        patch("it does not apply", FailsUnseen, r#"[{"op":"add","path":"/no/such/path","value":1}]"#),
        patch("it removes what is not there", FailsUnseen, r#"[{"op":"remove","path":"/nothing"}]"#),
        mutating(response("no patchType", BAD, json!({"patch": b64(ADD)}))),
        mutating(response("only a patchType", BAD, json!({"patchType": "JSONPatch"}))),
        mutating(response("an empty patchType", BAD, json!({"patch": b64(ADD), "patchType": ""}))),
        mutating(response("another patchType", BAD, json!({"patch": b64(ADD), "patchType": "MergePatch"}))),
        mutating(response("another patchType with an empty list", Works, json!({"patch": b64("[]"), "patchType": "MergePatch"}))),
        mutating(response("not base64", BAD, json!({"patch": ADD, "patchType": "JSONPatch"}))),
        mutating(response("base64 without padding", BAD, json!({"patch": "W10", "patchType": "JSONPatch"}))),
        mutating(response("base64 with newlines", Works, json!({"patch": "W1\n0=\n", "patchType": "JSONPatch"}))),
        mutating(response("an array of bytes", Works, json!({"patch": ADD.as_bytes(), "patchType": "JSONPatch"}))),
        mutating(response("an array of bytes that are not JSON", BAD, json!({"patch": b"patch", "patchType": "JSONPatch"}))),
        mutating(response("an array with a number over 255", BAD, json!({"patch": [91, 349], "patchType": "JSONPatch"}))),
        mutating(response("an array of operations", BAD, json!({"patch": [{"op": "add", "path": "/data", "value": {}}], "patchType": "JSONPatch"}))),
        mutating(response("an empty array", Works, json!({"patch": []}))),
        response("validating, with an array of bytes", BAD, json!({"patch": ADD.as_bytes(), "patchType": "JSONPatch"})),
        mutating(response("a denial with no patchType", BAD, json!({"allowed": false, "patch": b64(ADD)}))),
        mutating(response("a denial with a bad patch", Works, json!({"allowed": false, "patch": b64("x"), "patchType": "JSONPatch"}))),
        beta(mutating(response("v1beta1 with no patchType", Works, json!({"patch": b64(ADD)})))),
        beta(mutating(response("v1beta1 with only a patchType", Works, json!({"patchType": "JSONPatch"})))),
    ];
    assert_agreement("patches", &rows);
}
