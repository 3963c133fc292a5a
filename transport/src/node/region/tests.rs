//! Regions between nodes in one process, of which one makes no calls.

use std::time::Duration;

use super::Access;
use crate::base::Error;
use crate::node::tests::pair;

const LONG: usize = 1 << 20;
/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(20);

#[test]
fn a_foreign_key_is_refused_although_the_peer_makes_no_progress() {
    for link in ["shm", "tcp"] {
        let [_idle, (client, peer)] = pair(link);
        let region = client.expose(vec![0; 8], Access::ReadWrite).unwrap();
        let failed = peer.read(&region.key(), 0, [0; 8]).timeout(HANG).wait().unwrap_err();
        assert!(matches!(failed.error, Error::Access(_)), "{failed}");
    }
}

#[test]
fn an_idle_peer_ends_its_accesses_and_keeps_its_connection() {
    for link in ["shm", "tcp"] {
        let [(server, to_client), (_client, peer)] = pair(link);
        let region = server.expose(vec![0; LONG], Access::ReadWrite).unwrap();
        drop(peer.write_notify(&region.key(), 0, vec![7; LONG], 1, b""));
        to_client.recv(1, 0).timeout(HANG).wait().unwrap();
        assert!(region.take_back().wait().unwrap() == vec![7; LONG]);
        to_client.send(2, b"still open").wait().unwrap();
        assert_eq!(peer.recv(2, 64).wait().unwrap().0, b"still open");
    }
}

#[test]
fn closing_ends_a_served_read_that_has_no_answer_yet() {
    let [(server, to_client), (_client, peer)] = pair("tcp");
    let region = server.expose(vec![0; LONG], Access::Read).unwrap();
    // The lock keeps the server from answering.
    let start = |_: &mut _| (peer.read(&region.key(), 0, vec![0; LONG]), peer.close());
    let (read, closing) = to_client.endpoint().with(start);
    closing.timeout(HANG).wait().unwrap();
    assert!(read.wait().unwrap_err().buffer.is_some());
}
