//! Nodes in one process.

use std::sync::Arc;
use std::time::Duration;

use super::{Node, Peer};
use crate::base::{Error, Settings};
use crate::endpoint::Endpoint;

/// Two nodes that are connected by this link, each with its handle of the other.
pub(super) fn pair(link: &str) -> [(Node, Peer); 2] {
    let settings = || Settings { link: link.into(), ..Settings::default() };
    let listen = |()| Endpoint::listen_with(settings(), "secret", &[[127, 0, 0, 1].into()]);
    let [server, client] = [(); 2].map(listen).map(|it| Arc::new(it.unwrap()));
    let id = client.connect(server.address().unwrap()).unwrap();
    client.send(b"", id, 0).unwrap();
    server.recv(&mut [], None, None).unwrap();
    [server, client].map(|endpoint| (Node { endpoint: endpoint.clone() }, Peer::new(endpoint, id)))
}

#[tokio::test]
async fn a_receive_that_times_out_gives_its_buffer_back_and_loses_no_message() {
    for link in ["shm", "tcp"] {
        let [(_server, to_client), (_client, to_server)] = pair(link);
        let late = to_client.recv_into(7, [0; 8]).timeout(Duration::from_millis(5));
        let failed = late.await.unwrap_err();
        assert!(matches!(failed.error, Error::TimedOut(_)));
        to_server.send(7, b"hello").wait().unwrap();
        let (buffer, status) = to_client.recv_into(None, failed.buffer.unwrap()).await.unwrap();
        assert_eq!((&buffer[..status.bytes], status.tag), (&b"hello"[..], 7));
    }
}
