//! Connections under executors: futures, timeouts and byte streams.

mod futures;
mod streams;

use ringbell_integration::Link;
use ringbell_transport::{Node, Peer};
use tokio::runtime::{Builder, Runtime};

/// Runs `body` in a process of its own, whose nodes use that link.
fn in_process(link: Link, body: fn(Link)) {
    link.job(1).without_launcher().env("RINGBELL_SECRET", "secret").run(body);
}

fn listen() -> Node {
    Node::builder().listen("127.0.0.1:0").wait().unwrap()
}

fn connect(address: impl ToString, link: Link) -> Peer {
    let peer = Node::builder().node().unwrap().connect(address).wait().unwrap();
    assert_eq!(peer.link(), link.name());
    peer
}

/// The two ends of a connection between two new nodes.
fn pair(link: Link) -> (Peer, Peer) {
    let server = listen();
    let client = connect(server.local_addr().unwrap(), link);
    (server.accept().wait().unwrap(), client)
}

/// With no worker, it is of the current-thread kind.
fn runtime(workers: usize) -> Runtime {
    match workers {
        0 => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
    }
    .unwrap()
}
