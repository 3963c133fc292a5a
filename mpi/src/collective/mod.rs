//! Collectives. One declaration yields the blocking, non-blocking and persistent forms.
#![allow(unsafe_code)]

/// Exports collectives, each also with large counts as in `export_counted!`. `taking` gives those
/// after it their blocking form's parameters, with a [`Launch`] first in place of the communicator last.
macro_rules! collectives {
    ($(taking $parameters:tt $(fn $name:ident, $immediate:ident $body:block)+)*) => {$($(
        forms!($name, $immediate, "", (c_int, c_int), $parameters $body);
        forms!($name, $immediate, "_c", (LargeCount, Aint), $parameters $body);
    )+)*};
}

macro_rules! forms {
    (
        $name:ident, $immediate:ident, $suffix:literal, ($count:ty, $displacement:ty),
        ($launch:ident: Launch $(, $arg:ident: $type:ty)* $(,)?) $body:block
    ) => {
        #[allow(dead_code, clippy::too_many_arguments)]
        const _: () = {
            use $crate::collective::{Form, RequestOut};
            use $crate::{comm::Comm, info::Info};

            type Count = $count;
            type Displacement = $displacement;

            fn shared($launch: Launch, $($arg: $type),*) -> Result $body

            symbols!(
                concat!(stringify!($name), $suffix),
                ($($arg: $type,)* comm: Handle<Comm>) -> Result {
                    Launch::with(comm, Form::Blocking, |launch| shared(launch, $($arg),*))
                }
            );
            symbols!(
                concat!(stringify!($immediate), $suffix),
                ($($arg: $type,)* comm: Handle<Comm>, request: RequestOut) -> Result {
                    Launch::with(comm, Form::Immediate(request), |launch| shared(launch, $($arg),*))
                }
            );
            symbols!(
                concat!(stringify!($name), "_init", $suffix),
                ($($arg: $type,)* comm: Handle<Comm>, _info: Handle<Info>, request: RequestOut) -> Result {
                    Launch::with(comm, Form::Persistent(request), |launch| shared(launch, $($arg),*))
                }
            );
        };
    };
}

mod movement;
mod reduction;
mod side;

use ringbell_collectives::{Algorithm, Call, Communicator, RootedPart};

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::{Result, fail};
use crate::request::{Extra, Request, RequestOut, Role};

enum Form {
    Blocking,
    Immediate(RequestOut),
    Persistent(RequestOut),
}

/// Where and how a collective is to run.
struct Launch {
    comm: Ref<Comm>,
    form: Form,
    /// The datatype that a user's reduction is called with.
    datatype: Option<Kept<Type>>,
}

impl Launch {
    /// Runs `call`. A collective that it refuses still takes its sequence number, as on other ranks.
    #[inline(always)]
    fn with(handle: Handle<Comm>, form: Form, call: impl FnOnce(Self) -> Result) -> Result {
        let comm = handle.get()?;
        let before = comm.sequence();
        call(Self { comm, form, datatype: None }).inspect_err(|_| {
            let _ = handle.get().map(|comm| comm.count_refusal(before));
        })
    }

    /// The number of blocks in a buffer that has one for each rank.
    #[inline]
    fn size(&self) -> usize {
        self.comm.peers().size()
    }

    /// The root, and the buffers that count on this rank.
    #[inline]
    fn root(&self, root: c_int) -> Result<(usize, RootedPart)> {
        let size = self.size();
        let root = match root {
            _ if (root as usize) < size => root as usize,
            MPI_ROOT if self.comm.is_inter() => Communicator::ROOT,
            MPI_PROC_NULL if self.comm.is_inter() => Communicator::NOT_ROOT,
            _ => {
                let (peers, last) = (self.comm.peers_name(), size - 1);
                return fail!(MPI_ERR_ROOT, "root {root} is not in {peers}; pass 0 to {last}");
            }
        };
        Ok((root, self.comm.rooted_part(root)))
    }

    fn run(self, call: &Call) -> Result {
        let Self { comm, form, datatype } = self;
        // SAFETY: the standard binds the program to leave the buffers to us until the operation
        // has been completed, each time that it is started.
        unsafe {
            match form {
                Form::Blocking => comm.run(call, Algorithm::Tuned)?,
                Form::Immediate(request) => {
                    let started = comm.start(call, Algorithm::Tuned)?;
                    let extra = datatype.map(|_kept| Extra::Datatype { _kept });
                    request.set(Request::register(comm, Role::Other, Some(started), extra));
                }
                Form::Persistent(request) => {
                    let prepared = comm.prepare(call, Algorithm::Tuned)?;
                    let start = move || {
                        let _kept = &datatype;
                        Ok(prepared.start()?)
                    };
                    request.set(Request::persistent(comm, Role::Other, start));
                }
            }
        }
        Ok(())
    }
}

forms!(MPI_Barrier, MPI_Ibarrier, "", (c_int, c_int), (launch: Launch) { launch.run(&Call::Barrier) });
