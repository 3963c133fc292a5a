//! Puts, gets and atomic operations, with and without a request.

use ringbell_collectives::{self as collectives, Data};
use ringbell_rma::{Target, Update, Window};
use ringbell_transport as transport;
use ringbell_typecache::Element;

use super::Win;
use super::live::quickly;
use crate::abi::*;
use crate::datatype::Type;
use crate::errhandler::Recipient;
use crate::error::{Error, Result, fail};
use crate::op::{MPI_NO_OP, MPI_REPLACE, Op};
use crate::request::{Request, RequestOut};

/// A buffer of this rank: its address, count and datatype.
#[derive(Clone, Copy)]
pub(super) struct Local<C>(pub(super) Buffer, pub(super) C, pub(super) Handle<Type>);

/// A remote buffer: its rank, displacement, count and datatype.
#[derive(Clone, Copy)]
pub(super) struct Remote<C>(
    pub(super) c_int,
    pub(super) Aint,
    pub(super) C,
    pub(super) Handle<Type>,
);

impl<C: Integer> Local<C> {
    pub(super) fn with<R>(self, access: impl FnOnce(Data) -> Result<R>) -> Result<R> {
        let Local(address, count, datatype) = self;
        let count = count.count()?;
        let datatype = datatype.committed(count)?;
        access(Data { base: datatype.base(address, count)?, count, datatype: &datatype })
    }

    /// The length in bytes, if both sides are one run of the same predefined type.
    #[inline(always)]
    fn mirrors(self, Remote(_, _, count, datatype): Remote<C>) -> Option<usize> {
        let alike = self.2 == datatype && self.1.signed() == count.signed();
        alike.then(|| datatype.dense_bytes(self.0, count.signed() as usize))?
    }
}

impl<C: Integer> Remote<C> {
    /// Does nothing for `MPI_PROC_NULL`.
    pub(super) fn with(
        self,
        win: Handle<Win>,
        access: impl FnOnce(&Window, Target) -> collectives::Result<()>,
    ) -> Result {
        let Remote(rank, displacement, count, datatype) = self;
        let (win, count) = (win.get()?, count.count()?);
        let datatype = datatype.committed(count)?;
        let Some(rank) = win.target(rank)? else { return Ok(()) };
        let displacement = displacement_of(displacement)?;
        let target = Target { rank, displacement, count, datatype: &datatype };
        access(&win, target).map_err(|error| match error {
            collectives::Error::Reduction(_) => Error::new(MPI_ERR_TYPE, error),
            error => error.into(),
        })
    }
}

pub(super) fn displacement_of(displacement: Aint) -> Result<usize> {
    displacement.unsigned(MPI_ERR_DISP, "displacement")
}

#[inline(always)]
fn update_of(op: Handle<Op>) -> Option<Update> {
    match Op::builtin(op) {
        Some(op) => Some(Update::Reduce(op)),
        None if op == MPI_REPLACE => Some(Update::Replace),
        None => (op == MPI_NO_OP).then_some(Update::Keep),
    }
}

fn element_of(datatype: Handle<Type>) -> Result<Element> {
    datatype.get()?;
    match datatype.named_element() {
        Some(element) => Ok(element),
        None => fail!(MPI_ERR_TYPE, "this call takes one item of a predefined datatype; pass one"),
    }
}

#[inline(always)]
fn put<C: Integer>(origin: Local<C>, target: Remote<C>, win: Handle<Win>) -> Result {
    let Remote(rank, displacement, ..) = target;
    let done = origin.mirrors(target).is_some_and(|bytes| {
        // SAFETY: the program's promise.
        quickly(win, |window| unsafe {
            window.try_put(origin.0.cast(), bytes, rank as usize, displacement as usize)
        })
    });
    if done { Ok(()) } else { put_anything(origin, target, win) }
}

#[cold]
#[inline(never)]
fn put_anything<C: Integer>(origin: Local<C>, target: Remote<C>, win: Handle<Win>) -> Result {
    // SAFETY: the program's promise.
    origin.with(|origin| target.with(win, |window, target| unsafe { window.put(origin, target) }))
}

#[inline(always)]
fn get<C: Integer>(origin: Local<C>, target: Remote<C>, win: Handle<Win>) -> Result {
    let Remote(rank, displacement, ..) = target;
    let done = origin.mirrors(target).is_some_and(|bytes| {
        // SAFETY: the program's promise.
        quickly(win, |window| unsafe {
            window.try_get(origin.0.cast_mut().cast(), bytes, rank as usize, displacement as usize)
        })
    });
    if done { Ok(()) } else { get_anything(origin, target, win) }
}

#[cold]
#[inline(never)]
fn get_anything<C: Integer>(origin: Local<C>, target: Remote<C>, win: Handle<Win>) -> Result {
    // SAFETY: the program's promise.
    origin.with(|origin| target.with(win, |window, target| unsafe { window.get(origin, target) }))
}

