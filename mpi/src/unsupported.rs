//! Functions that are exported so that programs link, but only raise an error.
//! docs/mpi.md lists them.

use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::{Result, fail};
use crate::info::Info;
use crate::op::Op;

pub(crate) enum Win {}

impl Kind for Win {
    const NAME: &str = "MPI_Win";
    const CLASS: c_int = MPI_ERR_WIN;
    const NULL: Handle<Self> = MPI_WIN_NULL;
}

constants! { Handle<Win> as Handle::from_bits: MPI_WIN_NULL = 0x110 }

macro_rules! unsupported {
    ($($name:ident $parameters:tt;)*) => {
        #[allow(unused_variables)]
        const _: () = {
            export!($(fn $name $parameters -> Result { refuse() })*);
        };

        #[test]
        fn the_docs_list_each_function() {
            let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/mpi.md");
            let docs = std::fs::read_to_string(path).unwrap();
            let (_, section) = docs.split_once("## Not implemented").unwrap();
            for name in [$(stringify!($name)),*] {
                assert!(section.contains(&format!("`{name}`")), "{name} is not listed");
            }
        }
    };
}

fn refuse() -> Result {
    fail!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "ringbell does not implement this function; docs/mpi.md lists those that it does"
    )
}

unsupported! {
    MPI_Win_allocate(
        size: Aint, disp_unit: c_int, info: Handle<Info>, comm: Handle<Comm>, baseptr: BufferMut,
        win: *mut Handle<Win>
    );
    MPI_Win_free(win: *mut Handle<Win>);
    MPI_Win_fence(assertion: c_int, win: Handle<Win>);
    MPI_Win_lock_all(assertion: c_int, win: Handle<Win>);
    MPI_Win_unlock_all(win: Handle<Win>);
    MPI_Win_flush(rank: c_int, win: Handle<Win>);
    MPI_Win_sync(win: Handle<Win>);
    MPI_Put(
        origin: Buffer, origin_count: c_int, origin_type: Handle<Type>, target_rank: c_int,
        target_disp: Aint, target_count: c_int, target_type: Handle<Type>, win: Handle<Win>
    );
    MPI_Get(
        origin: BufferMut, origin_count: c_int, origin_type: Handle<Type>, target_rank: c_int,
        target_disp: Aint, target_count: c_int, target_type: Handle<Type>, win: Handle<Win>
    );
    MPI_Fetch_and_op(
        origin: Buffer, result: BufferMut, datatype: Handle<Type>, target_rank: c_int,
        target_disp: Aint, op: Handle<Op>, win: Handle<Win>
    );
}
