//! The attributes and the name of a communicator, a datatype or a window.
//!
//! No lock is held while the program's callbacks run, since they may make any call.

mod key;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crate::abi::*;
use crate::comm::Comm;
use crate::environment::MPI_APPNUM;
use crate::error::Result;
use key::Key;
pub(crate) use key::{CopyFunction, DeleteFunction, create_key, free_key};

pub(crate) trait HasAttributes: Object {
    fn attributes(&self) -> &Attributes;

    /// The name of an object that the program has not named.
    fn default_name(_handle: Handle<Self>) -> &'static str {
        ""
    }

    /// The value under one of the ABI's own keys.
    fn predefined_attribute(&self, _key: c_int) -> Option<BufferMut> {
        None
    }

    /// Refuses an object that is predefined although its handle is no constant.
    fn check_freeable(&self) -> Result {
        Ok(())
    }
}

/// An object's attributes and name. Nothing is allocated until one is set.
#[derive(Default)]
pub(crate) struct Attributes(OnceLock<Box<Mutex<Values>>>);

#[derive(Default)]
struct Values {
    name: Option<Vec<u8>>,
    /// In the order in which they were set.
    list: Vec<Attribute>,
}

/// A value and its key, which the program may free meanwhile.
#[derive(Clone)]
struct Attribute {
    key: Arc<Key>,
    value: usize,
}

impl Attributes {
    fn write(&self) -> MutexGuard<'_, Values> {
        self.0.get_or_init(Box::default).lock().unwrap()
    }

    fn read<T>(&self, find: impl FnOnce(&Values) -> Option<T>) -> Option<T> {
        find(&self.0.get()?.lock().unwrap())
    }

    fn find(&self, key: c_int) -> Option<Attribute> {
        self.read(|values| values.list.iter().find(|it| it.key.number == key).cloned())
    }

    /// The attribute stays if its callback fails.
    fn delete(&self, handle: usize, Attribute { key, value }: Attribute) -> Result {
        let is_it = |attribute: &Attribute| attribute.key.number == key.number;
        // Remove it first, so that a callback which frees the object does not delete it again.
        let index = self.write().list.iter().position(is_it);
        self.write().list.retain(|attribute| !is_it(attribute));
        key.delete(handle, value).inspect_err(|_| {
            let attributes = &mut self.write().list;
            attributes.insert(index.unwrap_or(0).min(attributes.len()), Attribute { key, value });
        })
    }

    /// Deletes the newest first.
    fn delete_all(&self, handle: usize) -> Result {
        while let Some(last) = self.read(|values| values.list.last().cloned()) {
            self.delete(handle, last)?;
        }
        Ok(())
    }

    fn copy_to(&self, handle: usize, copy: &Attributes) -> Result {
        let attributes = self.read(|values| Some(values.list.clone()));
        for Attribute { key, value } in attributes.unwrap_or_default() {
            if let Some(value) = key.copy(handle, value)? {
                copy.write().list.push(Attribute { key, value });
            }
        }
        Ok(())
    }
}

pub(crate) fn set<T: HasAttributes>(handle: Handle<T>, key: c_int, value: BufferMut) -> Result {
    let (object, key) = (handle.get()?, Key::find(key, T::NAME)?);
    delete(handle, key.number)?;
    object.attributes().write().list.push(Attribute { key, value: value.expose_provenance() });
    Ok(())
}

pub(crate) fn get<T: HasAttributes>(
    handle: Handle<T>,
    key: c_int,
    value: AddressOut,
    flag: Out<c_int>,
) -> Result {
    let object = handle.get()?;
    let own = || Some(object.attributes().find(key)?.value as BufferMut);
    let found = object.predefined_attribute(key).or_else(own);
    match found {
        Some(found) => value.set(found),
        // Launchers differ in how they tell it, and the standard lets it be unset.
        None if key == MPI_APPNUM && T::NAME == Comm::NAME => {}
        None => drop(Key::find(key, T::NAME)?),
    }
    flag.give(found.is_some().into())
}

pub(crate) fn delete<T: HasAttributes>(handle: Handle<T>, key: c_int) -> Result {
    let object = handle.get()?;
    match object.attributes().find(key) {
        Some(attribute) => object.attributes().delete(handle.bits(), attribute),
        None => Key::find(key, T::NAME).map(drop),
    }
}