#[inline(never)]
fn accumulate<C: Integer>(
    origin: Local<C>,
    result: Option<Local<C>>,
    target: Remote<C>,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let Some(update) = update_of(op) else {
        op.get()?;
        return fail!(
            MPI_ERR_OP,
            "a window cannot use a user-defined operation; pass a predefined MPI_Op"
        );
    };
    // With MPI_NO_OP, the standard ignores the origin's arguments.
    optional((op != MPI_NO_OP).then_some(origin), |origin| {
        optional(result, |result| {
            // SAFETY: the program's promise.
            target.with(win, |window, target| unsafe {
                window.accumulate(origin, result, target, update)
            })
        })
    })
}

fn optional<C: Integer>(
    buffer: Option<Local<C>>,
    access: impl FnOnce(Option<Data>) -> Result,
) -> Result {
    match buffer {
        Some(buffer) => buffer.with(|data| access(Some(data))),
        None => access(None),
    }
}

/// A request for the accesses to `rank` so far.
fn completion(rank: c_int, win: Handle<Win>) -> Result<Handle<Request>> {
    let win = win.get()?;
    let active = match win.target(rank)? {
        Some(rank) => win.completion(rank)?,
        None => transport::Request::DONE,
    };
    Request::one_sided(active, Recipient::of(&win))
}

/// Exports each access, and its twin that gives a request. `$target` is their `Remote`.
macro_rules! accesses {
    ($(
        fn $plain:ident, $requested:ident($($origin:ident: $type:ty),*; $target:ident; $($op:ident)?; $win:ident)
        $body:block
    )*) => {$(
        export_counted! {
            taking(
                $($origin: $type,)* target_rank: c_int, target_disp: Aint, target_count: Count,
                target_datatype: Handle<Type>, $($op: Handle<Op>,)? $win: Handle<Win>,
            )
            fn $plain() {
                let $target = Remote(target_rank, target_disp, target_count, target_datatype);
                $body
            }

            fn $requested(request: RequestOut) {
                let $target = Remote(target_rank, target_disp, target_count, target_datatype);
                $body?;
                request.give(completion(target_rank, $win)?)
            }
        }
    )*};
}

accesses! {
    fn MPI_Put, MPI_Rput(origin: Buffer, count: Count, datatype: Handle<Type>; target; ; win) {
        put(Local(origin, count, datatype), target, win)
    }

    fn MPI_Get, MPI_Rget(origin: BufferMut, count: Count, datatype: Handle<Type>; target; ; win) {
        get(Local(origin, count, datatype), target, win)
    }

    fn MPI_Accumulate, MPI_Raccumulate(
        origin: Buffer, count: Count, datatype: Handle<Type>; target; op; win
    ) {
        accumulate(Local(origin, count, datatype), None, target, op, win)
    }

    fn MPI_Get_accumulate, MPI_Rget_accumulate(
        origin: Buffer, count: Count, datatype: Handle<Type>, result: BufferMut,
        result_count: Count, result_datatype: Handle<Type>; target; op; win
    ) {
        let result = Local(result, result_count, result_datatype);
        accumulate(Local(origin, count, datatype), Some(result), target, op, win)
    }
}

#[cold]
#[inline(never)]
fn fetch_anything(
    origin: Buffer,
    result: BufferMut,
    target: Remote<c_int>,
    op: Handle<Op>,
    win: Handle<Win>,
) -> Result {
    let Remote(.., datatype) = target;
    element_of(datatype)?;
    accumulate(Local(origin, 1, datatype), Some(Local(result, 1, datatype)), target, op, win)
}

export!(
    fn MPI_Fetch_and_op(
        origin: Buffer,
        result: BufferMut,
        datatype: Handle<Type>,
        target_rank: c_int,
        target_disp: Aint,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let (rank, displacement) = (target_rank as usize, target_disp as usize);
        if let (Some(element), Some(update)) = (datatype.named_element(), update_of(op))
            && (origin.addr() >= FIRST_ADDRESS || op == MPI_NO_OP)
            && result.addr() >= FIRST_ADDRESS
            // SAFETY: the program's promise.
            && quickly(win, |window| unsafe {
                let (operand, result) = (origin.cast(), result.cast());
                window.try_fetch_and_op(operand, result, element, rank, displacement, update)
            })
        {
            return Ok(());
        }
        fetch_anything(origin, result, Remote(target_rank, target_disp, 1, datatype), op, win)
    }

    fn MPI_Compare_and_swap(
        origin: Buffer,
        compare: Buffer,
        result: BufferMut,
        datatype: Handle<Type>,
        target_rank: c_int,
        target_disp: Aint,
        win: Handle<Win>,
    ) -> Result {
        let (element, item) = (element_of(datatype)?, datatype.get()?);
        let (new, expected) = (item.base(origin, 1)?, item.base(compare, 1)?);
        let result = item.base(result, 1)?;
        // SAFETY: the program's promise.
        Remote::<c_int>(target_rank, target_disp, 1, datatype).with(win, |window, target| unsafe {
            let Target { rank, displacement, .. } = target;
            window.compare_and_swap(new, expected, result, element, rank, displacement)
        })
    }
);
