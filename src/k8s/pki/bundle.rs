//! Reads a `caBundle` as leniently as Go does. The only user of `rustls-pemfile`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pemfile::Item;

use super::x509::Certificate;
pub use super::x509::Trust;

/// In bytes. An object in etcd is at most 1.5 MiB, and a copy of every public root is about 220 KiB.
pub const LARGEST: usize = 1 << 20;

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
const END: &[u8] = b"-----END CERTIFICATE-----";

/// Fails, with what the bundle holds instead, if the API server would find no certificate in it.
pub fn read(base64: Option<&str>) -> Result<Trust, String> {
    let pem = match base64 {
        None => return Ok(Trust::Anything),
        Some("") => return Ok(Trust::SystemRoots),
        Some(text) if text.len() / 4 * 3 > LARGEST => return Ok(Trust::TooLarge),
        Some(text) => STANDARD.decode(text).map_err(|_| "is not base64")?,
    };
    let roots: Vec<Vec<u8>> = blocks(&pem)
        .into_iter()
        .filter(|der| Certificate::parse(der).is_ok())
        .collect();
    if roots.is_empty() {
        Err(describe(&pem).into())
    } else {
        Ok(Trust::Roots(roots))
    }
}

/// Each block is decoded alone, so that a bad one costs no other. Its markers must have their lines to themselves.
fn blocks(pem: &[u8]) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let mut open: Option<Vec<u8>> = None;
    for line in pem.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end) {
        if line == BEGIN {
            open = Some(Vec::new());
        } else if line.starts_with(b"-----") && line != END {
            open = None;
        }
        let Some(block) = &mut open else { continue };
        block.extend(line.iter().chain(b"\n"));
        if line == END {
            if let Ok(Some((Item::X509Certificate(der), _))) =
                rustls_pemfile::read_one_from_slice(block)
            {
                found.push(der.to_vec());
            }
            open = None;
        }
    }
    found
}

fn describe(pem: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(pem);
    match text.trim() {
        "" => "is only a placeholder (white space)",
        text if text.starts_with("LS0tLS1CRUdJTi") => "is base64-encoded twice",
        text if text.contains("BEGIN CERTIFICATE") => {
            "holds a certificate that is indented, cut short or malformed"
        }
        text if text.contains("PRIVATE KEY") => "holds a private key and no certificate",
        _ => "holds no PEM certificate",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_what_a_useless_bundle_holds() {
        let ca = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap();
        let pem = ca.cert.pem();
        for (bundle, reason) in [
            ("\n".to_owned(), "placeholder"),
            (STANDARD.encode(&pem), "twice"),
            (format!("  {}", pem.replace('\n', "\n  ")), "indented"),
            (format!("{}{pem}", pem.trim_end()), "malformed"),
            (ca.signing_key.serialize_pem(), "private key"),
            ("hello".to_owned(), "no PEM"),
        ] {
            let error = read(Some(&STANDARD.encode(&bundle))).unwrap_err();
            assert!(error.contains(reason), "{bundle}: {error}");
        }
    }

    #[test]
    fn a_huge_bundle_is_not_read() {
        assert_eq!(read(Some(&"AAAA".repeat(LARGEST))), Ok(Trust::TooLarge));
    }
}
