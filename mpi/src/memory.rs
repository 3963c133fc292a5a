//! `MPI_Alloc_mem`: memory that stays registered, and that ranks on this machine map.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ringbell_transport::Memory;

use crate::abi::*;
use crate::error::{Result, fail};
use crate::info::Info;
use crate::job;

/// Less than this is not worth a mapping, of which a process has only so many.
const SHARED_FROM: usize = 4096;
/// What `malloc` gives.
const ALIGNMENT: usize = 16;

/// What keeps each address that the program was given.
static BLOCKS: Mutex<BTreeMap<usize, Box<dyn Send>>> = Mutex::new(BTreeMap::new());

fn alignment(info: Handle<Info>) -> Result<usize> {
    let Some(text) = info.hint("mpi_minimum_memory_alignment") else { return Ok(ALIGNMENT) };
    match text.parse::<usize>() {
        Ok(bytes) if bytes.is_power_of_two() => Ok(bytes.max(ALIGNMENT)),
        _ => fail!(MPI_ERR_INFO_VALUE, "the alignment is {text:?}; pass a power of two"),
    }
}

fn allocate(bytes: usize, alignment: usize) -> Result<(*mut u8, Box<dyn Send>)> {
    let endpoint = &job::running()?.endpoint;
    if bytes.max(alignment) < SHARED_FROM {
        let mut block = Vec::with_capacity(bytes.max(1) + alignment);
        return Ok((block.as_mut_ptr(), Box::new(block)));
    }
    let block: Memory = endpoint.allocate(bytes.max(1) + alignment.saturating_sub(SHARED_FROM))?;
    Ok((block.as_ptr(), Box::new(block)))
}

export!(
    fn MPI_Alloc_mem(size: Aint, info: Handle<Info>, baseptr: AddressOut) -> Result {
        let alignment = alignment(info)?;
        let (start, block) = allocate(size.unsigned(MPI_ERR_SIZE, "size")?, alignment)?;
        let base = start.map_addr(|start| start.next_multiple_of(alignment));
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
