//! File I/O.

use ringbell_collectives::Group;

use super::refuse;
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::errhandler::{Errhandler, HandlerFunction};
use crate::error::Result;
use crate::info::Info;
use crate::request::Request;
use crate::status::StatusOut;

absent_kind!(File, "MPI_File", MPI_ERR_FILE, MPI_FILE_NULL = 0x118);

c_types! {
    Offset(i64) = "MPI_Offset";
    Converter(usize) = "MPI_Datarep_conversion_function *";
    LargeConverter(usize) = "MPI_Datarep_conversion_function_c *";
    Measurer(usize) = "MPI_Datarep_extent_function *";
}

constants! { c_int:
    MPI_MODE_APPEND = 1,
    MPI_MODE_CREATE = 2,
    MPI_MODE_DELETE_ON_CLOSE = 4,
    MPI_MODE_EXCL = 8,
    MPI_MODE_RDONLY = 16,
    MPI_MODE_RDWR = 32,
    MPI_MODE_SEQUENTIAL = 64,
    MPI_MODE_UNIQUE_OPEN = 128,
    MPI_MODE_WRONLY = 256,
    MPI_SEEK_CUR = 401,
    MPI_SEEK_END = 402,
    MPI_SEEK_SET = 403,
    MPI_MAX_DATAREP_STRING = 128,
}
constants! { Offset as Offset: MPI_DISPLACEMENT_CURRENT = -1 }
constants! { Converter as Converter: MPI_CONVERSION_FN_NULL = 0 }
constants! { LargeConverter as LargeConverter: MPI_CONVERSION_FN_NULL_C = 0 }

unsupported! { refuse:
    MPI_File_open(comm: Handle<Comm>, name: Text, mode: c_int, info: Handle<Info>, file: *mut Handle<File>);
    MPI_File_close(file: *mut Handle<File>);
    MPI_File_delete(name: Text, info: Handle<Info>);
    MPI_File_sync(file: Handle<File>);
    MPI_File_get_amode, MPI_File_get_atomicity(file: Handle<File>, value: *mut c_int);
    MPI_File_set_atomicity, MPI_File_call_errhandler(file: Handle<File>, value: c_int);
    MPI_File_get_position, MPI_File_get_position_shared, MPI_File_get_size(file: Handle<File>, offset: *mut Offset);
    MPI_File_set_size, MPI_File_preallocate(file: Handle<File>, size: Offset);
    MPI_File_seek, MPI_File_seek_shared(file: Handle<File>, offset: Offset, whence: c_int);
    MPI_File_get_byte_offset(file: Handle<File>, offset: Offset, bytes: *mut Offset);
    MPI_File_get_group(file: Handle<File>, group: *mut Handle<Group>);
    MPI_File_get_info(file: Handle<File>, info: *mut Handle<Info>);
    MPI_File_set_info(file: Handle<File>, info: Handle<Info>);
    MPI_File_get_view(
        file: Handle<File>, start: *mut Offset, etype: *mut Handle<Type>, filetype: *mut Handle<Type>,
        datarep: *mut c_char,
    );
    MPI_File_set_view(
        file: Handle<File>, start: Offset, etype: Handle<Type>, filetype: Handle<Type>, datarep: Text,
        info: Handle<Info>,
    );
    MPI_File_create_errhandler(function: HandlerFunction<File>, errhandler: *mut Handle<Errhandler>);
    MPI_File_get_errhandler(file: Handle<File>, errhandler: *mut Handle<Errhandler>);
    MPI_File_set_errhandler(file: Handle<File>, errhandler: Handle<Errhandler>);
    MPI_Register_datarep(datarep: Text, read: Converter, write: Converter, extent: Measurer, state: BufferMut);
    MPI_Register_datarep_c(
        datarep: Text, read: LargeConverter, write: LargeConverter, extent: Measurer, state: BufferMut,
    );
}

unsupported! { counted refuse:
    MPI_File_get_type_extent(file: Handle<File>, datatype: Handle<Type>, extent: *mut Extent);
}

/// The reads or the writes, by how they are placed and how they end.
macro_rules! accesses {
    (
        $buffer:ty; $($blocking:ident),*; $($blocking_at:ident),*; $($immediate:ident),*;
        $($immediate_at:ident),*; $($begin:ident),*; $begin_at:ident; $($end:ident),*
    ) => {
        unsupported! { counted refuse:
            $($blocking),*(file: Handle<File>, buf: $buffer, count: Count, datatype: Handle<Type>, status: StatusOut);
            $($blocking_at),*(
                file: Handle<File>, at: Offset, buf: $buffer, count: Count, datatype: Handle<Type>,
                status: StatusOut,
            );
            $($immediate),*(
                file: Handle<File>, buf: $buffer, count: Count, datatype: Handle<Type>,
                request: *mut Handle<Request>,
            );
            $($immediate_at),*(
                file: Handle<File>, at: Offset, buf: $buffer, count: Count, datatype: Handle<Type>,
                request: *mut Handle<Request>,
            );
            $($begin),*(file: Handle<File>, buf: $buffer, count: Count, datatype: Handle<Type>);
            $begin_at(file: Handle<File>, at: Offset, buf: $buffer, count: Count, datatype: Handle<Type>);
        }
        unsupported! { refuse: $($end),*(file: Handle<File>, buf: $buffer, status: StatusOut); }
    };
}

accesses! { BufferMut;
    MPI_File_read, MPI_File_read_all, MPI_File_read_ordered, MPI_File_read_shared;
    MPI_File_read_at, MPI_File_read_at_all;
    MPI_File_iread, MPI_File_iread_all, MPI_File_iread_shared;
    MPI_File_iread_at, MPI_File_iread_at_all;
    MPI_File_read_all_begin, MPI_File_read_ordered_begin;
    MPI_File_read_at_all_begin;
    MPI_File_read_all_end, MPI_File_read_at_all_end, MPI_File_read_ordered_end
}

accesses! { Buffer;
    MPI_File_write, MPI_File_write_all, MPI_File_write_ordered, MPI_File_write_shared;
    MPI_File_write_at, MPI_File_write_at_all;
    MPI_File_iwrite, MPI_File_iwrite_all, MPI_File_iwrite_shared;
    MPI_File_iwrite_at, MPI_File_iwrite_at_all;
    MPI_File_write_all_begin, MPI_File_write_ordered_begin;
    MPI_File_write_at_all_begin;
    MPI_File_write_all_end, MPI_File_write_at_all_end, MPI_File_write_ordered_end
}
