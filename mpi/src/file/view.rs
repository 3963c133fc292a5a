//! Views and file pointers.

use ringbell_io::{View, Whence};
use ringbell_typecache::Datatype;

use super::datarep::{self, EXTERNAL, MPI_MAX_DATAREP_STRING, NATIVE};
use super::{File, Offset, hints};
use crate::abi::*;
use crate::datatype::{MPI_BYTE, Type, external};
use crate::error::{Result, fail};
use crate::info::Info;

constants! { c_int:
    MPI_SEEK_CUR = 401,
    MPI_SEEK_END = 402,
    MPI_SEEK_SET = 403,
}
constants! { Offset as Offset: MPI_DISPLACEMENT_CURRENT = -1 }

/// What a view was made from, for the program to get back.
pub(super) struct Types {
    etype: Ref<Type>,
    filetype: Ref<Type>,
    datarep: &'static str,
}

impl Types {
    pub(super) fn bytes() -> Result<Types> {
        Ok(Types { etype: MPI_BYTE.get()?, filetype: MPI_BYTE.get()?, datarep: NATIVE })
    }

    fn new(etype: Handle<Type>, filetype: Handle<Type>, datarep: Text) -> Result<Types> {
        let datarep = datarep::find(datarep)?;
        Ok(Types { etype: etype.committed(1)?, filetype: filetype.committed(1)?, datarep })
    }

    pub(super) fn is_external(&self) -> bool {
        self.datarep == EXTERNAL
    }

    /// How a datatype lies in the file.
    fn layout(&self, datatype: &Ref<Type>) -> Result<Datatype> {
        if self.is_external() { external::layout(datatype) } else { Ok(Datatype::clone(datatype)) }
    }
}

fn origin(whence: c_int) -> Result<Whence> {
    match whence {
        MPI_SEEK_SET => Ok(Whence::Start),
        MPI_SEEK_CUR => Ok(Whence::Current),
        MPI_SEEK_END => Ok(Whence::End),
        _ => fail!(
            MPI_ERR_ARG,
            "{whence} is not a seek mode; pass MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"
        ),
    }
}

export! {
    taking(fh: Handle<File>)
    fn MPI_File_set_view(
        disp: Offset,
        etype: Handle<Type>,
        filetype: Handle<Type>,
        datarep: Text,
        info: Handle<Info>,
    ) {
        fh.with(|open| {
            let mut displacement = disp.0 as u64;
            if open.amode & super::MPI_MODE_SEQUENTIAL != 0 {
                let current = open.file.shared_offset()?;
                if disp == MPI_DISPLACEMENT_CURRENT {
                    displacement = current;
                }
            }
            let mut accepted = None;
            let view = Types::new(etype, filetype, datarep).and_then(|types| {
                let types = accepted.insert(types);
                let unit = types.layout(&types.etype)?.size();
                Ok(View { displacement, unit, filetype: types.layout(&types.filetype)? })
            });
            open.pass(view, |view| open.file.set_view(view))?;
            *open.view.lock().unwrap() = accepted.expect("the view was made from them");
            Ok(open.file.set_hints(hints(info))?)
        })
    }

    fn MPI_File_get_view(
        disp: Out<Offset>,
        etype: Out<Handle<Type>>,
        filetype: Out<Handle<Type>>,
        datarep: ArrayMut<c_char>,
    ) {
        fh.with(|open| {
            let types = open.view.lock().unwrap();
            datarep.fill_text(types.datarep, MPI_MAX_DATAREP_STRING)?;
            etype.set(types.etype.share());
            filetype.set(types.filetype.share());
            disp.give_unsigned(Ok(open.file.view().displacement))
        })
    }

    fn MPI_File_seek(offset: Offset, whence: c_int) {
        fh.with(|open| Ok(open.file.seek(offset.0, origin(whence)?)?))
    }

    fn MPI_File_seek_shared(offset: Offset, whence: c_int) {
        fh.with(|open| {
            let target = origin(whence).map(|whence| (offset.0, whence));
            open.pass(target, |target| open.file.seek_shared(target))
        })
    }

    fn MPI_File_get_position(offset: Out<Offset>) {
        fh.with(|open| offset.give_unsigned(open.file.position()))
    }

    fn MPI_File_get_position_shared(offset: Out<Offset>) {
        fh.with(|open| offset.give_unsigned(open.file.shared_position()))
    }

    fn MPI_File_get_byte_offset(offset: Offset, disp: Out<Offset>) {
        fh.with(|open| disp.give_unsigned(open.file.offset_of(offset.0 as u64)))
    }
}

export_counted!(
    fn MPI_File_get_type_extent(
        fh: Handle<File>,
        datatype: Handle<Type>,
        extent: Out<Extent>,
    ) -> Result {
        let layout = fh.with(|open| open.view.lock().unwrap().layout(&datatype.get()?))?;
        extent.give(layout.extent() as Extent)
    }
);
