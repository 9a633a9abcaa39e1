//! What `caBundle` may hold.

use super::Expected::{self, Fails, FailsFrom, FailsUnseen, Works};
use super::{Row, assert_agreement, row};
use crate::lab::*;

const INVALID: Expected = Fails("ca-bundle-invalid");
const JUNK: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

/// `text` makes the bundle from the CA that signed the server's certificate.
fn holding(name: &'static str, expected: Expected, text: fn(&Cert) -> String) -> Row {
    row(name, expected, move |rig| bundle(text(&rig.pod().ca)))
}

fn other() -> String {
    Cert::ca("other").pem
}

fn body(ca: &Cert) -> String {
    ca.pem
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect()
}

fn block(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn bundles() {
    #[rustfmt::skip]
    let rows = [
        holding("the CA", Works, |ca| ca.pem.clone()),
        holding("no last newline", Works, |ca| ca.pem.trim_end().into()),
        holding("CRLF", Works, |ca| ca.pem.replace('\n', "\r\n")),
        holding("spaces at line ends", Works, |ca| ca.pem.replace('\n', " \t\n")),
        holding("base64 on one line", Works, |ca| block("CERTIFICATE", &body(ca))),
        holding("the CA twice", Works, |ca| ca.pem.repeat(2)),
        holding("text between blocks", Works, |ca| format!("# old\n{}subject=CN = ca\n{}the end", other(), ca.pem)),
        holding("after a key", Works, |ca| format!("{}{}", ca.key, ca.pem)),
        holding("after an unparsable certificate", Works, |ca| format!("{JUNK}{}", ca.pem)),
        holding("after bad base64", Works, |ca| block("CERTIFICATE", "!!!!") + &ca.pem),
        holding("after a block with no end", Works, |ca| format!("-----BEGIN CERTIFICATE-----\nAAAA\n{}", ca.pem)),
        holding("before a truncated block", Works, |ca| format!("{}{}", ca.pem, &other()[..200])),
        holding("after an expired root", Works, |ca| Draft::ca("old").days(-9, -2).self_signed().pem + &ca.pem),
        holding("after a root of the same name", Works, |ca| Cert::ca(&ca.name).pem + &ca.pem),
        holding("after 150 other roots", Works, |ca| (0..150).map(|_| other()).collect::<String>() + &ca.pem),
        holding("empty", FailsUnseen, |_| String::new()),
        holding("a lone newline", INVALID, |_| "\n".into()),
        holding("plain text", INVALID, |_| "placeholder".into()),
        holding("base64 twice", INVALID, |ca| b64(&ca.pem)),
        holding("no armour", INVALID, body),
        holding("indented", INVALID, |ca| ca.pem.lines().map(|line| format!("  {line}\n")).collect()),
        holding("a byte order mark", INVALID, |ca| format!("\u{feff}{}", ca.pem)),
        holding("escaped newlines", INVALID, |ca| ca.pem.replace('\n', "\\n")),
        holding("two joined without a newline", INVALID, |ca| format!("{}{}", ca.pem.trim_end(), other())),
        holding("text after the end line", INVALID, |ca| format!("{} ca\n", ca.pem.trim_end())),
        holding("only a key", INVALID, |ca| ca.key.clone()),
        holding("only an unparsable certificate", INVALID, |_| JUNK.into()),
        holding("a truncated certificate", INVALID, |ca| block("CERTIFICATE", &body(ca)[..200])),
        holding("another block type", INVALID, |ca| block("TRUSTED CERTIFICATE", &body(ca))),
        holding("PEM headers", INVALID, |ca| block("CERTIFICATE", &format!("Comment: ca\n\n{}", body(ca)))),
        holding("another CA", Fails("ca-mismatch"), |_| other()),
        holding("a regenerated CA", Fails("ca-mismatch"), |ca| Cert::ca(&ca.name).pem),
        holding("only the other CA is usable", Fails("ca-mismatch"), |ca| other() + &block("X509 CERTIFICATE", &body(ca))),
        row("a root with a negative serial number", FailsFrom(32, "cert-invalid"), |rig| {
            rig.ca = Cert::openssl("ca", None, "P-256", &["basicConstraints=critical,CA:TRUE"], &["-set_serial", "-5"]);
            rig.pod();
            json!({})
        }),
    ];
    assert_agreement("bundles", &rows);
}
