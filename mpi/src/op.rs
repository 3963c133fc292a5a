//! Reduction operations, named and user-defined.

use std::cell::Cell;
use std::panic::resume_unwind;

use ringbell_collectives::{Reducer, UserOp};
use ringbell_typecache::Op as Builtin;

use crate::abi::*;
use crate::datatype::Type;
use crate::error::{Result, fail};

pub(crate) enum Op {
    Builtin(Builtin),
    User(UserOp),
}

macro_rules! named_ops {
    ($($name:ident = $value:literal $op:ident,)*) => {
        constants! { Handle<Op> as Handle::from_bits:
            MPI_OP_NULL = 0x20,
            $($name = $value,)*
            MPI_REPLACE = 0x3C,
            MPI_NO_OP = 0x3D,
        }

        fn named(handle: Handle<Op>) -> Option<&'static Op> {
            match handle.bits() {
                $($value => Some(&Op::Builtin(Builtin::$op)),)*
                _ => None,
            }
        }
    };
}

named_ops! {
    MPI_SUM = 0x21 Sum,
    MPI_MIN = 0x22 Min,
    MPI_MAX = 0x23 Max,
    MPI_PROD = 0x24 Product,
    MPI_BAND = 0x28 BitAnd,
    MPI_BOR = 0x29 BitOr,
    MPI_BXOR = 0x2A BitXor,
    MPI_LAND = 0x30 LogicalAnd,
    MPI_LOR = 0x31 LogicalOr,
    MPI_LXOR = 0x32 LogicalXor,
    MPI_MINLOC = 0x38 MinLoc,
    MPI_MAXLOC = 0x39 MaxLoc,
}

impl Kind for Op {
    const NAME: &str = "MPI_Op";
    const CLASS: c_int = MPI_ERR_OP;
    const NULL: Handle<Self> = MPI_OP_NULL;
}

static OPS: Table<Op> = Table::new();

impl Object for Op {
    const TABLE: &Table<Self> = &OPS;

    #[inline]
    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        if handle == MPI_REPLACE || handle == MPI_NO_OP {
            return fail!(
                MPI_ERR_OP,
                "MPI_REPLACE and MPI_NO_OP work only in windows; pass a reduction such as \
                 MPI_SUM"
            );
        }
        named(handle).ok_or_else(|| handle.invalid())
    }
}

impl Op {
    #[inline(always)]
    pub(crate) fn builtin(handle: Handle<Op>) -> Option<Builtin> {
        match named(handle)? {
            Self::Builtin(op) => Some(*op),
            Self::User(_) => None,
        }
    }

    #[inline]
    pub(crate) fn reducer(&self, datatype: Handle<Type>) -> Reducer<'_> {
        match self {
            Self::Builtin(op) => Reducer::Builtin(*op),
            Self::User(op) => Reducer::User { op, token: datatype.bits() },
        }
    }
}

pub(crate) type UserFunction<C> =
    extern "C-unwind" fn(Buffer, BufferMut, &mut C, &mut Handle<Type>);

impl<C> Argument for Option<UserFunction<C>> {}

thread_local! {
    /// What a program's function has thrown, until the error of its reduction takes it.
    static THROWN: Cell<Option<Exception>> = const { Cell::new(None) };
    static IS_REDUCING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a program's function, where it may hold the endpoint's lock.
pub(crate) fn is_reducing() -> bool {
    IS_REDUCING.get()
}

pub(crate) fn take_exception() -> Option<Exception> {
    THROWN.try_with(Cell::take).ok()?
}

/// A program's function. Its count is an `int` or an `MPI_Count`.
fn user_op<C>(function: UserFunction<C>, commutative: bool) -> UserOp
where
    C: TryFrom<usize> + From<i16> + 'static,
{
    UserOp::new(commutative, move |left, inout, count, token| {
        let datatype = Handle::<Type>::from_bits(token);
        let call = |offset: isize, count: usize| {
            let (left, inout) = (left.wrapping_offset(offset), inout.wrapping_offset(offset));
            let call =
                || function(left.cast(), inout.cast(), &mut narrow(count), &mut { datatype });
            let was_reducing = IS_REDUCING.replace(true);
            let outcome = catch(call);
            IS_REDUCING.set(was_reducing);
            if let Err(exception) = outcome {
                let _ = THROWN.try_with(|thrown| thrown.set(Some(exception)));
                // A function fails its reduction by a panic, which the reduction catches.
                resume_unwind(Box::new(()));
            }
        };
        if C::try_from(count).is_ok() {
            return call(0, count);
        }
        let extent = datatype.get().expect("the datatype was freed").extent();
        let most = c_int::MAX as usize;
        for first in (0..count).step_by(most) {
            call(first as isize * extent, most.min(count - first));
        }
    })
}

export_counted!(
    fn MPI_Op_create(
        function: Option<UserFunction<Count>>,
        commute: c_int,
        op: Out<Handle<Op>>,
    ) -> Result {
        let Some(function) = function else {
            return fail!(MPI_ERR_ARG, "the reduction's function is null; pass one");
        };
        op.give(Handle::new(Op::User(user_op(function, commute != 0))))
    }
);

export!(
    fn MPI_Op_commutative(op: Handle<Op>, commute: Out<c_int>) -> Result {
        let commutes = op != MPI_REPLACE
            && op != MPI_NO_OP
            && match &*op.get()? {
                Op::Builtin(_) => true,
                Op::User(op) => op.is_commutative(),
            };
        commute.give(commutes.into())
    }

    fn MPI_Op_free(op: Out<Handle<Op>>) -> Result {
        op.free()
    }
);

conversion_functions!(Op, "MPI_Op");
