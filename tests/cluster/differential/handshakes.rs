//! Connections and TLS settings.

use std::io::Write;

use rustls::version::{TLS12, TLS13};

use super::Expected::{self, Fails, FailsFrom, FailsUnseen, Works, WorksUnseen};
use super::chains::san;
use super::{Row, assert_agreement, row, served};
use crate::lab::*;

fn openssl(
    name: &'static str,
    expected: Expected,
    key: &'static str,
    flags: &'static [&str],
) -> Row {
    served(name, expected, move |rig| {
        serve()
            .cert(Cert::openssl("leaf", Some(&rig.ca), key, &[&san(rig)], &[]))
            .openssl(flags)
    })
}

#[test]
fn handshakes() {
    #[rustfmt::skip]
    let rows = [
        served("TLS 1.2", Works, |_| serve().only(&TLS12)),
        served("TLS 1.3", Works, |_| serve().only(&TLS13)),
        served("TLS 1.2 with critical policies", Works, |rig| {
            let extensions = [&san(rig), "certificatePolicies=critical,1.3.6.1.4.1.32473.2"];
            serve().only(&TLS12).cert(Cert::openssl("leaf", Some(&rig.ca), "rsa:2048", &extensions, &[]))
        }),
        served("TLS 1.2 with the wrong key", Fails("cert-invalid"), |rig| {
            serve().only(&TLS12).cert(Cert { key: rig.leaf().key, ..rig.leaf() })
        }),
        served("HTTP/2 is preferred", Works, |_| serve().alpn(&["h2", "http/1.1"])),
        served("HTTP/2 only", FailsUnseen, |_| serve().alpn(&["h2"])),
        served("plain HTTP", Fails("not-tls"), |_| serve().plain()),
        served("another protocol", Fails("not-tls"), |_| serve().greet(|socket| {
            let _ = socket.write_all(b"SSH-2.0-lab\r\n").and_then(|()| std::io::copy(socket, &mut std::io::sink()));
            false
        })),
        served("it hangs up", FailsUnseen, |_| serve().greet(|_| false)),
        served("a client certificate is optional", Works, |_| serve().client_certificate(false)),
        served("a client certificate is required", FailsUnseen, |_| serve().client_certificate(true)),
        served("a client certificate is required, TLS 1.2", FailsUnseen, |_| serve().only(&TLS12).client_certificate(true)),
        served("only the API server passes the client check", WorksUnseen, |_| serve().client_certificate_but_for_api_server()),
        served("only the API server passes it, TLS 1.2", WorksUnseen, |_| serve().only(&TLS12).client_certificate_but_for_api_server()),
        row("only the API server may connect", WorksUnseen, |rig| {
            let fault = Fault::cut_from_node(rig.pod().pods[0].address);
            rig.faults.push(fault);
            json!({"timeoutSeconds": 5})
        }),
        row("nothing listens", FailsUnseen, |rig| {
            rig.silent_pod(true);
            json!({})
        }),
        openssl("OpenSSL's defaults", Works, "P-256", &[]),
        openssl("key exchange on P-384 only", Works, "P-256", &["-groups", "P-384"]),
        openssl("ChaCha20 only", Works, "P-256", &["-tls1_2", "-cipher", "ECDHE-ECDSA-CHACHA20-POLY1305"]),
        openssl("key exchange on P-521 only", WorksUnseen, "P-256", &["-groups", "P-521"]),
        openssl("an RSA 1024 leaf", WorksUnseen, "rsa:1024", &[]),
        openssl("an RSA 1024 leaf, TLS 1.2", WorksUnseen, "rsa:1024", &["-tls1_2"]),
        openssl("CBC with SHA-1 only", WorksUnseen, "P-256", &["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-SHA"]),
        openssl("CBC with SHA-256 only", FailsUnseen, "P-256", &["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-SHA256"]),
        openssl("RSA key exchange only", FailsFrom(30, "cert-invalid"), "rsa:2048", &["-tls1_2", "-cipher", "AES128-GCM-SHA256"]),
        openssl("an Ed448 leaf", FailsUnseen, "ed448", &[]),
        openssl("TLS 1.1", Fails("not-tls|cert-invalid"), "P-256", &["-tls1_1"]),
    ];
    assert_agreement("handshakes", &rows);
}
