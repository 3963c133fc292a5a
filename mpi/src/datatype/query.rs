//! Sizes and bounds of datatypes, and addresses.

use super::Type;
use crate::abi::*;
use crate::error::Result;

export_thrice!(
    fn MPI_Type_size(datatype: Handle<Type>, size: Out<Count>) -> Result {
        size.give(narrow(datatype.get()?.size()))
    }

    fn MPI_Type_get_extent(datatype: Handle<Type>, lb: Out<Extent>, extent: Out<Extent>) -> Result {
        let datatype = datatype.get()?;
        lb.set(datatype.lower_bound() as Extent);
        extent.set(datatype.extent() as Extent);
        Ok(())
    }

    fn MPI_Type_get_true_extent(
        datatype: Handle<Type>,
        true_lb: Out<Extent>,
        true_extent: Out<Extent>,
    ) -> Result {
        let datatype = datatype.get()?;
        true_lb.set(datatype.true_lower_bound() as Extent);
        true_extent.set(datatype.true_extent() as Extent);
        Ok(())
    }
);

export!(
    fn MPI_Get_address(location: Buffer, address: Out<Aint>) -> Result {
        address.give(location.expose_provenance() as Aint)
    }

    fn MPI_Aint_add(base: Aint, disp: Aint) -> Aint {
        base.wrapping_add(disp)
    }

    fn MPI_Aint_diff(addr1: Aint, addr2: Aint) -> Aint {
        addr1.wrapping_sub(addr2)
    }
);