pub(crate) fn delete_all<T: HasAttributes>(object: &Ref<T>) -> Result {
    object.attributes().delete_all(object.handle().bits())
}

/// Frees a handle. With the program's last copy of it, the attributes are deleted.
pub(crate) fn free<T: HasAttributes>(handle: Out<Handle<T>>) -> Result {
    let object = handle.get().get()?;
    object.check_freeable()?;
    if object.attributes().0.get().is_some() && object.has_one_handle() {
        delete_all(&object)?;
    }
    handle.free()
}

/// Gives a duplicate the attributes of its original, or frees it if a callback fails.
pub(crate) fn inherit<T: HasAttributes>(original: &Ref<T>, duplicate: Out<Handle<T>>) -> Result {
    let copied = original
        .attributes()
        .copy_to(original.handle().bits(), duplicate.get().get()?.attributes());
    copied.inspect_err(|_| drop(free(duplicate)))
}

pub(crate) fn set_name<T: HasAttributes>(handle: Handle<T>, name: Text) -> Result {
    let object = handle.get()?;
    object.attributes().write().name = Some(name.bytes()?.trim_ascii_end().into());
    Ok(())
}

pub(crate) fn name<T: HasAttributes>(handle: Handle<T>) -> Result<Vec<u8>> {
    if handle == T::NULL {
        return Ok(format!("{}_NULL", T::NAME.to_uppercase()).into());
    }
    let given = handle.get()?.attributes().read(|values| values.name.clone());
    Ok(given.unwrap_or_else(|| T::default_name(handle).into()))
}

/// Exports `create_keyval`, `free_keyval`, `set_attr`, `get_attr`, `delete_attr`, `set_name` and
/// `get_name` for a kind with [`HasAttributes`].
macro_rules! attribute_functions {
    ($kind:ty, $prefix:literal) => {
        keyval_functions!(
            $kind,
            concat!($prefix, "_create_keyval"),
            concat!($prefix, "_free_keyval"),
            concat!($prefix, "_set_attr"),
            concat!($prefix, "_get_attr"),
            concat!($prefix, "_delete_attr")
        );
        symbols!(concat!($prefix, "_set_name"), (object: Handle<$kind>, name: Text) -> Result {
            $crate::attribute::set_name(object, name)
        });
        symbols!(
            concat!($prefix, "_get_name"),
            (object: Handle<$kind>, name: ArrayMut<c_char>, resultlen: Out<c_int>) -> Result {
                resultlen.give(name.fill_text($crate::attribute::name(object)?, MPI_MAX_OBJECT_NAME)?)
            }
        );
    };
}

macro_rules! keyval_functions {
    ($kind:ty, $create_key:expr, $free_key:expr, $set:expr, $get:expr, $delete:expr) => {
        const _: () = {
            use $crate::attribute::{self, CopyFunction, DeleteFunction};

            symbols!($create_key, (
                copy_fn: CopyFunction<$kind>, delete_fn: DeleteFunction<$kind>, keyval: Out<c_int>,
                extra_state: BufferMut
            ) -> Result {
                keyval.give(attribute::create_key(copy_fn, delete_fn, extra_state)?)
            });
            symbols!($free_key, (keyval: Out<c_int>) -> Result {
                attribute::free_key(keyval, <$kind>::NAME)
            });
            symbols!($set, (object: Handle<$kind>, keyval: c_int, value: BufferMut) -> Result {
                attribute::set(object, keyval, value)
            });
            symbols!($get, (
                object: Handle<$kind>, keyval: c_int, found: AddressOut, flag: Out<c_int>
            ) -> Result {
                attribute::get(object, keyval, found, flag)
            });
            symbols!($delete, (object: Handle<$kind>, keyval: c_int) -> Result {
                attribute::delete(object, keyval)
            });
        };
    };
}

keyval_functions!(
    Comm,
    "MPI_Keyval_create",
    "MPI_Keyval_free",
    "MPI_Attr_put",
    "MPI_Attr_get",
    "MPI_Attr_delete"
);
