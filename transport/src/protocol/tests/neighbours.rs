//! Shared memory, with the ranks in one thread so that each can be made late.

use super::*;
use crate::Endpoint;

fn start_send(rank: &Endpoint, to: usize, buffer: &Buffer) -> Request {
    let to = Envelope::untyped(0, to, 0);
    // SAFETY: the tests keep their buffers.
    unsafe { rank.lock().start_send(&buffer.raw, to, Mode::Standard).unwrap() }
}

fn receive(rank: &Endpoint, from: Option<usize>, buffer: &Buffer) -> crate::Result<crate::Status> {
    // SAFETY: the buffer is borrowed for the call.
    unsafe { rank.recv_raw(&buffer.raw, Pattern { context: 0, rank: from, tag: None }) }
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
    assert!(sender.wait(send).unwrap_err().to_string().contains("it gave up"));
    assert!(receive(&receiver, Some(0), &target).is_err());
    assert!(target.holds(&Buffer::plain(0)));
}

#[test]
fn a_wildcard_receive_fails_once_every_other_rank_has_finished() {
    let [last, other] = pair();
    drop(other);
    let error = receive(&last, None, &Buffer::plain(0)).unwrap_err();
    assert!(error.to_string().contains("as have all the others"), "{error}");
}

#[test]
fn a_send_to_a_rank_that_has_left_fails_long_before_the_ring_is_full() {
    let [sender, receiver] = pair();
    sender.send(b"first", 1, 0).unwrap();
    drop(receiver);
    let fails = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        sender.send(b"more", 1, 0).is_err()
    };
    assert!((0..1000).any(fails));
    sender.finish().unwrap();
}

#[test]
fn nothing_starts_once_the_service_thread_has_failed() {
    let buffer = Buffer::plain(8);
    for sends in [true, false] {
        let [rank, _other] = pair();
        rank.lock().control.as_ref().unwrap().fail("the device is gone");
        let outcome =
            if sends { rank.send(b"", 1, 0) } else { receive(&rank, Some(1), &buffer).map(drop) };
        for error in [outcome, rank.finish()] {
            assert!(error.unwrap_err().to_string().contains("the device is gone"));
        }
    }
}

#[test]
fn a_claimed_message_is_not_fetched_after_the_goodbye() {
    let (source, target) = (Buffer::plain(1 << 20), Buffer::plain(1 << 20));
    let [sender, receiver] = pair();
    let send = start_send(&sender, 1, &source);
    let from = Pattern { context: 0, rank: Some(0), tag: None };
    let message = receiver.wait_until(|engine| engine.claim(from).unwrap());
    let mut engine = receiver.lock();
    assert!(engine.begin_to_finish() && engine.has_flushed());
    assert!(sender.wait(send).is_err());
    // SAFETY: the test keeps its buffers.
    let late = unsafe { engine.start_recv_claimed(&target.raw, message) };
    assert!(engine.take(late).is_err());
}

#[test]
fn a_forked_child_that_drops_its_copy_leaves_the_rank_alone() {
    let [parent, other] = pair();
    let memory = parent.allocate(1 << 20).unwrap();
    parent.send(b"before", 1, 0).unwrap();
    // SAFETY: the byte is ours. The child only drops its copies, and exits.
    unsafe {
        *memory.as_ptr() = 7;
        let child = libc::fork();
        if child == 0 {
            drop((parent, memory));
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        assert_eq!(*memory.as_ptr(), 7);
    }
    other.send(b"after", 0, 0).unwrap();
    assert_eq!(parent.recv(&mut [0; 8], Some(1), None).unwrap().bytes, 5);
    assert_eq!(other.recv(&mut [0; 8], Some(0), None).unwrap().bytes, 6);
    other.lock().check(0).unwrap();
}
