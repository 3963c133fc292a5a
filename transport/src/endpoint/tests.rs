//! Whole endpoints, with all ranks in one thread so that each can be made late.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

use ringbell_typecache::RawBuffer;

use super::raw::PLAIN;
use super::*;
use crate::base::{Envelope, Mode, Pattern};
use crate::link::rig::buffer_ref;
use crate::link::{Direction, RemoteBuffer, Started};

const LONG: usize = 1 << 20;
const ANY: Pattern = Pattern { context: PLAIN, rank: None, tag: None };

fn pair() -> [Endpoint; 2] {
    Endpoint::local_job(2).unwrap().try_into().ok().unwrap()
}

/// Rank 0 starts to send `data`, which must outlive the request, to rank 1.
fn start_send(sender: &Endpoint, data: &[u8]) -> Request {
    let (buffer, to) = (
        RawBuffer::contiguous(data.as_ptr().cast_mut(), data.len()),
        Envelope::untyped(PLAIN, 1, 0),
    );
    sender.with(|worker| worker.engine.send(buffer_ref(&buffer), to, Mode::Standard)).unwrap()
}

#[test]
fn a_receiver_takes_a_long_message_and_leaves_while_its_sender_computes() {
    let (source, mut target) =
        (Vec::from_iter((0..LONG).map(|at| (at % 251) as u8)), vec![0; LONG]);
    let [sender, receiver] = pair();
    // The connection is not open yet either, and the sender makes no call until the end.
    let send = start_send(&sender, &source);
    receiver.recv(&mut target, Some(0), None).unwrap();
    assert!(target == source);
    drop(receiver);
    sender.wait(send).unwrap();
    assert_eq!(sender.counters().packed_bytes, 0);
}

#[test]
fn a_sender_that_comes_and_goes_shares_its_messages_with_the_receiver() {
    const MESSAGES: usize = 60;
    let message = |number: usize| vec![number as u8; 70_000 + number * 17_001];
    let [sender, receiver] = pair();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for expected in (0..MESSAGES).map(message) {
                let mut target = vec![0xEE; expected.len()];
                receiver.recv(&mut target, Some(0), None).unwrap();
                assert!(target == expected, "message {}", expected[0]);
            }
        });
        let mut rng = fastrand::Rng::with_seed(0);
        for mut source in (0..MESSAGES).map(message) {
            let send = start_send(&sender, &source);
            while sender.poll(|worker| worker.is_done(&send).then_some(())).is_none() {
                std::thread::sleep(Duration::from_micros([0, 0, 0, 20, 2000][rng.usize(..5)]));
            }
            sender.wait(send).unwrap();
            // A read that lost its race may still be under way.
            source.fill(0xDD);
            std::hint::black_box(&source);
        }
    });
    let Counters { packed_bytes, bytes_sent, .. } = sender.counters();
    assert!(0 < packed_bytes && packed_bytes < bytes_sent, "{packed_bytes} of {bytes_sent}");
}

#[test]
fn the_buffer_of_an_abandoned_send_is_not_read() {
    let (source, mut target) = (vec![1; LONG], vec![0; LONG]);
    let [sender, receiver] = pair();
    sender.await_connection(1).unwrap();
    let send = start_send(&sender, &source);
    sender.abandon("it gave up");
    assert!(sender.wait(send).unwrap_err().to_string().contains("it gave up"));
    assert!(receiver.recv(&mut target, Some(0), None).is_err());
    assert!(target == vec![0; LONG]);
}

#[test]
fn a_peer_whose_connection_was_aborted_before_it_opened_cannot_write() {
    for _ in 0..50 {
        let ([owner, peer], mut memory) = (pair(), [0_u8; 8]);
        let remote = &RemoteBuffer::unmapped(RawBuffer::contiguous(memory.as_mut_ptr(), 8), None);
        let source = RawBuffer::contiguous(b"too late".as_ptr().cast_mut(), 8);
        owner.with(|worker| {
            worker.abort_connection(1, "enough");
            // The owner's lock is held, so it cannot drop the connection when that opens.
            peer.await_connection(0).unwrap();
            let (direction, local) = (Direction::ToPeer, buffer_ref(&source));
            let put = crate::link::Transfer {
                direction,
                local,
                remote,
                range: 0..8,
                key: None,
                is_message: false,
            };
            assert_eq!(peer.with(|worker| worker.engine.start_transfer(0, put)), Started::Refused);
        });
    }
}

#[test]
fn a_wildcard_receive_fails_once_every_other_rank_has_finished() {
    let mut ranks = Endpoint::local_job(6).unwrap();
    ranks.truncate(1);
    let error = ranks[0].recv(&mut [], None, None).unwrap_err();
    assert!(error.to_string().contains("as have all the others"), "{error}");
}

