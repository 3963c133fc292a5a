//! Shared memory, with the ranks in one thread so that each can be made late.

use super::*;
use crate::Endpoint;

fn start_send(rank: &Endpoint, to: usize, buffer: &Buffer) -> Request {
    let to = Envelope {
        context: 0,
        rank: to,
        tag: 0,
    };
    // SAFETY: the tests keep their buffers.
    unsafe {
        rank.lock()
            .start_send(&buffer.raw, to, Mode::Standard)
            .unwrap()
    }
}

fn receive(rank: &Endpoint, from: Option<usize>, buffer: &Buffer) -> crate::Result<crate::Status> {
    // SAFETY: the buffer is borrowed for the call.
    unsafe {
        rank.recv_raw(
            &buffer.raw,
            Pattern {
                context: 0,
                rank: from,
                tag: None,
            },
        )
    }
}

fn pair() -> [Endpoint; 2] {
    Endpoint::local_job(2).unwrap().try_into().ok().unwrap()
}

#[test]
fn a_receiver_takes_a_long_message_and_leaves_while_its_sender_computes() {
    let source = Buffer::plain(1 << 20).filled(&mut Rng::with_seed(0));
    let target = Buffer::plain(1 << 20);
    let [sender, receiver] = pair();
    let send = start_send(&sender, 1, &source);
    receive(&receiver, Some(0), &target).unwrap();
    assert!(target.holds(&source));
    drop(receiver);
    sender.wait(send).unwrap();
    sender.lock().progress();
    assert_eq!(sender.counters().packed_bytes, 0);
}

#[test]
fn the_buffer_of_an_abandoned_send_is_not_read() {
    let source = Buffer::plain(1 << 20).filled(&mut Rng::with_seed(0));
    let target = Buffer::plain(1 << 20);
    let [sender, receiver] = pair();
    let send = start_send(&sender, 1, &source);
    sender.abandon("it gave up");
    assert!(
        sender
            .wait(send)
            .unwrap_err()
            .to_string()
            .contains("it gave up")
    );
    assert!(receive(&receiver, Some(0), &target).is_err());
    assert!(target.holds(&Buffer::plain(0)));
}

#[test]
fn a_wildcard_receive_fails_once_every_other_rank_has_finished() {
    let [last, other] = pair();
    drop(other);
    let error = receive(&last, None, &Buffer::plain(0)).unwrap_err();
    assert!(
        error.to_string().contains("as have all the others"),
        "{error}"
    );
}
