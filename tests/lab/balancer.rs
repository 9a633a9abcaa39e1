//! A TCP load balancer in front of API servers.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use super::Api;

pub fn address_of(api: &Api) -> SocketAddr {
    api.url.trim_start_matches("https://").parse().unwrap()
}

pub struct Balancer {
    pub url: String,
    listener: TcpListener,
}

impl Balancer {
    /// Sends each new connection to the next of `turns`, round and round.
    pub fn start(turns: Vec<SocketAddr>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let incoming = listener.try_clone().unwrap();
        thread::spawn(move || {
            for (client, server) in incoming
                .incoming()
                .map_while(Result::ok)
                .zip(turns.into_iter().cycle())
            {
                thread::spawn(move || splice(&client, server));
            }
        });
        Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            listener,
        }
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn splice(client: &TcpStream, server: SocketAddr) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    let pour = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to
            .set_nodelay(true)
            .and_then(|()| io::copy(&mut from, &mut to));
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pour(client, &server));
        pour(&server, client);
    });
    Ok(())
}
