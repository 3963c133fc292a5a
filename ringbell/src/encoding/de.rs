//! Wraps a deserializer, to read the marks of `Some` and to bound the depth of a value.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::SOME;

/// Decoding recurses, and this many levels fit the 2 MiB stack of a thread even unoptimised.
const MAX_DEPTH: usize = 512;

const NIL: u8 = 0xc0;
/// The markers of a map of one entry, and of its key [`SOME`].
const SOME_MARKERS: [u8; 2] = [0x81, 0xa0 | SOME.len() as u8];

/// The bytes that are not decoded yet. The deserializer reads them, and the adapter looks ahead.
pub(super) struct Input<'a>(Cell<&'a [u8]>);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Input<'a> {
        Input(Cell::new(bytes))
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0.get()
    }

    pub fn adapt<D>(&self, deserializer: D) -> Adapter<'_, 'a, D> {
        Adapter { inner: deserializer, at: Context { input: self, depth: 0 } }
    }

    /// Skips the mark of a `Some`, if one is next.
    fn take_some(&self) -> bool {
        let key = self.rest().strip_prefix(&SOME_MARKERS);
        let content = key.and_then(|key| key.strip_prefix(SOME.as_bytes()));
        content.inspect(|content| self.0.set(content)).is_some()
    }
}

impl io::Read for &Input<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut rest = self.rest();
        let read = rest.read(buffer);
        self.0.set(rest);
        read
    }
}

#[derive(Clone, Copy)]
struct Context<'i, 'a> {
    input: &'i Input<'a>,
    depth: usize,
}

impl<'i, 'a> Context<'i, 'a> {
    fn wrap<X>(self, inner: X) -> Adapter<'i, 'a, X> {
        Adapter { inner, at: self }
    }

    /// Wraps what reads the content of the current value.
    fn descend<X, E: Error>(self, inner: X) -> Result<Adapter<'i, 'a, X>, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!(
                "it nests more than {MAX_DEPTH} levels: flatten it"
            )));
        }
        Ok(Context { depth: self.depth + 1, ..self }.wrap(inner))
    }
}

/// Wraps a deserializer, and all that serde passes between it and the value.
pub(super) struct Adapter<'i, 'a, X> {
    inner: X,
    at: Context<'i, 'a>,
}

type Name = &'static str;

/// A visitor gets the type that it asked for, though the encoding may have used a narrower one.
macro_rules! scalars {
    ($($method:ident $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            visitor.$visit(Deserialize::deserialize(self.inner)?)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Adapter<'_, '_, D> {
    type Error = D::Error;

    scalars!(deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32);
    scalars!(deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32);
    scalars!(deserialize_i64 visit_i64, deserialize_i128 visit_i128, deserialize_f32 visit_f32);
    scalars!(deserialize_u64 visit_u64, deserialize_u128 visit_u128, deserialize_f64 visit_f64);
    scalars!(deserialize_bool visit_bool, deserialize_char visit_char);

    serde::forward_to_deserialize_any! {
        str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier
        ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if self.at.input.take_some() {
            return visitor.visit_some(self.at.descend(self.inner)?);
        }
        self.inner.deserialize_any(self.at.wrap(visitor))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if self.at.input.rest().first() == Some(&NIL) {
            return self.inner.deserialize_option(visitor);
        }
        self.at.input.take_some();
        visitor.visit_some(self.at.descend(self.inner)?)
    }

    fn deserialize_newtype_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, D::Error>
    where
        V: Visitor<'de>,
    {
        visitor.visit_newtype_struct(self.at.descend(self.inner)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_enum(name, variants, self.at.wrap(visitor))
    }
}

macro_rules! visits {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<V::Value, E> {
            self.inner.$method(value)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Adapter<'_, '_, V> {
    type Value = V::Value;

    visits!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f32 f32, visit_f64 f64);
    visits!(visit_str & str, visit_bytes & [u8]);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.at.descend(items)?)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.at.descend(entries)?)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.at.descend(variant)?)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Adapter<'_, '_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.at.wrap(deserializer))
    }
}

macro_rules! members {
    ($($method:ident -> $value:ty),*) => {
        $(fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$value, A::Error> {
            self.inner.$method(self.at.wrap(seed))
        })*

        /// Each member takes a byte at least, so a false length reserves no more than a true one.
        fn size_hint(&self) -> Option<usize> {
            Some(self.inner.size_hint()?.min(self.at.input.rest().len()))
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Adapter<'_, '_, A> {
    type Error = A::Error;

    members!(next_element_seed -> Option<S::Value>);
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Adapter<'_, '_, A> {
    type Error = A::Error;

    members!(next_key_seed -> Option<S::Value>, next_value_seed -> S::Value);
}

impl<'de, 'i, 'a, A: EnumAccess<'de>> EnumAccess<'de> for Adapter<'i, 'a, A> {
    type Error = A::Error;
    type Variant = Adapter<'i, 'a, A::Variant>;

    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let (name, content) = self.inner.variant_seed(seed)?;
        Ok((name, self.at.wrap(content)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Adapter<'_, '_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.at.wrap(seed))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.tuple_variant(len, self.at.wrap(visitor))
    }

    fn struct_variant<V>(self, fields: &'static [Name], visitor: V) -> Result<V::Value, A::Error>
    where
        V: Visitor<'de>,
    {
        self.inner.struct_variant(fields, self.at.wrap(visitor))
    }
}
