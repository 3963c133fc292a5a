//! Windows: making and freeing them, and their attributes and hints.
//!
//! The standard binds the program to keep a window's memory until the window is freed, and to leave
//! an access's buffers to us until it has been completed. Those promises are the reason for the
//! `unsafe` blocks here.
#![allow(unsafe_code)]

mod access;
mod epoch;
mod live;
mod signal;

use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use ringbell_collectives::{self as collectives, Group};
use ringbell_rma::{Storage, Window};

use crate::abi::*;
use crate::attribute::{self, Attributes, CopyFunction, DeleteFunction, HasAttributes};
use crate::comm::Comm;
use crate::errhandler::{self, FindRecipient, Handler, Recipient};
use crate::error::{Error, Result, fail};
use crate::group;
use crate::info::{Info, MEMORY_KINDS};
use crate::session::Model;
pub(crate) use live::close_all;

constants! { Handle<Win> as Handle::from_bits: MPI_WIN_NULL = 0x110 }

constants! { c_int:
    MPI_WIN_FLAVOR_CREATE = 311,
    MPI_WIN_FLAVOR_ALLOCATE = 312,
    MPI_WIN_FLAVOR_DYNAMIC = 313,
    MPI_WIN_FLAVOR_SHARED = 314,
    MPI_WIN_UNIFIED = 321,
    MPI_WIN_SEPARATE = 322,
    MPI_WIN_BASE = 601,
    MPI_WIN_DISP_UNIT = 602,
    MPI_WIN_SIZE = 603,
    MPI_WIN_CREATE_FLAVOR = 604,
    MPI_WIN_MODEL = 605,
}

constants! { CopyFunction<Win> as CopyFunction::from_bits: MPI_WIN_NULL_COPY_FN = 0, MPI_WIN_DUP_FN = 1 }
constants! { DeleteFunction<Win> as DeleteFunction::from_bits: MPI_WIN_NULL_DELETE_FN = 0 }

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

pub(crate) struct Win {
    window: Window,
    model: Arc<Model>,
    /// The predefined attributes, which the program reads in place.
    base: usize,
    size: Aint,
    unit: c_int,
    flavour: c_int,
    noncontiguous: bool,
    attributes: Attributes,
    handler: Handler,
}

impl Kind for Win {
    const NAME: &str = "MPI_Win";
    const CLASS: c_int = MPI_ERR_WIN;
    const NULL: Handle<Self> = MPI_WIN_NULL;
    const RECIPIENT: Option<FindRecipient> = Some(Recipient::find::<Self>);
}

static WINS: Table<Win> = Table::new();

impl Object for Win {
    const TABLE: &Table<Self> = &WINS;

    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        Err(handle.invalid())
    }
}

impl HasAttributes for Win {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined_attribute(&self, key: c_int) -> Option<BufferMut> {
        let address = |number: &c_int| ptr::from_ref(number).cast_mut().cast();
        Some(match key {
            MPI_WIN_BASE => ptr::with_exposed_provenance_mut(self.base),
            MPI_WIN_SIZE => ptr::from_ref(&self.size).cast_mut().cast(),
            MPI_WIN_DISP_UNIT => address(&self.unit),
            MPI_WIN_CREATE_FLAVOR => address(&self.flavour),
            MPI_WIN_MODEL => address(&MPI_WIN_UNIFIED),
            _ => return None,
        })
    }
}

attribute_functions!(Win, "MPI_Win");
errhandler_functions!(Win, "MPI_Win");
conversion_functions!(Win, "MPI_Win");

impl Deref for Win {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Win {
    /// None for `MPI_PROC_NULL`.
    fn target(&self, rank: c_int) -> Result<Option<usize>> {
        let size = self.communicator().size();
        match usize::try_from(rank) {
            Ok(rank) if rank < size => Ok(Some(rank)),
            _ if rank == MPI_PROC_NULL => Ok(None),
            _ => fail!(MPI_ERR_RANK, "rank {rank} is not in this window; pass 0 to {}", size - 1),
        }
    }

