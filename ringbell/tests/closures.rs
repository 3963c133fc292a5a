//! Errors and panics in the closures that run while transfers are under way.

use std::num::ParseIntError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io};

use ringbell::{Communicator, Datatype, Error, ErrorKind, Halo, Plain, Result, testing};

/// It has no `Display`, and is no `std::error::Error`.
#[derive(Debug)]
enum Own {
    Transfer(Error),
    Number(ParseIntError),
}

impl From<Error> for Own {
    fn from(error: Error) -> Own {
        Own::Transfer(error)
    }
}

#[test]
fn an_own_error_leaves_a_scope_and_cancels_its_receives() {
    testing::run(2, |world| {
        let (peer, mut got) = (1 - world.rank(), [0]);
        let outcome = world.try_scope(|scope| {
            scope.recv(&mut got, peer, 0)?;
            "seven".parse::<i32>().map_err(Own::Number)
        });
        assert!(
            matches!(outcome, Err(Own::Number(it)) if it.to_string().contains("invalid digit"))
        );
        world.barrier()?;

        // The cancelled receive does not take this message, and the scope's own error is converted.
        let outcome = world.try_scope(|scope| {
            scope.recv(&mut got, peer, 0)?;
            scope.send(&[1, 2], peer, 0)?;
            Ok::<_, Own>(())
        });
        assert!(matches!(outcome, Err(Own::Transfer(it)) if it.kind() == ErrorKind::Truncated));
        Ok(())
    });
}

#[test]
fn io_errors_and_boxed_errors_convert_both_ways() {
    fn send(world: &Communicator) -> io::Result<()> {
        Ok(world.send(&[0], 5, 0)?)
    }
    testing::run(1, |world| {
        let missing = world.scope(|_| Ok(fs::read("")?)).unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::Other);
        assert_eq!(io::Error::from(missing).kind(), io::ErrorKind::NotFound);

        assert_eq!(Error::from(send(world).unwrap_err()).kind(), ErrorKind::Rank);
        let boxed: Box<dyn std::error::Error + Send + Sync> =
            world.send(&[0], 5, 0).unwrap_err().into();
        assert_eq!(Error::from(boxed).kind(), ErrorKind::Rank);
        Ok(())
    });
}

/// Sends the first `sent` items of four to this rank itself, and receives the last two.
fn halo_to_self(sent: usize) -> Result<Halo<i32>> {
    let mut halo = Halo::new(4);
    halo.send(0, &Datatype::contiguous(sent, &i32::datatype())?, 0, 0)?;
    halo.recv(2, &Datatype::contiguous(2, &i32::datatype())?, 0, 0)?;
    Ok(halo)
}

#[test]
fn an_exchange_that_fails_or_panics_leaves_the_array_alone() {
    testing::run(1, |world| {
        let mut array = [1, 2, 3, 4];
        let error = world.exchange_during(&halo_to_self(1)?, &mut array, |_| ()).unwrap_err();
        assert_eq!((error.kind(), array), (ErrorKind::Type, [1, 2, 3, 4]));

        let halo = halo_to_self(2)?;
        let panics = || world.exchange_during(&halo, &mut array, |_| panic!("on purpose"));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        assert_eq!(array, [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn one_halo_serves_two_exchanges_at_once() {
    testing::run(1, |world| {
        let (halo, mut first, mut second) = (halo_to_self(2)?, [1, 2, 0, 0], [3, 4, 0, 0]);
        world.exchange_during(&halo, &mut first, |first| {
            world.exchange_during(&halo, &mut second, |second| first.swap_with_slice(second))
        })??;
        assert_eq!((first, second), ([3, 4, 1, 2], [1, 2, 3, 4]));
        Ok(())
    });
}

#[test]
fn a_halo_that_is_too_large_to_copy_is_an_error() {
    testing::run(1, |world| {
        let mut halo = Halo::new(1);
        let repeated = Datatype::vector(1 << 62, 1, 0, &u8::datatype())?;
        (0..4).try_for_each(|tag| halo.send(0, &repeated, 0, tag))?;
        let error = world.exchange_during(&halo, &mut [0u8], |_| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Resource);
        Ok(())
    });
}
