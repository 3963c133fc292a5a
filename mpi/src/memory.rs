//! `MPI_Alloc_mem`: memory that stays registered. It is private to the process, as a program that
//! forks expects.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ringbell_transport::Memory;

use crate::abi::*;
use crate::error::{Result, fail};
use crate::info::Info;
use crate::job;

/// The alignment that `malloc` gives.
const ALIGNMENT: usize = 16;

/// The allocations, by the address that the program was given.
static BLOCKS: Mutex<BTreeMap<usize, Memory>> = Mutex::new(BTreeMap::new());

fn alignment(info: Handle<Info>) -> Result<usize> {
    let Some(text) = info.hint("mpi_minimum_memory_alignment") else { return Ok(ALIGNMENT) };
    match text.parse::<usize>() {
        Ok(bytes) if bytes.is_power_of_two() => Ok(bytes.max(ALIGNMENT)),
        _ => fail!(MPI_ERR_INFO_VALUE, "the alignment is {text:?}; pass a power of two"),
    }
}

export!(
    fn MPI_Alloc_mem(size: Aint, info: Handle<Info>, baseptr: AddressOut) -> Result {
        let alignment = alignment(info)?;
        let bytes = size.unsigned(MPI_ERR_SIZE, "size")?;
        let block = job::running()?.endpoint.allocate_private(bytes, alignment)?;
        let base = block.as_ptr();
        BLOCKS.lock().unwrap().insert(base.addr(), block);
        baseptr.set(base.cast());
        Ok(())
    }

    fn MPI_Free_mem(base: BufferMut) -> Result {
        if BLOCKS.lock().unwrap().remove(&base.addr()).is_none() && !base.is_null() {
            return fail!(MPI_ERR_BASE, "{base:p} is not allocated; pass what MPI_Alloc_mem gave");
        }
        Ok(())
    }
);
