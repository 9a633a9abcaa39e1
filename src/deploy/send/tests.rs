//! `send` against scripted replies, on paused time.

use std::cell::{Cell, RefCell};

use futures::stream;
use serde_json::json;

use super::*;
use crate::bundle::tests::{core, try_plan};
use crate::readiness::cause::Finding;
use crate::readiness::judge::Verdict;
use crate::readiness::options::Location;
use crate::readiness::resolve::{Entry, Resolution};
use crate::readiness::summary;

const FAILED_CALL: &str = r#"Internal error occurred: failed calling webhook "a": EOF"#;
const FORBIDDEN: &str =
    r#"pods "p" is forbidden: User "u" cannot patch resource "pods" in API group """#;
const DENIAL: &str = r#"admission webhook "a" denied the request: no"#;
/// In place of a status: the connection is lost.
const DROPPED: u16 = 0;

/// Gives its replies in turn, and the last for ever.
struct Script {
    replies: Vec<(u16, &'static str)>,
    /// What is wrong with the one webhook that sees the write, and until when.
    fault: Option<(Cause, Instant)>,
    sent: RefCell<Vec<Instant>>,
    written: RefCell<Vec<Written>>,
}

impl Script {
    fn new(replies: &[(u16, &'static str)]) -> Self {
        Self {
            replies: replies.to_vec(),
            fault: None,
            sent: RefCell::default(),
            written: RefCell::default(),
        }
    }
}

impl Transport for Script {
    fn obstacles(&self, _: Write) -> impl Stream<Item = Report> {
        let fault = self.fault.filter(|(_, until)| Instant::now() < *until);
        let report = fault.map(|(cause, _)| {
            let finding = Some(Finding::new(cause, "it is so"));
            let verdict = Verdict::new(Entry {
                finding,
                ..Entry::default()
            });
            summary::report(
                &[verdict],
                &Resolution::default(),
                &Location::default(),
                Duration::ZERO,
            )
        });
        let mended = until(Some(fault.map_or(Instant::now(), |(_, until)| until)));
        stream::iter(report).chain(stream::once(mended).filter_map(async |()| None))
    }

    async fn exchange(&self, _: &Call) -> Result<Reply, ApiError> {
        let mut sent = self.sent.borrow_mut();
        let (code, message) = self.replies[sent.len().min(self.replies.len() - 1)];
        sent.push(Instant::now());
        let body =
            json!({"message": message, "metadata": {"name": "generated", "resourceVersion": "7"}});
        let mut reply = http::Response::builder().status(code.max(100));
        if code == 429 {
            reply = reply.header(RETRY_AFTER, "2");
        }
        match code {
            DROPPED => Err(ApiError::Connect("reset".into())),
            _ => Ok(reply.body(body.to_string().into()).unwrap()),
        }
    }

    fn wrote(&self, written: Written) {
        self.written.borrow_mut().push(written);
    }
}

fn request() -> WriteRequest {
    WriteRequest::of(&try_plan(&[core("ConfigMap", "c")]).unwrap().bundle.objects[0])
}

/// Sends within ten seconds. Returns the result's name, and the last word on whether the write is in doubt.
async fn run(
    script: &Script,
    method: &str,
    request: &WriteRequest,
    turn: Turn,
) -> (&'static str, bool) {
    let call = http::Request::builder()
        .method(method)
        .body(Default::default())
        .unwrap();
    let (clock, is_in_doubt) = (Clock::new(Some(Duration::from_secs(10))), Cell::new(false));
    let notes = |note| {
        if let Note::InDoubt(now) = note {
            is_in_doubt.set(now);
        }
    };
    let name = match send(script, &call, request, turn, &clock, &notes).await {
        WriteResult::Stored(_) => "stored",
        WriteResult::Rejected(..) => "rejected",
        WriteResult::NotStored(_) => "not stored",
        WriteResult::Unknown(_) => "unknown",
    };
    (name, is_in_doubt.get())
}

#[tokio::test(start_paused = true)]
async fn a_write_is_repeated_where_that_can_help_and_only_a_success_clears_a_doubt() {
    const MANY: usize = 4;
    for (method, replies, expected, tries) in [
        ("PATCH", &[(200, "")][..], ("stored", false), 1),
        ("PATCH", &[(403, DENIAL)], ("rejected", false), 1),
        ("PATCH", &[(500, DENIAL)], ("rejected", false), 1),
        ("PATCH", &[(422, "invalid")], ("rejected", false), 1),
        (
            "PATCH",
            &[(500, FAILED_CALL), (500, FAILED_CALL), (201, "")],
            ("stored", false),
            3,
        ),
        ("PATCH", &[(500, FAILED_CALL)], ("not stored", false), MANY),
        ("PATCH", &[(429, "")], ("not stored", false), MANY),
        ("PATCH", &[(504, "Timeout")], ("unknown", true), MANY),
        (
            "PATCH",
            &[(DROPPED, ""), (429, "")],
            ("unknown", true),
            MANY,
        ),
        (
            "PATCH",
            &[(DROPPED, ""), (403, DENIAL)],
            ("rejected", true),
            2,
        ),
        ("PATCH", &[(DROPPED, ""), (200, "")], ("stored", false), 2),
        (
            "PATCH",
            &[(403, FORBIDDEN), (200, "")],
            ("rejected", false),
            1,
        ),
        (
            "PATCH",
            &[(DROPPED, ""), (403, FORBIDDEN), (200, "")],
            ("stored", false),
            3,
        ),
        (
            "POST",
            &[(500, FAILED_CALL), (201, "")],
            ("stored", false),
            2,
        ),
        ("POST", &[(DROPPED, ""), (201, "")], ("stored", false), 2),
        ("POST", &[(DROPPED, ""), (409, "")], ("rejected", true), 2),
        ("DELETE", &[(404, ""), (200, "")], ("rejected", false), 1),
    ] {
        let script = Script::new(replies);
        let found = run(&script, method, &request(), Turn::AfterWebhooks).await;
        assert_eq!(
            (found, script.sent.borrow().len().min(MANY)),
            (expected, tries),
            "{method} {replies:?}"
        );
        assert_eq!(
            script.written.borrow().len(),
            usize::from(expected.0 == "stored")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_its_webhook_and_is_tried_anyway_unless_an_old_server_would_answer() {
    for (cause, lasts, turn, sent_after) in [
        (Cause::PodsNotReady, 2, Turn::AfterWebhooks, 2),
        (Cause::PodsNotReady, 8, Turn::AfterWebhooks, 3),
        (Cause::RolloutInProgress, 8, Turn::AfterWebhooks, 8),
        (Cause::RolloutInProgress, 8, Turn::AtOnce, 0),
    ] {
        let started = Instant::now();
        let script = Script {
            fault: Some((cause, started + Duration::from_secs(lasts))),
            ..Script::new(&[(200, "")])
        };
        run(&script, "PATCH", &request(), turn).await;
        assert_eq!(
            (script.sent.borrow()[0] - started).as_secs(),
            sent_after,
            "{cause} {turn:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured() {
    let script = Script::new(&[(429, ""), (200, "")]);
    run(&script, "PATCH", &request(), Turn::AtOnce).await;
    let sent = script.sent.borrow();
    assert_eq!((sent[1] - sent[0]).as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_engine_learns_a_generated_name_from_the_answer_and_nothing_of_a_dry_run() {
    let script = Script::new(&[(201, "")]);
    for is_dry_run in [true, false] {
        let request = WriteRequest {
            name: String::new(),
            is_dry_run,
            ..request()
        };
        run(&script, "POST", &request, Turn::AtOnce).await;
    }
    let [written] = &script.written.borrow()[..] else {
        panic!()
    };
    assert_eq!(
        (&*written.name, &*written.resource_version),
        ("generated", "7")
    );
}

#[tokio::test(start_paused = true)]
async fn a_create_with_a_generated_name_is_not_repeated_in_doubt() {
    let script = Script::new(&[(DROPPED, ""), (201, "")]);
    let request = WriteRequest {
        name: String::new(),
        ..request()
    };
    let found = run(&script, "POST", &request, Turn::AtOnce).await;
    assert_eq!((found, script.sent.borrow().len()), (("unknown", true), 1));
}
