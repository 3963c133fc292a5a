//! Nodes in one process.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{Node, Peer};
use crate::base::{Builder, Error};

const LINKS: [&str; 2] = ["shm", "tcp"];
const LONG: usize = 300_000;
const SOON: Duration = Duration::from_millis(20);

fn builder(link: &str) -> Builder {
    Node::builder().secret("secret").link(link)
}

fn listen(builder: &Builder) -> Node {
    builder.listen("127.0.0.1:0").wait().unwrap()
}

/// Gives the server's handle, and the client's.
fn connect(server: &Node, client: &Node) -> [Peer; 2] {
    let to_server = client.connect(server.local_addr().unwrap()).wait().unwrap();
    [server.accept().wait().unwrap(), to_server]
}

/// Two nodes that are connected by this link, each with its handle of the other.
pub(super) fn pair(link: &str) -> [(Node, Peer); 2] {
    let (server, client) = (listen(&builder(link)), builder(link).node().unwrap());
    let [to_client, to_server] = connect(&server, &client);
    [(server, to_client), (client, to_server)]
}

fn refusal(client: &Builder, address: impl ToString) -> String {
    client.node().unwrap().connect(address).wait().unwrap_err().to_string()
}

fn held_from(peer: &Peer) -> (usize, usize) {
    peer.endpoint().with(|worker| {
        let own = worker.engine.unmatched().filter(|(_, from)| from.rank == Some(peer.id()));
        (own.count(), worker.engine.unexpected_bytes_of(peer.id()))
    })
}

#[test]
fn the_link_is_the_best_that_both_sides_allow() {
    for (server, client, link) in
        [("", "", "shm"), ("", "tcp", "tcp"), ("tcp", "", "tcp"), ("tcp+shm", "shm", "shm")]
    {
        let peers = connect(&listen(&builder(server)), &builder(client).node().unwrap());
        assert_eq!(peers.map(|peer| peer.link()), [link; 2]);
    }
    let server = listen(&builder("shm"));
    assert!(refusal(&builder("tcp"), server.local_addr().unwrap()).contains("RINGBELL_LINK"));
}

#[test]
fn mistakes_are_named_with_their_remedy() {
    let server = listen(&builder("tcp"));
    let address = server.local_addr().unwrap();
    assert!(refusal(&builder("tcp").secret("guess"), address).contains("another secret"));
    assert!(matches!(server.accept().timeout(SOON).wait().unwrap_err().error, Error::TimedOut(_)));
    for secret in ["", " \r\n"] {
        let error = Node::builder().secret(secret).listen("127.0.0.1:0").wait().unwrap_err();
        assert!(error.to_string().contains("RINGBELL_SECRET"), "{error}");
    }
    assert!(refusal(&builder("tcp"), "localhost").contains("a host and a port"));
    assert!(builder("tcp").listen(address).wait().unwrap_err().to_string().contains("in use"));
    let client = builder("tcp").node().unwrap();
    assert!(client.accept().wait().unwrap_err().to_string().contains("`listen`"));
    let peer = client.connect(format!(" localhost:{}\r\n", address.port())).wait().unwrap();
    drop(server);
    assert!(matches!(peer.closed().wait().unwrap_err().error, Error::Connection(_)));
}

#[test]
fn stalled_handshakes_are_dropped_and_delay_nobody() {
    let server = listen(&builder("tcp"));
    let stall = |_| {
        let mut socket = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        socket.write_all(b"half a step").map(|()| socket).unwrap()
    };
    let mut stalled = Vec::from_iter((0..50).map(stall));
    connect(&server, &builder("tcp").node().unwrap());
    stalled[0].set_read_timeout(Some(Duration::from_secs(4))).unwrap();
    let end = stalled[0].read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
}

#[test]
fn past_the_limit_a_peer_is_refused_until_one_is_dropped() {
    let (server, client) =
        (listen(&builder("shm").set("MAX_PEERS", 2)), builder("shm").node().unwrap());
    let address = server.local_addr().unwrap();
    let [first, _second] = [(); 2].map(|()| connect(&server, &client));
    let error = refusal(&builder("shm"), address);
    assert!(error.contains("has 2 peers") && error.contains("RINGBELL_MAX_PEERS"), "{error}");

    let [to_client, to_server] = first;
    let id = to_client.id();
    to_server.send(1, b"never received").wait().unwrap();
    to_server.close().wait().unwrap();
    to_client.closed().wait().unwrap();
    drop(to_client);
    // The service thread lets go of the id in its own time.
    let again = (0..10_000).find_map(|_| client.connect(address).wait().ok()).unwrap();
    let successor = server.accept().wait().unwrap();
    again.send(1, b"new").wait().unwrap();
    assert_eq!((successor.id(), &successor.recv(1, 99).wait().unwrap().0[..]), (id, &b"new"[..]));
}

