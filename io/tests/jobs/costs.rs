//! What collective accesses cost, in system calls and in messages.

use super::*;

/// A counter of this thread's writes: `wchar` for their bytes, and `syscw` for their number.
fn written(counter: &str) -> usize {
    let counters = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    let value = counters.lines().find_map(|line| line.strip_prefix(counter));
    value.unwrap().trim_start_matches(": ").parse().unwrap()
}

#[test]
fn only_the_aggregators_write_and_a_buffer_at_a_time() {
    const BUFFER: usize = 64 << 10;
    let folder = tempfile::tempdir().unwrap();
    let costs = job(4, |world| {
        let file = create(world, &folder.path().join("data"), tuned(2, BUFFER));
        interleave(&file, 64, 4 * 64);
        let mut bytes = vec![1; 8 * BUFFER];
        // This opens the connections.
        all(&file, Write, &mut bytes).unwrap();
        let before = (written("wchar"), written("syscw"));
        all(&file, Write, &mut bytes).unwrap();
        (written("wchar") - before.0, written("syscw") - before.1)
    });
    assert_eq!(costs, [(16 * BUFFER, 16), (16 * BUFFER, 16), (0, 0), (0, 0)]);
}

#[test]
fn empty_ranges_cost_no_messages() {
    let folder = tempfile::tempdir().unwrap();
    job(3, |world| {
        let file = create(world, &folder.path().join("data"), tuned(2, 4096));
        interleave(&file, 8, 1 << 30);
        let sent = || world.endpoint().counters().messages_sent;
        let (before, mut bytes) = (sent(), [world.rank() as u8 + 1; 8 * 10]);
        all(&file, Write, &mut bytes).unwrap();
        assert!(sent() - before < 50, "{} messages for 10 pieces", sent() - before);

        let mut read = [0; 8 * 11];
        assert_eq!(all(&file, Read, &mut read).unwrap(), 8 * 10);
        assert_eq!(read[..8 * 10], bytes);
    });
}

/// The layout of one stripe is several times as long as the buffer, so it goes in parts.
#[test]
fn a_long_list_of_offsets_goes_in_parts_and_its_stripe_is_written_once() {
    const PIECES: usize = 2048;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let owner = |byte: usize| (byte + fastrand::Rng::with_seed(byte as u64 / 2).usize(..2)) % 2;
    let calls = job(2, |world| {
        let file = create(world, &path, tuned(1, 2 * PIECES));
        let own = (0..2 * PIECES).filter(|&byte| owner(byte) == world.rank());
        let offsets = Vec::from_iter(own.map(|byte| byte as isize));
        let filetype = Datatype::hindexed_block(1, &offsets, &BYTE).unwrap();
        file.set_view(Ok(View { displacement: 0, unit: 1, filetype })).unwrap();
        let (before, sent) = (written("syscw"), world.endpoint().counters().messages_sent);
        all(&file, Write, &mut [world.rank() as u8; PIECES]).unwrap();
        assert!(world.endpoint().counters().messages_sent - sent > 3 * 3);
        written("syscw") - before
    });
    assert_eq!(calls, [1, 0]);
    let expected = Vec::from_iter((0..2 * PIECES).map(|byte| owner(byte) as u8));
    assert_eq!(std::fs::read(&path).unwrap(), expected);
}
