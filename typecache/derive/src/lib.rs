//! `#[derive(Datatype)]`. Use it through `ringbell` or `ringbell-typecache`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Path, parse_macro_input, parse_quote};

/// Implements `Plain` for a struct, so that slices of it can be sent and received.
///
/// The struct must be `Copy`, and each field must be `Plain`. Padding is never read or sent. Fields
/// are sent in their order in memory, so add `#[repr(C)]` unless every rank runs the same binary.
///
/// The generated code refers to the crate `ringbell`. If you have renamed that crate, or depend
/// only on `ringbell-typecache`, give the path, as in `#[datatype(crate = ringbell_typecache)]`.
#[proc_macro_derive(Datatype, attributes(datatype))]
pub fn derive_datatype(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input as DeriveInput))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let root = crate_path(&input)?;
    let Data::Struct(data) = &input.data else {
        let message = "only a struct can derive `Datatype`, because received bytes might not be a \
             valid enum or union: use an integer, or send it with `send_value`";
        return Err(Error::new_spanned(&input.ident, message));
    };
    let members = data.fields.members();
    let types: Vec<_> = data.fields.iter().map(|field| &field.ty).collect();
    let mut datatype = quote! {
        #root::Datatype::of_fields(::core::mem::size_of::<Self>(), &mut [#((
            ::core::mem::offset_of!(Self, #members),
            <#types as #root::Plain>::datatype(),
        )),*])
    };
    let mut element_type = quote!(<Self as #root::Plain>::datatype().element_type());
    // A static in a generic function would be shared by all its instances.
    if input.generics.params.is_empty() {
        datatype = quote! {
            static DATATYPE: ::std::sync::OnceLock<#root::Datatype> = ::std::sync::OnceLock::new();
            ::core::clone::Clone::clone(DATATYPE.get_or_init(|| #datatype.permanent()))
        };
        element_type = quote! {
            static TYPE: ::std::sync::OnceLock<#root::ElementType> = ::std::sync::OnceLock::new();
            *TYPE.get_or_init(|| #element_type)
        };
    } else {
        let bounds = &mut input.generics.make_where_clause().predicates;
        bounds.push(parse_quote! {
            Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync + 'static
        });
        for field in &types {
            bounds.push(parse_quote!(#field: #root::Plain));
        }
    }
    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    // Sound because every field is `Plain`: the calls above compile only then.
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters #root::Plain for #name #arguments #bounds {
            const DENSE: bool =
                ::core::mem::size_of::<Self>() == 0 #(+ ::core::mem::size_of::<#types>())*
                #(&& <#types as #root::Plain>::DENSE)*;

            fn datatype() -> #root::Datatype {
                #datatype
            }

            #[inline]
            fn element_type() -> #root::ElementType {
                #element_type
            }
        }
    })
}

fn crate_path(input: &DeriveInput) -> syn::Result<Path> {
    let mut path = parse_quote!(::ringbell);
    for attribute in &input.attrs {
        if attribute.path().is_ident("datatype") {
            attribute.parse_nested_meta(|option| {
                if !option.path.is_ident("crate") {
                    return Err(option.error("the only option is `crate = path`"));
                }
                path = option.value()?.parse()?;
                Ok(())
            })?;
        }
    }
    Ok(path)
}
