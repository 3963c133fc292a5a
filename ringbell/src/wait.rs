//! Waiting for the first of several requests, and waiting with a timeout.

use std::ptr;
use std::time::Duration;

use ringbell_transport::{self as transport, AnyOf, Endpoint, Worker};

/// The requests that [`wait_any`] and [`wait_any_timeout`] wait for.
///
/// Pass a reference to a request, or to a slice, an array or a `Vec` of requests. For requests of
/// different types, pass a tuple of up to eight such references. A request is a
/// [`Request`](crate::Request), a [`Pending`](crate::Pending), a [`Persistent`](crate::Persistent),
/// or an `Option` of one.
///
/// The requests are numbered in order, from 0. So in `(&request, &vec)`, the index of `vec[0]` is 1.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of borrowed requests",
    note = "pass `&requests` for a slice or a `Vec`, or a tuple such as `(&first, &second)`"
)]
pub trait Requests: List {}

// Only references, so that the call cannot drop a request.
impl<L: List + ?Sized> Requests for &L {}

/// Waits until one of `requests` is done, and returns its index. That request's `wait` then returns
/// at once. If several are done, the index is the lowest.
///
/// Pass `&vec`, or `(&first, &second)` for requests of different types. A `None` is skipped, and so
/// is a request with no operation under way, such as a `Persistent` that has not been started. The
/// result is `None` if all are skipped.
///
/// ```
/// use ringbell::Operation;
///
/// let world = ringbell::init()?;
/// let numbers = world.start(Operation::recv(vec![0.0; 8], 0, 1))?;
/// let stop = world.start(Operation::recv(vec![0u8], 0, 2))?;
/// world.send(&[1u8], 0, 2)?;
/// assert_eq!(ringbell::wait_any((&numbers, &stop)), Some(1));
/// assert_eq!(stop.wait()?.0, [1]);
/// # Ok::<(), ringbell::Error>(())
/// ```
///
/// # Panics
/// If the requests were started by different ranks of a [test](crate::testing).
pub fn wait_any(requests: impl Requests) -> Option<usize> {
    Some(endpoint_of(&requests)?.wait_until(|worker| first_done(&requests, worker)))
}

/// As [`wait_any`], but it also returns `None` once `timeout` has passed. The operations then
/// continue, and the requests keep their buffers.
#[must_use = "the operations are still under way if the time ran out"]
pub fn wait_any_timeout(requests: impl Requests, timeout: Duration) -> Option<usize> {
    endpoint_of(&requests)?.wait_timeout(timeout, |worker| first_done(&requests, worker))
}

pub(crate) fn is_done_within(request: &impl Single, timeout: Duration) -> bool {
    endpoint_of(request).is_none() || wait_any_timeout(request, timeout).is_some()
}

/// `None` if no operation is under way.
fn endpoint_of(requests: &impl List) -> Option<&Endpoint> {
    let mut first = None;
    requests.visit(&mut |active| {
        if let Some((endpoint, _)) = active {
            let first = *first.get_or_insert(endpoint);
            assert!(ptr::eq(first, endpoint), "these requests belong to different ranks");
        }
    });
    first
}

/// A receive that can never be matched counts as done only if no other request can complete.
fn first_done(requests: &impl List, worker: &Worker) -> Option<usize> {
    let (mut index, mut found) = (0, AnyOf::Inactive);
    requests.visit(&mut |active| {
        found = found.and(worker, index, active.map(|(_, request)| request));
        index += 1;
    });
    match found {
        AnyOf::Done(index) | AnyOf::Unmatchable(index) => Some(index),
        AnyOf::Pending | AnyOf::Inactive => None,
    }
}

/// Gets each request with its endpoint, or `None` for a request with no operation under way.
pub trait Visitor<'a>: FnMut(Option<(&'a Endpoint, &transport::Request)>) {}
impl<'a, F: FnMut(Option<(&'a Endpoint, &transport::Request)>)> Visitor<'a> for F {}

/// What [`Requests`] does. Users cannot name it.
pub trait List {
    fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>);
}

/// A list of exactly one request. So an `Option` of it has one index, also when it is `None`.
pub trait Single: List {}

impl<S: Single> Single for Option<S> {}
impl<S: Single> List for Option<S> {
    fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
        match self {
            Some(request) => request.visit(visitor),
            None => visitor(None),
        }
    }
}

macro_rules! references {
    ($($reference:ty),*) => {$(
        impl<L: Single> Single for $reference {}
        impl<L: List + ?Sized> List for $reference {
            fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
                L::visit(self, visitor);
            }
        }
    )*};
}

references!(&L, &mut L);

macro_rules! sequence {
    ($sequence:ty $(, const $length:ident)?) => {
        impl<L: List $(, const $length: usize)?> List for $sequence {
            fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
                self.iter().for_each(|list| list.visit(visitor));
            }
        }
    };
}

sequence!([L]);
sequence!([L; N], const N);
sequence!(Vec<L>);

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: List, $($rest: List),+> List for ($first, $($rest),+) {
            #[allow(non_snake_case)]
            fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
                let ($first, $($rest),+) = self;
                $first.visit(visitor);
                $($rest.visit(visitor);)+
            }
        }
        impl<$first: Requests, $($rest: Requests),+> Requests for ($first, $($rest),+) {}
        tuples!($($rest)+);
    };
}

tuples!(A B C D E F G H);
