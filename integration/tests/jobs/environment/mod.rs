//! Jobs in unfriendly surroundings: they work, or say why not.

mod fork;
mod host;
mod limits;
mod remapping;
mod settings;
pub(crate) mod waiting;

use ringbell::{Communicator, Datatype, Plain, Result, View, op};
use ringbell_integration::Link;

fn pattern(rank: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed((rank + length) as u64).fill(&mut bytes);
    bytes
}

/// Passes messages round a ring by every path of the transport, and checks each byte.
pub(crate) fn exercise(world: &Communicator, link: Link) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    for length in [0, 8, 1000, 20_000, 300_000, link.pick(9, 2) << 20 | 1] {
        let (sent, expected) = (pattern(rank, length), pattern(previous, length));
        let mut received = vec![0_u8; length];
        world.send_recv(&sent, next, &mut received, previous, 1)?;
        assert!(received == expected, "{length} plain bytes");
    }

    let length = 600_000;
    let (mut sent, mut received) = (world.allocate::<u8>(length)?, world.allocate::<u8>(length)?);
    let expected = pattern(previous, length);
    sent.copy_from_slice(&pattern(rank, length));
    world.send_recv(&sent, next, &mut received, previous, 2)?;
    assert!(received[..] == expected, "bytes in our own memory");

    for block in [4, 10_000] {
        let bytes = u8::datatype();
        let alternate = Datatype::vector(length / block / 2, block, 2 * block as isize, &bytes)?;
        let mut received = vec![0_u8; length];
        let mut target = View::new(&mut received, &alternate);
        world.send_recv(&View::new(&sent[..], &alternate), next, &mut target, previous, 3)?;
        let wanted = |at: usize| {
            if (at / block).is_multiple_of(2) { expected[at] } else { 0 }
        };
        assert!(received.into_iter().eq((0..length).map(wanted)), "blocks of {block}");
    }

    let mut sums = vec![rank as u64; link.pick(300_000, 20_000)];
    world.allreduce(&mut sums, op::Sum)?;
    assert!(sums.iter().all(|&sum| sum == (0..size as u64).sum::<u64>()));
    Ok(())
}

/// A rank's body: joins the job and exercises it.
pub(crate) fn join_and_exercise(link: Link) {
    exercise(&ringbell::init().unwrap(), link).unwrap();
}
