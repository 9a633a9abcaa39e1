//! What a test makes a replica or the API server say.

use serde_json::Value;

use crate::k8s::objects::Status;
use crate::k8s::observation::*;
use crate::k8s::request::RawObject;

pub fn answered(answer: Result<ReviewResponse, BadAnswer>) -> Direct {
    Direct::Verified {
        expires: None,
        answer: Some(answer),
    }
}

pub fn allowed() -> Direct {
    answered(Ok(ReviewResponse::Allowed(Traces::new())))
}

pub fn status(code: u16, message: &str) -> Reply {
    let status = Status {
        kind: "Status".into(),
        code,
        reason: String::new(),
        message: message.into(),
    };
    Ok(Response {
        code,
        audited: true,
        status: Some(status),
        ..Response::default()
    })
}

pub fn admitted(object: Value) -> Reply {
    Ok(Response {
        code: 201,
        object: Some(RawObject::new(object)),
        ..Response::default()
    })
}

pub fn call_failed(error: &str) -> Reply {
    let call = r#"failed calling webhook "a.example.com": failed to call webhook: Post "https://a.ns.svc:443/admit?timeout=10s""#;
    status(500, &format!("Internal error occurred: {call}: {error}"))
}

pub fn proxy_failed(error: &str) -> Reply {
    status(503, &format!("error trying to reach service: {error}"))
}

pub fn forbidden() -> Reply {
    status(403, r#"x is forbidden: User "gate" cannot do that"#)
}
