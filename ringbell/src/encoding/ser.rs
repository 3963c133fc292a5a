//! Wraps a serializer, to mark each `Some` that could be taken for `None`.

use serde::ser::{self, Serialize, Serializer};

use super::SOME;

/// A value that is serialised through an [`Adapter`].
pub(super) struct Adapted<'a, V: ?Sized>(pub &'a V);

impl<V: Serialize + ?Sized> Serialize for Adapted<'_, V> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Adapter { inner, somes: 0 })
    }
}

/// Nil, inside so many `Some`.
struct Nil(usize);

impl Serialize for Nil {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            0 => serializer.serialize_unit(),
            somes => serializer.serialize_newtype_variant("Option", 1, SOME, &Nil(somes - 1)),
        }
    }
}

struct Adapter<S> {
    inner: S,
    /// How many `Some` lie directly around the next value.
    somes: usize,
}

/// Wraps the serializer of a collection, to adapt each of its members.
struct Compound<S>(S);

type Name = &'static str;

macro_rules! scalars {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<S::Ok, S::Error> {
            self.inner.$method(value)
        }
    )*};
}

macro_rules! compounds {
    ($($trait:ident $method:ident($($argument:ident: $type:ty),*);)*) => {$(
        type $trait = Compound<S::$trait>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$trait, S::Error> {
            self.inner.$method($($argument),*).map(Compound)
        }
    )*};
}

/// `is_human_readable` stays true, as it always is within serde's tagged and flattened types. A type
/// that asks, such as `IpAddr`, must get the same answer when it is written and when it is read.
impl<S: Serializer> Serializer for Adapter<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    scalars!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    scalars!(serialize_i128 i128, serialize_u128 u128, serialize_f32 f32, serialize_f64 f64);
    scalars!(serialize_bool bool, serialize_char char, serialize_str &str, serialize_bytes &[u8]);

    compounds! {
        SerializeSeq serialize_seq(len: Option<usize>);
        SerializeMap serialize_map(len: Option<usize>);
        SerializeTuple serialize_tuple(len: usize);
        SerializeStruct serialize_struct(name: Name, len: usize);
        SerializeTupleStruct serialize_tuple_struct(name: Name, len: usize);
        SerializeTupleVariant serialize_tuple_variant(of: Name, at: u32, name: Name, len: usize);
        SerializeStructVariant serialize_struct_variant(of: Name, at: u32, name: Name, len: usize);
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<S::Ok, S::Error> {
        value.serialize(Adapter { somes: self.somes + 1, ..self })
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        Nil(self.somes).serialize(self.inner)
    }

    fn serialize_unit_struct(self, _: Name) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, of: Name, at: u32, name: Name) -> Result<S::Ok, S::Error> {
        self.inner.serialize_unit_variant(of, at, name)
    }

    fn serialize_newtype_struct<V>(self, _: Name, value: &V) -> Result<S::Ok, S::Error>
    where
        V: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        of: Name,
        at: u32,
        name: Name,
        value: &V,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_variant(of, at, name, &Adapted(value))
    }
}

macro_rules! members {
    ($($trait:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<S: ser::$trait> ser::$trait for Compound<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<V>(&mut self, $($key: Name,)? value: &V) -> Result<(), S::Error>
            where
                V: Serialize + ?Sized,
            {
                self.0.$method($($key,)? &Adapted(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

members! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeStruct { serialize_field(key) }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStructVariant { serialize_field(key) }
}
