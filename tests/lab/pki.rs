//! Certificates, ordinary and odd.

use std::process::Command;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};

#[derive(Clone, Debug)]
pub struct Cert {
    /// Its common name.
    pub name: String,
    pub pem: String,
    pub key: String,
    /// PEM that a server sends after this certificate.
    pub chain: String,
}

/// A certificate to be signed. It is valid from yesterday for 30 days, with a P-256 key.
pub struct Draft {
    name: String,
    pub params: CertificateParams,
    key: Option<KeyPair>,
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Draft {
    pub fn ca(name: &str) -> Self {
        Self::leaf(&[])
            .name(name)
            .edit(|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
    }

    /// `names` are DNS names or IP addresses.
    pub fn leaf(names: &[&str]) -> Self {
        let mut params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        params.is_ca = IsCa::ExplicitNoCa;
        Self {
            name: String::new(),
            params,
            key: None,
        }
        .name("webhook")
        .days(-1, 30)
    }

    pub fn name(mut self, name: &str) -> Self {
        self.params.distinguished_name = named(name).distinguished_name;
        Self {
            name: name.to_owned(),
            ..self
        }
    }

    /// Its dates, in days from now.
    pub fn days(self, from: i64, to: i64) -> Self {
        self.seconds(from * 86_400, to * 86_400)
    }

    /// Its dates, in seconds from now.
    pub fn seconds(mut self, from: i64, to: i64) -> Self {
        let now = jiff::Timestamp::now().as_second();
        let at = |offset| {
            rcgen::date_time_ymd(1970, 1, 1)
                + Duration::from_secs(u64::try_from(now + offset).unwrap())
        };
        (self.params.not_before, self.params.not_after) = (at(from), at(to));
        self
    }

    pub fn key(self, key: KeyPair) -> Self {
        Self {
            key: Some(key),
            ..self
        }
    }

    pub fn edit(mut self, change: impl FnOnce(&mut CertificateParams)) -> Self {
        change(&mut self.params);
        self
    }

    pub fn self_signed(self) -> Cert {
        let key = self.key.unwrap_or_else(|| KeyPair::generate().unwrap());
        let pem = self.params.self_signed(&key).unwrap().pem();
        Cert {
            name: self.name,
            pem,
            key: key.serialize_pem(),
            chain: String::new(),
        }
    }

    pub fn signed_by(self, issuer: &Cert) -> Cert {
        let key = self.key.unwrap_or_else(|| KeyPair::generate().unwrap());
        let issuer = Issuer::new(named(&issuer.name), KeyPair::from_pem(&issuer.key).unwrap());
        let pem = self.params.signed_by(&key, &issuer).unwrap().pem();
        Cert {
            name: self.name,
            pem,
            key: key.serialize_pem(),
            chain: String::new(),
        }
    }
}

impl Cert {
    pub fn ca(name: &str) -> Self {
        Draft::ca(name).self_signed()
    }

    /// Adds to the chain that a server sends.
    pub fn followed_by(mut self, pem: &str) -> Self {
        self.chain.push_str(pem);
        self
    }

    /// Makes with the openssl command what rcgen cannot. `key` is `P-256`, `rsa:1024`, `ed448` and the like;
    /// `extensions` are lines of x509v3_config(5), and none gives version 1 where OpenSSL still can;
    /// `flags` go to `openssl x509`.
    pub fn openssl(
        name: &str,
        issuer: Option<&Cert>,
        key: &str,
        extensions: &[&str],
        flags: &[&str],
    ) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| std::fs::write(dir.path().join(file), text).unwrap();
        let read = |file: &str| std::fs::read_to_string(dir.path().join(file)).unwrap();
        let run = |words: &str, more: &[&str]| {
            let output = Command::new("openssl")
                .args(words.split(' '))
                .args(more)
                .current_dir(&dir)
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "openssl {words}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        };
        let key = if key.starts_with("P-") {
            format!("ec -pkeyopt ec_paramgen_curve:{key}")
        } else {
            key.to_owned()
        };
        run(
            &format!("req -new -nodes -keyout key -out request -newkey {key} -subj"),
            &[&format!("/CN={name}")],
        );
        let mut sign = "x509 -req -in request -out cert -days 30".to_owned();
        sign += if issuer.is_some() {
            " -CA issuer -CAkey issuer-key"
        } else {
            " -key key"
        };
        if let Some(issuer) = issuer {
            write("issuer", &issuer.pem);
            write("issuer-key", &issuer.key);
        }
        if !extensions.is_empty() {
            write("extensions", &extensions.join("\n"));
            sign += " -extfile extensions";
        }
        run(&sign, flags);
        Self {
            name: name.to_owned(),
            pem: read("cert"),
            key: read("key"),
            chain: String::new(),
        }
    }
}
