//! Data representations that the program defines.

use super::refuse;
use crate::abi::*;
use crate::error::Result;

c_types! {
    Converter(usize) = "MPI_Datarep_conversion_function *";
    LargeConverter(usize) = "MPI_Datarep_conversion_function_c *";
    Measurer(usize) = "MPI_Datarep_extent_function *";
}

constants! { Converter as Converter: MPI_CONVERSION_FN_NULL = 0 }
constants! { LargeConverter as LargeConverter: MPI_CONVERSION_FN_NULL_C = 0 }

unsupported! { refuse:
    MPI_Register_datarep(datarep: Text, read: Converter, write: Converter, extent: Measurer, state: BufferMut);
    MPI_Register_datarep_c(
        datarep: Text, read: LargeConverter, write: LargeConverter, extent: Measurer, state: BufferMut,
    );
}
