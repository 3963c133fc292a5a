//! Accesses that fail, or that could lose data.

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

#[test]
fn copies_of_a_file_type_may_interleave_in_a_write_but_not_overlap() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    job(1, |world| {
        let file = create(world, &path, Hints::default());
        let filetype = Datatype::resized(0, 1, &Datatype::vector(2, 1, 2, &BYTE).unwrap()).unwrap();
        file.set_view(Ok(View { displacement: 0, unit: 1, filetype })).unwrap();
        all(&file, Write, &mut [1, 2, 3, 4]).unwrap();
        assert_fails(all(&file, Write, &mut [9; 6]), ErrorKind::Type, "overlap");
    });
    assert_eq!(std::fs::read(&path).unwrap(), [1, 3, 2, 4]);
}

#[test]
fn ranks_that_open_a_file_through_links_in_different_folders_share_one_pointer() {
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let log = folders[2].path().join("log");
    job(2, |world| {
        let link = folders[world.rank()].path().join("log");
        std::os::unix::fs::symlink(&log, &link).unwrap();
        let (file, mut byte) = (create(world, &link, Hints::default()), 1);
        let access = Access { direction: Write, position: Position::Shared, collective: false };
        // SAFETY: the byte is borrowed for the call.
        unsafe { file.run(access, data(RawBuffer::contiguous(&raw mut byte, 1))) }.unwrap();
        file.close().unwrap();
    });
    assert_eq!(std::fs::read(&log).unwrap(), [1, 1]);
    assert_eq!(std::fs::read_dir(folders[2].path()).unwrap().count(), 1);
}
