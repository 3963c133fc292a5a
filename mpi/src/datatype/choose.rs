//! Finding a predefined datatype by its size, its precision or its fields.

use std::sync::Mutex;

use ringbell_typecache::Element;

use super::Type;
use super::contents::*;
use super::predefined::*;
use crate::abi::*;
use crate::error::{Result, fail};

constants! { c_int:
    MPIX_TYPECLASS_LOGICAL = 191,
    MPI_TYPECLASS_INTEGER = 192,
    MPI_TYPECLASS_REAL = 193,
    MPI_TYPECLASS_COMPLEX = 194,
}

/// Decimal digits and exponent range, with the real and the complex type that have them.
const FLOATS: [(c_int, c_int, Element, Element); 4] = [
    (6, 37, Element::F32, Element::ComplexF32),
    (15, 307, Element::F64, Element::ComplexF64),
    (18, 4931, Element::LongDouble, Element::ComplexLongDouble),
    (33, 4931, Element::F128, Element::ComplexF128),
];

const INTEGERS: [(c_int, Element); 5] = [
    (2, Element::I8),
    (4, Element::I16),
    (9, Element::I32),
    (18, Element::I64),
    (38, Element::I128),
];

/// The one handle for these arguments, which the program does not free.
fn fortran_kind(
    combiner: c_int,
    arguments: &[c_int],
    element: Option<Element>,
) -> Result<Handle<Type>> {
    static MADE: Mutex<Vec<(Contents, Handle<Type>)>> = Mutex::new(Vec::new());
    let Some(element) = element.filter(|_| arguments.iter().any(|&it| it != MPI_UNDEFINED)) else {
        return fail!(MPI_ERR_ARG, "no type has this precision and range; ask for less");
    };
    let contents = Contents::new(combiner, false).integers(arguments);
    let mut made = MADE.lock().unwrap();
    if let Some(&(_, handle)) = made.iter().find(|(known, _)| *known == contents) {
        return Ok(handle);
    }
    let origin = Origin::Stored(contents.clone().into());
    let handle = Handle::new(Type::element(element, origin));
    made.push((contents, handle));
    Ok(handle)
}

fn float(digits: c_int, range: c_int) -> Option<(c_int, c_int, Element, Element)> {
    FLOATS.into_iter().find(|float| digits <= float.0 && range <= float.1)
}

export!(
    fn MPI_Type_create_f90_integer(r: c_int, newtype: Out<Handle<Type>>) -> Result {
        let element = INTEGERS.into_iter().find(|&(range, _)| r <= range).map(|found| found.1);
        newtype.give(fortran_kind(MPI_COMBINER_F90_INTEGER, &[r], element)?)
    }

    fn MPI_Type_create_f90_real(p: c_int, r: c_int, newtype: Out<Handle<Type>>) -> Result {
        let element = float(p, r).map(|found| found.2);
        newtype.give(fortran_kind(MPI_COMBINER_F90_REAL, &[p, r], element)?)
    }

    fn MPI_Type_create_f90_complex(p: c_int, r: c_int, newtype: Out<Handle<Type>>) -> Result {
        let element = float(p, r).map(|found| found.3);
        newtype.give(fortran_kind(MPI_COMBINER_F90_COMPLEX, &[p, r], element)?)
    }

    fn MPI_Type_match_size(typeclass: c_int, size: c_int, found: Out<Handle<Type>>) -> Result {
        let class: &[_] = match typeclass {
            MPIX_TYPECLASS_LOGICAL => {
                &[MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8, MPI_LOGICAL16]
            }
            MPI_TYPECLASS_INTEGER => {
                &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16]
            }
            MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
            MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
            _ => {
                return fail!(
                    MPI_ERR_ARG,
                    "{typeclass} is not a type class; pass an MPI_TYPECLASS_ constant"
                );
            }
        };
        match class.iter().find(|&&named| dense_size(named) == Some(size as usize)) {
            Some(&named) => found.give(named),
            None => {
                fail!(MPI_ERR_ARG, "no type of this class has {size} bytes; pass a variable's size")
            }
        }
    }

    fn MPI_Type_get_value_index(
        value_type: Handle<Type>,
        index_type: Handle<Type>,
        pair_type: Out<Handle<Type>>,
    ) -> Result {
        value_type.get().and(index_type.get())?;
        let pairs = [
            (MPI_FLOAT, MPI_INT, MPI_FLOAT_INT),
            (MPI_DOUBLE, MPI_INT, MPI_DOUBLE_INT),
            (MPI_LONG_DOUBLE, MPI_INT, MPI_LONG_DOUBLE_INT),
            (MPI_SHORT, MPI_INT, MPI_SHORT_INT),
            (MPI_INT, MPI_INT, MPI_2INT),
            (MPI_LONG, MPI_INT, MPI_LONG_INT),
            (MPI_INTEGER, MPI_INTEGER, MPI_2INTEGER),
            (MPI_REAL, MPI_REAL, MPI_2REAL),
            (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_2DOUBLE_PRECISION),
        ];
        let pair = pairs.into_iter().find(|pair| (pair.0, pair.1) == (value_type, index_type));
        pair_type.give(pair.map_or(MPI_DATATYPE_NULL, |pair| pair.2))
    }
);
