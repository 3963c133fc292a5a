//! An entry of the cache: all that is known about one datatype.

use std::any::TypeId;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::bounds::Bounds;
use super::build::Geometry;
use super::element_type::Summary;
use super::signature::Signature;
use super::{Constructor, Datatype};
use crate::shape::{Footprint, Placed, Shape};
use crate::{Element, Error};

/// Keeps an entry alive without counting as a handle on it.
#[derive(Clone)]
pub(crate) enum Link {
    Predefined(Element),
    Derived(Arc<Entry>),
}

pub(crate) struct Entry {
    pub constructor: Constructor<'static>,
    pub parts: Box<[Link]>,
    pub plan: Placed,
    pub(super) bounds: Bounds,
    pub lower_bound: isize,
    pub extent: isize,
    /// The displacements that one copy touches.
    pub data: Range<isize>,
    pub element: Option<Element>,
    pub(super) signature: Signature,
    depth: usize,
    /// Its place in the cache's table.
    pub hash: u64,
    /// The memory that it keeps alive, at most: what it shares with others counts for each.
    pub weight: usize,
    pub handles: AtomicUsize,
    pub permanent_handles: AtomicUsize,
    /// The most copies known to be apart.
    apart_copies: AtomicUsize,
    padding: OnceLock<Placed>,
    pub(super) summary: OnceLock<Summary>,
    /// Item types whose elements it is known to lie on, each with the most copies checked.
    pub(super) placed_on: Mutex<Vec<(TypeId, usize)>>,
}

static PREDEFINED: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let entry = |&element| Entry::new(Constructor::Predefined(element), &[], 0);
    let entries = Element::ALL.iter().map(entry).collect::<Result<_, _>>();
    entries.expect("elements are small")
});

impl Link {
    #[inline]
    pub fn entry(&self) -> &Entry {
        match self {
            &Link::Predefined(element) => Entry::predefined(element),
            Link::Derived(entry) => entry,
        }
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Link) -> bool {
        match (self, other) {
            (Link::Predefined(one), Link::Predefined(other)) => one == other,
            (Link::Derived(one), Link::Derived(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl Entry {
    #[inline]
    pub fn predefined(element: Element) -> &'static Entry {
        &PREDEFINED[element as usize]
    }

    pub fn new(constructor: Constructor, parts: &[Datatype], hash: u64) -> Result<Entry, Error> {
        let parts: Box<[Link]> = parts.iter().map(|part| part.0.clone()).collect();
        let depths = parts.iter().map(|part| part.entry().depth + 1);
        let depth = depths.max().unwrap_or(0);
        if depth > Datatype::MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let Geometry { plan, bounds } = Geometry::new(&constructor, &parts)?;
        let bounds = bounds.aligned()?;
        let (lower_bound, extent) = bounds.lower_bound_and_extent()?;
        let (low, high) = bounds.data.unwrap_or_default();
        let plan = plan.canonical()?;
        Ok(Entry {
            element: sole_element(&constructor, &parts),
            signature: Signature::new(&constructor, &parts, plan.shape.size()),
            weight: weight(&constructor, &parts, &plan.shape),
            constructor: constructor.into_owned(),
            parts,
            plan,
            bounds,
            lower_bound,
            extent,
            data: low..high,
            depth,
            hash,
            handles: AtomicUsize::new(0),
            permanent_handles: AtomicUsize::new(0),
            apart_copies: AtomicUsize::new(0),
            padding: OnceLock::new(),
            summary: OnceLock::new(),
            placed_on: Mutex::default(),
        })
    }

    pub fn is_built_by(&self, constructor: &Constructor, parts: &[Datatype]) -> bool {
        self.constructor == *constructor && self.parts.iter().eq(parts.iter().map(|part| &part.0))
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.plan.origin == 0
            && matches!(self.plan.shape, Shape::Run(len) if len as isize == self.extent)
    }

    #[inline]
    pub fn overlaps_itself(&self, count: usize) -> bool {
        count > self.apart_copies.load(Ordering::Relaxed) && self.find_overlap(count)
    }

    fn find_overlap(&self, count: usize) -> bool {
        let overlaps = self.plan.shape.size() > 0
            && Footprint::new(0, count, self.extent, &self.plan.shape).overlaps_itself();
        if !overlaps {
            self.apart_copies.fetch_max(count, Ordering::Relaxed);
        }
        overlaps
    }

    /// For the datatype of a Rust type, the bytes that belong to no field.
    pub fn padding(&self) -> &Placed {
        let gaps = || self.plan.gaps(self.extent).expect("gaps within the extent");
        self.padding.get_or_init(gaps)
    }
}

fn sole_element(constructor: &Constructor, parts: &[Link]) -> Option<Element> {
    match constructor {
        &Constructor::Predefined(element) => Some(element),
        Constructor::Structure { blocks, .. } => {
            let entries = parts.iter().map(Link::entry).zip(blocks.iter());
            let mut elements = entries
                .filter(|&(part, &count)| count > 0 && part.plan.shape.size() > 0)
                .map(|(part, _)| part.element);
            let first = elements.next()?;
            first.filter(|_| elements.all(|element| element == first))
        }
        _ => parts[0].entry().element,
    }
}

fn weight(constructor: &Constructor, parts: &[Link], shape: &Shape) -> usize {
    let own = size_of::<Entry>() + constructor.weight() + size_of_val(parts);
    let of_parts = parts.iter().map(|part| match part {
        Link::Predefined(_) => 0,
        Link::Derived(entry) => entry.weight,
    });
    of_parts.chain([shape.weight()]).fold(own, usize::saturating_add)
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.parts {
            [inner] => write!(formatter, "{} of {}", self.constructor, inner.entry()),
            _ => write!(formatter, "{}", self.constructor),
        }
    }
}