    fn dynamic(&self) -> Result<&Window> {
        if self.flavour != MPI_WIN_FLAVOR_DYNAMIC {
            return fail!(
                MPI_ERR_RMA_FLAVOR,
                "this window's memory is fixed; make one with MPI_Win_create_dynamic"
            );
        }
        Ok(self)
    }
}

fn bytes_of(size: Aint) -> Result<usize> {
    size.unsigned(MPI_ERR_SIZE, "size")
}

/// The length of the program's own memory.
fn bytes_at(base: BufferMut, size: Aint) -> Result<usize> {
    if size > 0 && base.addr() < FIRST_ADDRESS {
        return fail!(MPI_ERR_BASE, "the base is null; pass the address of the {size} bytes");
    }
    bytes_of(size)
}

/// Makes a window, and gives the base of this rank's part.
fn create(
    comm: Handle<Comm>,
    storage: Storage,
    unit: impl Integer,
    win: Out<Handle<Win>>,
) -> Result<BufferMut> {
    let Ok(unit @ 1..) = usize::try_from(unit.signed()) else {
        return fail!(MPI_ERR_DISP, "the displacement unit is {unit}; pass 1 or more");
    };
    let (flavour, own) = match storage {
        Storage::Borrowed { base, .. } => (MPI_WIN_FLAVOR_CREATE, Some(base)),
        Storage::Allocated { .. } => (MPI_WIN_FLAVOR_ALLOCATE, None),
        Storage::Shared { .. } => (MPI_WIN_FLAVOR_SHARED, None),
        Storage::Dynamic => (MPI_WIN_FLAVOR_DYNAMIC, Some(MPI_BOTTOM.cast())),
    };
    let noncontiguous = matches!(storage, Storage::Shared { contiguous: false, .. });
    let comm = comm.intra()?;
    // SAFETY: the program's promise.
    let window = unsafe { Window::new(&comm, storage, unit) }.map_err(|error| match error {
        collectives::Error::Members(_) => Error::new(MPI_ERR_RMA_SHARED, error),
        error => error.into(),
    })?;
    let part = window.part(comm.rank())?;
    let base = own.or(part.base).unwrap_or_default();
    win.set(live::add(Win {
        window,
        model: comm.model.clone(),
        base: base.expose_provenance(),
        size: part.bytes as Aint,
        unit: narrow(unit),
        flavour,
        noncontiguous,
        attributes: Attributes::default(),
        handler: Handler::default(),
    })?);
    Ok(base.cast())
}

export_counted!(
    fn MPI_Win_create(
        base: BufferMut,
        size: Aint,
        disp_unit: Displacement,
        _info: Handle<Info>,
        comm: Handle<Comm>,
        win: Out<Handle<Win>>,
    ) -> Result {
        let storage = Storage::Borrowed { base: base.cast(), bytes: bytes_at(base, size)? };
        create(comm, storage, disp_unit, win).map(drop)
    }

    fn MPI_Win_allocate(
        size: Aint,
        disp_unit: Displacement,
        _info: Handle<Info>,
        comm: Handle<Comm>,
        baseptr: AddressOut,
        win: Out<Handle<Win>>,
    ) -> Result {
        baseptr.set(create(comm, Storage::Allocated { bytes: bytes_of(size)? }, disp_unit, win)?);
        Ok(())
    }

    fn MPI_Win_allocate_shared(
        size: Aint,
        disp_unit: Displacement,
        info: Handle<Info>,
        comm: Handle<Comm>,
        baseptr: AddressOut,
        win: Out<Handle<Win>>,
    ) -> Result {
        let contiguous = info.hint(NONCONTIGUOUS).is_none_or(|value| value != "true");
        let storage = Storage::Shared { bytes: bytes_of(size)?, contiguous };
        baseptr.set(create(comm, storage, disp_unit, win)?);
        Ok(())
    }

    fn MPI_Win_shared_query(
        win: Handle<Win>,
        rank: c_int,
        size: Out<Aint>,
        disp_unit: Out<Displacement>,
        baseptr: AddressOut,
    ) -> Result {
        let win = win.get()?;
        if win.flavour == MPI_WIN_FLAVOR_DYNAMIC {
            return fail!(
                MPI_ERR_RMA_FLAVOR,
                "a dynamic window has no parts to share; make one with MPI_Win_allocate_shared"
            );
        }
        let part = win.part(win.target(rank)?.unwrap_or_else(|| first_with_memory(&win)))?;
        // The standard's way to say that a part is out of reach is a size of 0.
        size.set(part.base.map_or(0, |_| part.bytes as Aint));
        disp_unit.set(part.unit as Displacement);
        // Among contiguous parts, an empty one still tells where the next begins.
        let base = part.base.filter(|_| part.bytes > 0 || !win.noncontiguous);
        baseptr.set(base.unwrap_or_default().cast());
        Ok(())
    }
);

fn first_with_memory(window: &Window) -> usize {
    let has_memory = |&rank: &usize| window.part(rank).is_ok_and(|part| part.bytes > 0);
    (0..window.communicator().size()).find(has_memory).unwrap_or(0)
}

export!(
    fn MPI_Win_create_dynamic(
        _info: Handle<Info>,
        comm: Handle<Comm>,
        win: Out<Handle<Win>>,
    ) -> Result {
        create(comm, Storage::Dynamic, 1 as c_int, win).map(drop)
    }

    fn MPI_Win_attach(win: Handle<Win>, base: BufferMut, size: Aint) -> Result {
        // SAFETY: the program's promise.
        Ok(unsafe { win.get()?.dynamic()?.attach(base.cast(), bytes_at(base, size)?) }?)
    }

    fn MPI_Win_detach(win: Handle<Win>, base: Buffer) -> Result {
        Ok(win.get()?.dynamic()?.detach(base.cast_mut().cast())?)
    }

    fn MPI_Win_free(win: Out<Handle<Win>>) -> Result {
        let object = win.get().get()?;
        // The attributes' callbacks need the window open, and must not run if it is to stay.
        let prepare = || -> Result {
            object.check_may_close()?;
            attribute::delete_all(&object)
        };
        prepare().map_err(|error| error.sent_to(Recipient::of(&object)))?;
        // The window goes even if a rank is missing. Its handler must run while it is there.
        let closed = object.close().map_err(|error| {
            let error = Box::<Error>::from(error).sent_to(Recipient::of(&object));
            let handled = Error::new(error.class, &error.message).sent_to(Recipient::NOBODY);
            errhandler::raise(error, "MPI_Win_free", None);
            handled
        });
        live::remove(win.get());
        win.free().and(closed)
    }

    fn MPI_Win_get_group(win: Handle<Win>, group: Out<Handle<Group>>) -> Result {
        let win = win.get()?;
        group.give(group::handle_of(win.communicator().group().clone()).within(&win.model))
    }

    /// No hint changes a window once it is made.
    fn MPI_Win_set_info(win: Handle<Win>, _info: Handle<Info>) -> Result {
        win.get().map(drop)
    }

    fn MPI_Win_get_info(win: Handle<Win>, info_used: Out<Handle<Info>>) -> Result {
        info_used.give(Info::make([
            ("no_locks", "false"),
            ("accumulate_ordering", "rar,raw,war,waw"),
            ("accumulate_ops", "same_op_no_op"),
            ("mpi_accumulate_granularity", "0"),
            ("same_size", "false"),
            ("same_disp_unit", "false"),
            MEMORY_KINDS,
            (NONCONTIGUOUS, if win.get()?.noncontiguous { "true" } else { "false" }),
        ]))
    }
);
