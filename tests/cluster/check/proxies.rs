//! The gate reaches the API server through a proxy when kubectl would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::support::*;
use crate::lab::*;

/// A proxy on loopback that tunnels to the API server alone. Returns its URL, and the head of each request.
fn proxy_to(api_server: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let (log, api_server) = (asked.clone(), api_server.to_owned());
    let tunnel = move |client: TcpStream| -> io::Result<()> {
        let head: Vec<_> = BufReader::new(&client)
            .lines()
            .map_while(Result::ok)
            .take_while(|l| !l.is_empty())
            .collect();
        log.lock().unwrap().push(head.join("\n"));
        if !head
            .first()
            .is_some_and(|line| line.starts_with(&format!("CONNECT {api_server} ")))
        {
            return (&client).write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        let server = TcpStream::connect(&api_server)?;
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        splice(&client, &server)
    };
    accept(listener, tunnel);
    (url, asked)
}

fn splice(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut server, &mut client));
        let _ = io::copy(&mut client, &mut server);
        server.shutdown(Shutdown::Both)
    })
}

fn accept(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
) {
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(1000) {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
}

#[test]
fn a_proxys_credentials_are_sent_and_never_printed() {
    let rig = working("proxy-password");
    let (url, asked) = proxy_to(rig.api.url.strip_prefix("https://").unwrap());
    let with_password = |url: &str| url.replace("://", "://user:s3c%40ret@");
    rig.wait()
        .env("HTTPS_PROXY", with_password(&url))
        .run()
        .assert_proof("called");
    assert!(
        asked
            .lock()
            .unwrap()
            .iter()
            .all(|head| head.contains(&format!("Basic {}", b64("user:s3c@ret"))))
    );
    for url in [
        proxy_to("elsewhere:1").0,
        "ftp://127.0.0.1:1".into(),
        "socks5://127.0.0.1:1".into(),
    ] {
        let outcome = rig.check().env("HTTPS_PROXY", with_password(&url)).run();
        assert_silent_on(
            outcome.assert_exit(3).assert_reports("cluster-unreachable"),
            "s3c",
        );
    }
}

#[test]
fn a_socks_proxy_in_the_kubeconfig_is_used() {
    let rig = working("socks");
    let (listener, used) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(Mutex::new(false)),
    );
    let mut config = admin_config(&rig);
    config["clusters"][0]["cluster"]["proxy-url"] =
        json!(format!("socks5://{}", listener.local_addr().unwrap()));
    let (api_server, note) = (rig.api.url.replace("https://", ""), used.clone());
    accept(listener, move |mut client| {
        // A greeting with one method, and then a request for an IPv4 address.
        client.read_exact(&mut [0; 3])?;
        client.write_all(&[5, 0])?;
        client.read_exact(&mut [0; 10])?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        *note.lock().unwrap() = true;
        splice(&client, &TcpStream::connect(&api_server)?)
    });
    rig.wait()
        .env("KUBECONFIG", rig.file("kubeconfig", config.to_string()))
        .run()
        .assert_proof("called");
    assert!(*used.lock().unwrap());
}

#[test]
fn https_proxy_applies_to_the_api_server_and_not_to_pods() {
    let rig = working("https-proxy");
    let api_server = rig.api.url.strip_prefix("https://").unwrap();
    for variable in ["HTTPS_PROXY", "https_proxy"] {
        let (url, asked) = proxy_to(api_server);
        let outcome = rig
            .wait()
            .env(variable, url)
            .env("NO_PROXY", ".example.com,192.0.2.0/24")
            .run();
        assert_eq!(
            outcome.assert_proof("called").webhooks()[0]["warnings"],
            json!([])
        );
        let asked = asked.lock().unwrap();
        assert!(
            !asked.is_empty() && asked.iter().all(|line| line.contains(api_server)),
            "{variable}: {asked:?}"
        );
    }
}

#[test]
fn no_proxy_exempts_the_api_server() {
    let rig = working("no-proxy");
    let api_server = rig.api.url.strip_prefix("https://").unwrap();
    let host = api_server.split_once(':').unwrap().0;
    let lists = [
        host,
        api_server,
        "*",
        &format!(".example.com, {host}/32"),
        "10.0.0.0/8",
    ];
    let proxied = in_parallel(3, &lists, |list| {
        let (url, asked) = proxy_to(api_server);
        rig.wait()
            .env("HTTPS_PROXY", url)
            .env("NO_PROXY", list)
            .run()
            .assert_proof("called");
        (!asked.lock().unwrap().is_empty()).then_some(*list)
    });
    assert!(
        proxied.iter().all(Option::is_none),
        "it used the proxy in spite of {proxied:?}"
    );
}
