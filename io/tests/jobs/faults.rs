//! Collective accesses that fail on one rank.

use super::*;

fn assert_fails(result: Result<usize>, expected: ErrorKind, name: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::File { kind, .. } if kind == expected), "{error}");
    assert!(error.to_string().contains(name), "{error}");
}

#[test]
fn a_full_disk_at_the_aggregator_fails_every_rank_and_the_file_goes_on() {
    job(3, |world| {
        let file = create(world, Path::new("/dev/full"), tuned(1, 256));
        interleave(&file, 8, 3 * 8);
        assert_fails(all(&file, Write, &mut [1; 800]), ErrorKind::NoSpace, "/dev/full");
        let mut read = [1; 800];
        assert_eq!((all(&file, Read, &mut read).unwrap(), read), (800, [0; 800]));
        file.close().unwrap();
    });
}

#[test]
fn ranks_that_disagree_on_the_direction_all_fail() {
    job(3, |world| {
        let file = create(world, Path::new("/dev/zero"), Hints::default());
        let direction = if world.rank() == 1 { Read } else { Write };
        assert_fails(all(&file, direction, &mut [1; 8]), ErrorKind::NotSame, "/dev/zero");
        file.close().unwrap();
    });
}

#[test]
fn a_rank_that_has_finished_fails_the_others() {
    job(4, |world| {
        let file = create(world, Path::new("/dev/zero"), Hints::default());
        if world.rank() != 2 {
            let error = all(&file, Write, &mut [1; 8]).unwrap_err();
            assert!(matches!(error, Error::Communication(_)), "{error}");
        }
    });
}
