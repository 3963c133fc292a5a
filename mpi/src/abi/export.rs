//! One declaration yields a function's `MPI_` and `PMPI_` symbols, its error handling and its
//! line of `mpi.h`.

use super::{Aint, Handle, MPI_SUCCESS, c_int};
use crate::errhandler::Subject;
use crate::error::Result;

/// Exports functions whose parameters are [`Argument`](super::Argument)s and whose result is an
/// [`Outcome`].
///
/// After `taking(..)`, each function has those parameters before its own, and returns a `Result`.
macro_rules! export {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $outcome:ty $body:block)*) => {
        $(symbols!(stringify!($name), ($($arg: $type),*) -> $outcome $body);)*
    };
    ($(taking $shared:tt $(fn $name:ident $own:tt $body:block)+)+) => {
        $($(with_shared!(symbols, $name, $shared $own $body);)+)+
    };
}

/// As [`export!`], and also the large-count form, whose name ends in `_c`. The types `Count` and
/// `Displacement` are `int` in the one, `MPI_Count` and `MPI_Aint` in the other; `Extent` is
/// `MPI_Aint`, then `MPI_Count`.
macro_rules! export_counted {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $outcome:ty $body:block)*) => {
        $(counted_symbols!(stringify!($name), ($($arg: $type),*) -> $outcome $body);)*
    };
    ($(taking $shared:tt $(fn $name:ident $own:tt $body:block)+)+) => {
        $($(with_shared!(counted_symbols, $name, $shared $own $body);)+)+
    };
}

macro_rules! with_shared {
    ($export:ident, $name:ident, ($($arg:ident: $type:ty),* $(,)?) ($($own:tt)*) $body:block) => {
        $export!(stringify!($name), ($($arg: $type,)* $($own)*) -> Result $body);
    };
}

/// As [`export_counted!`], and also the older name of the large-count form, which ends in `_x`.
macro_rules! export_thrice {
    ($(fn $name:ident $parameters:tt -> $outcome:ty $body:block)*) => {$(
        counted_symbols!(stringify!($name), $parameters -> $outcome $body);
        counted_symbols!(
            @ concat!(stringify!($name), "_x"), LargeCount, Aint, LargeCount, $parameters -> $outcome $body
        );
    )*};
}

macro_rules! counted_symbols {
    (@ $name:expr, $count:ident, $displacement:ident, $extent:ident, $($function:tt)*) => {
        #[allow(dead_code)]
        const _: () = {
            type Count = $crate::abi::$count;
            type Displacement = $crate::abi::$displacement;
            type Extent = $crate::abi::$extent;
            symbols!($name, $($function)*);
        };
    };
    ($name:expr, $($function:tt)*) => {
        counted_symbols!(@ $name, c_int, c_int, Aint, $($function)*);
        counted_symbols!(@ concat!($name, "_c"), LargeCount, Aint, LargeCount, $($function)*);
    };
}

macro_rules! symbols {
    ($name:expr, ($($arg:ident: $type:ty),* $(,)?) -> $outcome:ty $body:block) => {
        #[allow(clippy::too_many_arguments)]
        const _: () = {
            type Returned = <$outcome as $crate::abi::Outcome>::Returned;

            #[inline(always)]
            fn body($($arg: $type),*) -> $outcome $body

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("P", $name))]
            #[inline(never)]
            extern "C-unwind" fn profiled($($arg: $type),*) -> Returned {
                $crate::abi::abort_on_panic(#[inline(always)] || $crate::abi::Outcome::deliver(
                    $name,
                    None$(.or($crate::abi::Argument::subject($arg)))*,
                    Ok(())$(.and_then(|()| $crate::abi::Argument::check($arg, stringify!($arg))))*,
                    || body($($arg),*),
                ))
            }

            #[allow(unsafe_code)]
            #[unsafe(export_name = $name)]
            extern "C-unwind" fn standard($($arg: $type),*) -> Returned {
                profiled($($arg),*)
            }

            #[cfg(test)]
            inventory::submit!($crate::abi::header::Function {
                name: $name,
                result: <Returned as $crate::abi::header::Declare>::declare,
                parameters: &[$((stringify!($arg), <$type as $crate::abi::header::Declare>::declare)),*],
            });
        };
    };
}

/// Defines constants of one type, for Rust and for `mpi.h`. A type other than `int` is followed
/// by the function that makes one from a number.
macro_rules! constants {
    (@ $type:ty, $make:tt, $($name:ident = $value:literal),*) => {
        $(
            #[allow(dead_code)]
            pub(crate) const $name: $type = constants!(@make $make $value);
        )*

        #[cfg(test)]
        inventory::submit!($crate::abi::header::Constants {
            location: (file!(), line!()),
            declare: <$type as $crate::abi::header::Declare>::declare,
            values: &[$((stringify!($name), $value)),*],
        });
    };
    (@make () $value:literal) => { $value };
    (@make ($make:path) $value:literal) => { $make($value) };
    ($type:ty $(as $make:path)?: $($name:ident = $value:literal),* $(,)?) => {
        constants!(@ $type, ($($make)?), $($name = $value),*);
    };
}

/// Defines types that only the header needs: what each is passed as, and its name in C.
macro_rules! c_types {
    ($($name:ident($repr:ty) = $c_name:literal;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name(pub(crate) $repr);

        impl Argument for $name {}

        #[cfg(test)]
        impl header::Declare for $name {
            fn declare(name: &str) -> String {
                format!("{} {name}", $c_name).replace("* ", "*")
            }
        }
    )*};
}

/// What an exported function's body gives, and how that reaches C.
pub(crate) trait Outcome {
    type Returned;

    /// Runs `body` unless `checked` says that an argument is bad. `subject` is the first argument
    /// that has an error handler.
    fn deliver(
        function: &'static str,
        subject: Option<Subject>,
        checked: Result,
        body: impl FnOnce() -> Self,
    ) -> Self::Returned;
}

impl Outcome for Result {
    type Returned = c_int;

    #[inline(always)]
    fn deliver(
        function: &'static str,
        subject: Option<Subject>,
        checked: Result,
        body: impl FnOnce() -> Self,
    ) -> c_int {
        match checked.and_then(|()| body()) {
            Ok(()) => MPI_SUCCESS,
            Err(error) => crate::errhandler::raise(error, function, subject),
        }
    }
}

/// Results of the few functions that take no pointer and cannot fail.
trait Value {}
impl Value for f64 {}
impl Value for Aint {}
impl Value for c_int {}
impl<T> Value for Handle<T> {}

impl<T: Value> Outcome for T {
    type Returned = T;

    fn deliver(_: &'static str, _: Option<Subject>, _: Result, body: impl FnOnce() -> T) -> T {
        body()
    }
}
