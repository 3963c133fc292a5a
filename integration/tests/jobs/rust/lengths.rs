//! Every length arrives intact, whichever protocol carries it.

use ringbell::{Communicator, ErrorKind, Result};
use ringbell_integration::{Link, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern, peak_memory};

on_every_link!(
    every_length_arrives,
    a_truncated_message_spares_what_follows,
    unexpected_messages_take_bounded_memory,
);

const GUARD: u8 = 0xa5;

/// Every short length, then both sides of each power of two, less and plus a frame's header.
fn lengths(link: Link) -> Vec<usize> {
    let mut lengths: Vec<_> = (0..link.pick(1100, 130)).collect();
    let nearby: &[isize] = link.pick(&[-65, -64, -33, -32, -25, -24, -1, 0, 1, 63], &[-24, 0, 1]);
    for power in 8..=link.pick(22, 19) {
        lengths.extend(nearby.iter().map(|&by| (1usize << power).saturating_add_signed(by)));
    }
    lengths.push(link.pick(9_000_001, 1_500_001));
    lengths
}

/// Both ranks send at once. The receive is posted early for even lengths, and late for odd ones.
fn swap(world: &Communicator, sent: &mut [u8], room: &mut [u8], len: usize) -> Result<()> {
    let (rank, peer) = (world.rank(), 1 - world.rank());
    let sent = &mut sent[len % 5..][..len];
    sent.copy_from_slice(&pattern(len + rank, len));
    let room = &mut room[len % 3..][..len + 16];
    room.fill(GUARD);
    let status = world.scope(|scope| {
        let inner = &mut room[8..len + 12];
        if len.is_multiple_of(2) {
            let receive = scope.recv(inner, peer, 0)?;
            world.barrier()?;
            scope.send(&*sent, peer, 0)?;
            Ok(receive.wait()?.1)
        } else {
            scope.send(&*sent, peer, 0)?;
            assert_eq!(world.probe(peer, 0)?.bytes, len);
            world.recv(inner, peer, 0)
        }
    })?;
    assert_eq!(status.bytes, len);
    assert!(room[8..len + 8] == pattern(len + peer, len), "{len} bytes came wrong");
    assert_eq!((&room[..8], &room[len + 8..]), (&[GUARD; 8][..], &[GUARD; 8][..]), "{len} bytes");
    Ok(())
}

fn every_length_arrives(link: Link) {
    let tight = link.job(2).env("RINGBELL_RING_SIZE", "16k").env("RINGBELL_EAGER_LIMIT", "100");
    for job in [link.job(2), tight.env("RINGBELL_MAX_INLINE", "0")] {
        job.run(|link| {
            as_rank(|world| {
                let lengths = lengths(link);
                let room = lengths.iter().max().unwrap() + 32;
                let (mut heap_out, mut heap_in) = (vec![0; room], vec![0; room]);
                let (mut ours_out, mut ours_in) = (world.allocate(room)?, world.allocate(room)?);
                for (round, len) in lengths.into_iter().enumerate() {
                    swap(world, &mut heap_out, &mut heap_in, len)?;
                    match round % 3 {
                        0 => swap(world, &mut ours_out, &mut ours_in, len)?,
                        1 => swap(world, &mut ours_out, &mut heap_in, len)?,
                        _ => swap(world, &mut heap_out, &mut ours_in, len)?,
                    }
                }
                Ok(())
            })
        });
    }
}

/// The sender's pages stay untouched but for the marks, so only the receiver needs the memory.
#[test]
fn a_message_may_be_longer_than_32_bits() {
    Link::Shm.job(2).seconds(200).run(|_| {
        as_rank(|world| {
            const WORDS: usize = (1 << 29) + 1001;
            let is_marked = |at: usize| at.is_multiple_of(1 << 22) || at >= WORDS - 1100;
            let mut words = vec![0u64; WORDS];
            if world.rank() == 0 {
                for at in (0..WORDS).step_by(1 << 22).chain(WORDS - 1100..WORDS) {
                    words[at] = !(at as u64);
                }
                return world.send(&words, 1, 0);
            }
            words.fill(1);
            assert_eq!(world.recv(&mut words, 0, 0)?.bytes, 8 * WORDS);
            let expected = |at| if is_marked(at) { !(at as u64) } else { 0 };
            assert_eq!((0..WORDS).find(|&at| words[at] != expected(at)), None);
            Ok(())
        })
    });
}

fn a_truncated_message_spares_what_follows(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let cases = [(1, 0), (9, 8), (3000, 100), (LONG, 0), (LONG, 10), (LONG, LONG - 1)];
            for (len, room) in cases {
                if world.rank() == 0 {
                    world.send(&pattern(len, len), 1, 4)?;
                    world.send(&[len], 1, 4)?;
                    continue;
                }
                let mut buffer = vec![GUARD; len + 64];
                let outcome = world.recv(&mut buffer[..room], 0, 4);
                assert_fails(outcome, ErrorKind::Truncated, &len.to_string());
                assert!(buffer[room..].iter().all(|&byte| byte == GUARD), "{len} into {room}");
                let mut next = [0];
                world.recv(&mut next, 0, 4)?;
                assert_eq!(next, [len]);
            }
            Ok(())
        })
    });
}

/// Rank 1 waits for a message that is behind all the others, so it must take in their envelopes.
fn unexpected_messages_take_bounded_memory(link: Link) {
    link.job(2).env("RINGBELL_UNEXPECTED_LIMIT", "256k").run(|link| {
        as_rank(|world| {
            const LEN: usize = 4000;
            let count = link.pick(20_000, 2_000);
            let data = pattern(0, LEN + count);
            world.barrier()?;
            if world.rank() == 0 {
                return world.scope(|scope| {
                    for at in 0..count {
                        scope.send(&data[at..at + LEN], 1, 0)?;
                    }
                    scope.send(&[0u8; 0], 1, 1).map(drop)
                });
            }
            let before = peak_memory();
            world.recv(&mut [0u8; 0], 0, 1)?;
            let grown = peak_memory() - before;
            assert!(grown < count * LEN / 2, "{grown} bytes for {count} unexpected messages");
            let mut message = [0u8; LEN];
            for at in 0..count {
                world.recv(&mut message, 0, 0)?;
                assert!(message == data[at..at + LEN], "message {at} came wrong");
            }
            Ok(())
        })
    });
}