#[test]
fn nothing_of_a_peer_reaches_the_next_with_its_id() {
    for link in LINKS {
        let (server, client) = (listen(&builder(link)), builder(link).node().unwrap());
        let (mut rng, mut ids) = (fastrand::Rng::with_seed(1), std::collections::HashSet::new());
        for round in 0..60_u8 {
            let mut peers = connect(&server, &client);
            ids.insert(peers[0].id());
            rng.shuffle(&mut peers);
            for [from, to] in [[&peers[0], &peers[1]], [&peers[1], &peers[0]]] {
                from.send(1, [round]).wait().unwrap();
                assert_eq!(to.recv(None, LONG).wait().unwrap().0, [round]);
            }
            for _ in 0..rng.usize(..12) {
                let (peer, len) = (&peers[rng.usize(..2)], [1, 40_000, LONG][rng.usize(..3)]);
                match rng.u8(..8) {
                    0..4 => drop(peer.send(rng.i32(1..3), vec![!round; len])),
                    4 | 5 => drop(peer.recv_into(None, vec![0; len])),
                    6 => _ = peer.endpoint().poll(|_| None::<()>),
                    _ => peer.abort(),
                }
            }
        }
        assert!(ids.len() < 30, "{ids:?}");
    }
}

#[tokio::test]
async fn a_message_of_unknown_length_stays_until_its_limit_allows_it() {
    for (link, len) in LINKS.into_iter().flat_map(|link| [0, 9, LONG].map(|len| (link, len))) {
        let [(_server, to_client), (_client, to_server)] = pair(link);
        let data = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
        let receive = async {
            if let Some(limit) = len.checked_sub(1) {
                let error = to_client.recv(None, limit).await.unwrap_err().error;
                assert!(matches!(error, Error::TooLong { tag: 5, bytes, .. } if bytes == len));
            }
            to_client.recv(5, len).await.unwrap().0
        };
        let (sent, got) = tokio::join!(to_server.send(5, data), receive);
        assert!(sent.unwrap() == got);
    }
}

#[test]
fn a_dropped_peer_delivers_its_messages_and_then_closes() {
    for link in LINKS {
        let [(_server, to_client), (_client, to_server)] = pair(link);
        drop((to_server.send(1, vec![1; LONG]), to_server.send(2, b"last"), to_server));
        to_client.closed().wait().unwrap();
        assert_eq!(to_client.recv(2, 4).wait().unwrap().0, b"last");
        assert!(to_client.recv(1, LONG).wait().unwrap().0 == [1; LONG]);
        let errors = [
            to_client.recv(None, 9).wait().unwrap_err().error,
            to_client.recv_into(None, [0]).wait().unwrap_err().error,
            to_client.send(0, b"").wait().unwrap_err().error,
        ];
        assert!(errors.iter().all(|it| matches!(it, Error::Disconnected(_))), "{errors:?}");
    }
}

#[tokio::test]
async fn two_that_close_with_unwanted_messages_do_not_wait_for_each_other() {
    for link in LINKS {
        let [(_server, one), (_client, other)] = pair(link);
        let (receive, send) = (one.recv_into(9, [0]), one.send(1, vec![0; LONG]));
        drop(other.send(1, vec![0; LONG]));
        let (first, second) = tokio::join!(one.close(), other.close());
        first.and(second).unwrap();
        assert!(matches!(receive.await.unwrap_err().error, Error::Disconnected(_)));
        assert_eq!(send.await.unwrap_err().buffer.unwrap().len(), LONG);
    }
}

#[test]
fn neither_a_silent_server_nor_an_unreceived_message_is_awaited_for_ever() {
    let impatient = builder("shm").peer_timeout(Duration::from_secs(5));
    let (server, client) = (listen(&impatient), impatient.node().unwrap());
    let [_to_client, to_server] = connect(&server, &client);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connecting = client.connect(silent.local_addr().unwrap());
    let send = to_server.send(1, vec![0; LONG]);
    for error in [to_server.close().wait().unwrap_err(), connecting.wait().unwrap_err()] {
        assert!(error.to_string().contains("within RINGBELL_PEER_TIMEOUT"), "{error}");
    }
    assert_eq!(send.wait().unwrap_err().buffer.unwrap().len(), LONG);
}

