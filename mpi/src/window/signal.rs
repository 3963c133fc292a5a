//! Our extension: a put that changes a word of the target once its data is there, and waiting for
//! such a word.

use ringbell_rma::Signal;

use super::Win;
use super::access::{Local, Remote, displacement_of};
use crate::abi::*;
use crate::datatype::Type;
use crate::error::{Result, fail};
use crate::op::{MPI_REPLACE, MPI_SUM, Op};

constants! { c_int:
    MPIX_CMP_EQ = 1,
    MPIX_CMP_NE = 2,
    MPIX_CMP_GT = 3,
    MPIX_CMP_GE = 4,
    MPIX_CMP_LT = 5,
    MPIX_CMP_LE = 6,
}

impl Argument for u64 {}

export_counted!(
    fn MPIX_Put_signal(
        origin: Buffer,
        count: Count,
        datatype: Handle<Type>,
        target_rank: c_int,
        target_disp: Aint,
        target_count: Count,
        target_datatype: Handle<Type>,
        signal_disp: Aint,
        value: u64,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let signal = if op == MPI_REPLACE {
            Signal::Set(value)
        } else if op == MPI_SUM {
            Signal::Add(value)
        } else {
            return fail!(
                MPI_ERR_OP,
                "a signal can only be set or added to; pass MPI_REPLACE or MPI_SUM"
            );
        };
        let signal_at = displacement_of(signal_disp)?;
        let target = Remote(target_rank, target_disp, target_count, target_datatype);
        Local(origin, count, datatype).with(|origin| {
            // SAFETY: the program's promise.
            target.with(win, |window, target| unsafe {
                window.put_signal(origin, target, signal_at, signal)
            })
        })
    }
);

export!(
    fn MPIX_Win_wait_until(
        signal_disp: Aint,
        comparison: c_int,
        value: u64,
        seen: Out<u64>,
        win: Handle<Win>,
    ) -> Result {
        let holds = match comparison {
            MPIX_CMP_EQ => u64::eq,
            MPIX_CMP_NE => u64::ne,
            MPIX_CMP_GT => u64::gt,
            MPIX_CMP_GE => u64::ge,
            MPIX_CMP_LT => u64::lt,
            MPIX_CMP_LE => u64::le,
            _ => {
                return fail!(
                    MPI_ERR_ARG,
                    "{comparison} is not a comparison; pass an MPIX_CMP_ constant"
                );
            }
        };
        let signal_at = displacement_of(signal_disp)?;
        seen.give(win.get()?.wait_until(signal_at, |signal| holds(&signal, &value))?)
    }
);