#[test]
fn a_send_to_a_rank_that_has_left_fails_long_before_the_ring_is_full() {
    let [sender, receiver] = pair();
    sender.send(b"first", 1, 0).unwrap();
    drop(receiver);
    let fails = |_| {
        std::thread::sleep(Duration::from_millis(10));
        sender.send(b"more", 1, 0).is_err()
    };
    assert!((0..1000).any(fails));
    sender.finish().unwrap();
}

#[test]
fn sends_that_wait_for_their_connection_arrive_in_order_although_the_sender_finishes() {
    let (messages, [sender, receiver]) = (Vec::from_iter((0..100).map(|number| [number])), pair());
    messages.iter().for_each(|message| sender.detach(start_send(&sender, message), None));
    sender.finish().unwrap();
    for message in messages {
        let mut got = [0];
        receiver.recv(&mut got, None, None).unwrap();
        assert_eq!(got, message);
    }
}

#[test]
fn nothing_starts_once_the_service_thread_has_failed() {
    for sends in [true, false] {
        let [rank, _other] = pair();
        rank.with(|worker| worker.engine.control().unwrap().fail("the device is gone"));
        let outcome =
            if sends { rank.send(b"", 1, 0) } else { rank.recv(&mut [], Some(1), None).map(drop) };
        for error in [outcome, rank.finish()] {
            assert!(error.unwrap_err().to_string().contains("the device is gone"));
        }
    }
}

#[test]
fn a_claimed_message_is_not_fetched_after_the_goodbye() {
    let (source, mut target) = (vec![1; LONG], vec![0; LONG]);
    let [sender, receiver] = pair();
    let send = start_send(&sender, &source);
    let message = receiver.wait_until(|worker| worker.claim(ANY).unwrap());
    receiver.with(|worker| {
        assert!(worker.engine.begin_to_finish() && worker.engine.has_flushed(drop));
        assert!(sender.wait(send).is_err());
        let target = RawBuffer::contiguous(target.as_mut_ptr(), LONG);
        let late = worker.engine.receive_claimed(buffer_ref(&target), message);
        assert!(worker.take(late).is_err());
    });
}

#[test]
fn a_forked_child_that_drops_its_copy_leaves_the_rank_alone() {
    let [parent, other] = pair();
    let memory = parent.allocate(LONG).unwrap();
    let first = RawBuffer::contiguous(memory.as_ptr(), 1);
    buffer_ref(&first).unpack(0, &[7]);
    parent.send(b"before", 1, 0).unwrap();
    let mut both = Some((parent, memory));
    crate::os::in_child(|| both.take().is_some());
    let (parent, _memory) = both.unwrap();
    assert_eq!(buffer_ref(&first).bytes(), Some(&[7][..]));
    other.send(b"after", 0, 0).unwrap();
    assert_eq!(parent.recv(&mut [0; 8], Some(1), None).unwrap().bytes, 5);
    assert_eq!(other.recv(&mut [0; 8], Some(0), None).unwrap().bytes, 6);
    other.with(|worker| worker.check(0)).unwrap();
}

#[test]
fn starting_a_task_costs_the_same_however_many_are_under_way() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    struct Endless;
    impl Task for Endless {
        fn advance(&mut self, _: &mut Worker) -> Option<Result<()>> {
            STEPS.fetch_add(1, Relaxed);
            None
        }
    }
    let [rank, _other] = pair();
    (0..100).for_each(|_| _ = rank.spawn(Box::new(Endless)));
    assert_eq!(STEPS.load(Relaxed), 100);
    rank.with(Worker::progress);
    assert_eq!(STEPS.load(Relaxed), 100);
}

/// Reports the thread on which it first sees a message.
struct Reporter(Sender<Option<String>>);

impl Task for Reporter {
    fn advance(&mut self, worker: &mut Worker) -> Option<Result<()>> {
        worker.probe(ANY).unwrap()?;
        self.0.send(std::thread::current().name().map(String::from)).unwrap();
        Some(Ok(()))
    }
}

#[test]
fn tasks_advance_while_a_guard_lives_and_the_lock_stays_biased() {
    let [rank, other] = pair();
    for round in 0..20 {
        let (report, reports) = channel();
        let task = rank.spawn(Box::new(Reporter(report)));
        other.send(b"?", 0, 0).unwrap();
        assert!(round > 0 || reports.recv_timeout(Duration::from_millis(20)).is_err());

        let guard = rank.keep_progressing().unwrap();
        assert_eq!(reports.recv().unwrap().as_deref(), Some("ringbell-moving"));
        drop(guard);
        rank.wait(task).unwrap();
        rank.recv(&mut [0], None, None).unwrap();
        assert!(!rank.progress.worker.is_shared());
    }
}