#[test]
fn a_flood_costs_bounded_memory_delays_no_other_peer_and_arrives_in_order() {
    const COUNT: u32 = 12_000;
    for link in LINKS {
        let small = builder(link).set("PEER_BUFFER", "64k").set("RING_SIZE", "16k");
        let (server, client) = (listen(&small), small.node().unwrap());
        let [[flooded, flooder], [to_quiet, quiet]] = [(); 2].map(|()| connect(&server, &client));
        let message = |number: u32| number.to_le_bytes().repeat(250);
        (0..COUNT).for_each(|number| drop(flooder.send(1, message(number))));
        let _sends = client.endpoint.keep_progressing().unwrap();
        while held_from(&flooded).0 < 4096 {
            server.endpoint.poll(|_| None::<()>);
        }
        flooded.recv(2, 0).timeout(SOON).wait().unwrap_err();
        let (messages, bytes) = held_from(&flooded);
        assert!(messages < 4200 && bytes < 1200 << 10, "{messages} messages, {bytes} bytes");
        // It is eager, or it would wait for its receive.
        quiet.send(1, message(7)).wait().unwrap();
        assert_eq!(to_quiet.recv(1, 1000).wait().unwrap().0, message(7));
        for number in 0..COUNT {
            assert_eq!(flooded.recv(1, 1000).wait().unwrap().0, message(number));
        }
    }
}

#[tokio::test]
async fn a_receive_that_times_out_gives_its_buffer_back_and_loses_no_message() {
    for link in LINKS {
        let [(_server, to_client), (_client, to_server)] = pair(link);
        let late = to_client.recv_into(7, [0; 8]).timeout(Duration::from_millis(5));
        let failed = late.await.unwrap_err();
        assert!(matches!(failed.error, Error::TimedOut(_)));
        to_server.send(7, b"hello").wait().unwrap();
        let (buffer, status) = to_client.recv_into(None, failed.buffer.unwrap()).await.unwrap();
        assert_eq!((&buffer[..status.bytes], status.tag), (&b"hello"[..], 7));
    }
}

#[test]
fn allocated_buffers_of_any_length_carry_messages() {
    let [(node, to_client), (_, to_server)] = pair("shm");
    for len in [0, 5, (1 << 20) - 1, 1 << 20, (2 << 20) + 1] {
        let (mut sent, received) = (node.allocate(len).unwrap(), node.allocate(len).unwrap());
        assert!(sent.len() == len && sent.iter().all(|&byte| byte == 0));
        sent.fill(7);
        let receive = to_server.recv_into(0, received);
        let (received, sent) = std::thread::scope(|threads| {
            let send = threads.spawn(|| to_client.send(0, sent).wait().unwrap());
            (receive.wait().unwrap().0, send.join().unwrap())
        });
        assert!(received[..] == sent[..]);
    }
    assert!(node.allocate(usize::MAX).is_err());
}

#[test]
fn the_buffer_of_a_dropped_send_may_hold_the_last_handle() {
    /// Its fields are dropped in this order.
    struct Holding {
        data: Vec<u8>,
        _peer: Peer,
        _report: Report,
    }
    struct Report(std::sync::mpsc::Sender<bool>);
    impl Drop for Report {
        fn drop(&mut self) {
            _ = self.0.send(std::thread::panicking());
        }
    }
    impl AsRef<[u8]> for Holding {
        fn as_ref(&self) -> &[u8] {
            &self.data
        }
    }
    for link in LINKS {
        let [(_server, to_client), (client, to_server)] = pair(link);
        let (report, has_panicked) = std::sync::mpsc::channel();
        let data =
            Holding { data: vec![1; LONG], _peer: to_server.clone(), _report: Report(report) };
        drop((to_server.send(1, data), to_server, client));
        assert!(to_client.recv(1, LONG).wait().unwrap().0 == [1; LONG]);
        to_client.closed().timeout(Duration::from_secs(20)).wait().unwrap();
        drop(to_client);
        assert_eq!(has_panicked.recv_timeout(Duration::from_secs(20)), Ok(false));
    }
}
