//! Datatype handles, and the buffers that they describe.

mod choose;
mod construct;
mod contents;
mod distributed;
pub(crate) mod external;
mod pack;
mod predefined;
mod query;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ringbell_typecache::{Datatype, Element, RawBuffer};
use smallvec::SmallVec;

use crate::abi::*;
use crate::attribute::{Attributes, HasAttributes};
use crate::error::{Result, fail};
use contents::Origin;
pub(crate) use predefined::{MPI_2INT, MPI_BYTE, MPI_DATATYPE_NULL, MPI_INT};
pub(crate) use predefined::{MPI_CHAR, MPI_UNSIGNED_LONG_LONG};

pub(crate) struct Type {
    layout: Datatype,
    committed: AtomicBool,
    /// The constructor's datatype arguments. The layout cannot give them back, since it does not
    /// tell `MPI_INT` from `MPI_INT32_T`.
    parts: SmallVec<[Ref<Type>; 1]>,
    origin: Origin,
    attributes: Attributes,
}

impl Kind for Type {
    const NAME: &str = "MPI_Datatype";
    const CLASS: c_int = MPI_ERR_TYPE;
    const NULL: Handle<Self> = MPI_DATATYPE_NULL;
}

static TYPES: Table<Type> = Table::new();

impl Object for Type {
    const TABLE: &Table<Self> = &TYPES;

    #[inline(always)]
    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        predefined::find(handle).ok_or_else(|| handle.invalid())
    }
}

impl HasAttributes for Type {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn default_name(handle: Handle<Self>) -> &'static str {
        predefined::name(handle)
    }

    fn check_freeable(&self) -> Result {
        match self.as_predefined() {
            Some(_) => fail!(MPI_ERR_TYPE, "this datatype is predefined; free only your own"),
            None => Ok(()),
        }
    }
}

attribute_functions!(Type, "MPI_Type");
conversion_functions!(Type, "MPI_Type");

impl Deref for Type {
    type Target = Datatype;

    fn deref(&self) -> &Datatype {
        &self.layout
    }
}

impl Type {
    fn new(layout: Datatype, parts: SmallVec<[Ref<Type>; 1]>, origin: Origin) -> Self {
        Self { layout, committed: false.into(), parts, origin, attributes: Attributes::default() }
    }

    fn element(element: Element, origin: Origin) -> Self {
        Self { committed: true.into(), ..Self::new(element.into(), SmallVec::new(), origin) }
    }

    /// Gives `address` back, unless `count` items there cannot be in memory.
    #[inline(always)]
    pub(crate) fn base(&self, address: Buffer, count: usize) -> Result<*mut u8> {
        let first = address.addr() as isize;
        let low = first < FIRST_ADDRESS as isize;
        if low && count > 0 && self.size() > 0 && !self.is_absolute(address) {
            return fail!(
                MPI_ERR_BUFFER,
                "the buffer is null, or MPI_IN_PLACE where that is not allowed; pass the data's address"
            );
        }
        Ok(address.cast_mut().cast())
    }

    /// Are its displacements from `address` addresses themselves?
    fn is_absolute(&self, address: Buffer) -> bool {
        address == MPI_BOTTOM && self.true_lower_bound() >= FIRST_ADDRESS as isize
    }
}

impl Handle<Type> {
    /// The type of `count` items. Programs pass `MPI_DATATYPE_NULL` with a count of 0, and other
    /// libraries accept that.
    #[inline(always)]
    pub(crate) fn of_items(self, count: usize) -> Result<Ref<Type>> {
        if count == 0 && self == MPI_DATATYPE_NULL { MPI_BYTE } else { self }.get()
    }

    /// The type, if `count` items may travel in it.
    #[inline(always)]
    pub(crate) fn committed(self, count: usize) -> Result<Ref<Type>> {
        let datatype = self.of_items(count)?;
        if !datatype.committed.load(Relaxed) {
            return fail!(
                MPI_ERR_TYPE,
                "the datatype is not committed; call MPI_Type_commit first"
            );
        }
        Ok(datatype)
    }

    /// `count` items of this type at `address`.
    #[inline(never)]
    pub(crate) fn buffer(self, address: Buffer, count: usize) -> Result<RawBuffer> {
        let datatype = self.committed(count)?;
        let base = datatype.base(address, count)?;
        Ok(RawBuffer::new(base, count, &datatype)?)
    }

    /// The length of `count` items at `address`, if they are one run of a predefined type.
    #[inline(always)]
    pub(crate) fn dense_bytes(self, address: Buffer, count: usize) -> Option<usize> {
        let size = predefined::dense_size(self)?;
        let valid = count <= u32::MAX as usize && (address.addr() >= FIRST_ADDRESS || count == 0);
        valid.then(|| count * size)
    }
}
