//! The stream of records, cut and corrupted at will.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, RawBuffer};

use super::*;
use crate::link::rig::buffer_ref;

const RING: usize = 64 << 10;

fn record(target: u32, body: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&Label { target, len: body.len() as u32 }), body].concat()
}

fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

#[test]
fn a_doorbell_rings_only_once_its_record_is_whole_however_the_stream_is_cut() {
    let mut rng = Rng::with_seed(1);
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    receiver.set_nonblocking(true).unwrap();
    let ring = Mapping::private(RING).unwrap();
    let whole = RawBuffer::contiguous(ring.as_ptr(), RING);
    let read = |at: usize, len: usize| buffer_ref(&whole).bytes().unwrap()[at..at + len].to_vec();
    let mut inbox = Inbox::new(ring);
    for lap in 1..300_u64 {
        // As in a real ring, the stale doorbell differs from the new one in its first byte alone.
        let (at, doorbell) = (SLOT * rng.usize(..2), 0x1234_5678_9abc_0000 + lap);
        let len = rng.usize(1..20_000) >> rng.usize(..10);
        let body = [&doorbell.to_ne_bytes()[..], &random_bytes(&mut rng, len)].concat();
        let mut rest = &record(at as u32, &body)[..];
        while !rest.is_empty() {
            let cut = (rng.usize(1..=rest.len()) >> rng.usize(..14)).max(1);
            sender.write_all(rest.split_off(..cut).unwrap()).unwrap();
            assert!(inbox.read(receiver.as_fd()).unwrap());
            assert_eq!(read(at, 8) == doorbell.to_ne_bytes(), rest.is_empty());
        }
        assert_eq!(read(at, body.len()), body);
        assert!(!inbox.read(receiver.as_fd()).unwrap());
    }
}

#[test]
fn records_fill_a_grant_of_more_pieces_than_one_call_takes() {
    let (rows, mut rng) = (3 * PIECES_PER_CALL, Rng::with_seed(2));
    let (mut memory, message) = (vec![0_u8; rows * 32], random_bytes(&mut rng, rows * 24));
    let layout = Datatype::vector(rows, 24, 32, &Datatype::of(Element::Byte)).unwrap();
    let buffer = RawBuffer::new(memory.as_mut_ptr(), 1, &layout).unwrap();
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    receiver.set_nonblocking(true).unwrap();
    let mut inbox = Inbox::new(Mapping::private(RING).unwrap());
    inbox.open_grant(3, buffer_ref(&buffer), 0..message.len());
    for part in [&message[..5], &message[5..]] {
        sender.write_all(&record(GRANT | 3, part)).unwrap();
    }
    while inbox.read(receiver.as_fd()).unwrap() {}
    let expected: Vec<u8> = message.chunks(24).flat_map(|row| [row, &[0; 8]].concat()).collect();
    assert_eq!(memory, expected);
}

#[test]
fn records_with_no_target_are_refused() {
    let mut memory = [0_u8; 16];
    let buffer = RawBuffer::contiguous(memory.as_mut_ptr(), memory.len());
    let with_grant = || {
        let mut inbox = Inbox::new(Mapping::private(RING).unwrap());
        inbox.open_grant(0, buffer_ref(&buffer), 8..16);
        inbox
    };
    for (target, len) in [(RING as u32 - 8, 9), (RING as u32, 0), (4, 8), (GRANT, 9), (!0, 1)] {
        assert!(with_grant().take(&record(target, &vec![1; len])).is_err(), "{target} {len}");
    }
    let (mut inbox, stream) = (with_grant(), record(GRANT, &[1; 8]));
    inbox.take(&stream[..size_of::<Label>()]).unwrap();
    inbox.close_grant(0);
    assert!(inbox.take(&stream[size_of::<Label>()..]).is_err());
    assert_eq!(memory, [0; 16]);
}
