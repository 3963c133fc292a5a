//! Groups, and the communicators made from them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use ringbell_collectives::{Group, GroupError, RankRange, Similarity};

use crate::abi::*;
use crate::comm::Comm;
use crate::errhandler::Errhandler;
use crate::error::{Error, Result};
use crate::info::Info;
use crate::job;

constants! { Handle<Group> as Handle::from_bits:
    MPI_GROUP_NULL = 0x108,
    MPI_GROUP_EMPTY = 0x109,
}

impl Kind for Group {
    const NAME: &str = "MPI_Group";
    const CLASS: c_int = MPI_ERR_GROUP;
    const NULL: Handle<Self> = MPI_GROUP_NULL;
}

static GROUPS: Table<Group> = Table::new();

impl Object for Group {
    const TABLE: &Table<Self> = &GROUPS;

    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        static EMPTY: LazyLock<Group> = LazyLock::new(Group::empty);
        if handle == MPI_GROUP_EMPTY { Ok(&EMPTY) } else { Err(handle.invalid()) }
    }
}

impl From<GroupError> for Box<Error> {
    #[cold]
    fn from(error: GroupError) -> Self {
        let class = match error {
            GroupError::Rank { .. } | GroupError::Repeated { .. } => MPI_ERR_RANK,
            _ => MPI_ERR_ARG,
        };
        Error::new(class, error)
    }
}

/// Programs compare results with `MPI_GROUP_EMPTY`.
pub(crate) fn handle_of(group: Group) -> Handle<Group> {
    if group.is_empty() { MPI_GROUP_EMPTY } else { Handle::new(group) }
}

/// The hasher has no random key, so all ranks get the same tag.
pub(crate) fn tag_of(stringtag: Text) -> Result<c_int> {
    Ok((BuildHasherDefault::<DefaultHasher>::new().hash_one(stringtag.bytes()?) >> 33) as c_int)
}

fn derived(parent: Handle<Group>, group: Group) -> Handle<Group> {
    handle_of(group).within(&parent.model())
}

pub(crate) fn rank(rank: c_int) -> Result<usize> {
    rank.unsigned(MPI_ERR_RANK, "rank")
}

fn ranks(n: c_int, ranks: Array<c_int>) -> Result<Vec<usize>> {
    ranks.map(n.unsigned(MPI_ERR_ARG, "number of ranks")?, rank)
}

fn rank_ranges(n: c_int, ranges: ArrayMut<[c_int; 3]>) -> Result<Vec<RankRange>> {
    let ranges = ranges.slice(n.unsigned(MPI_ERR_ARG, "number of ranges")?)?;
    let range = |[first, last, stride]: [c_int; 3]| {
        Ok(RankRange { first: rank(first)?, last: rank(last)?, stride: stride.signed() })
    };
    ranges.iter().map(|cell| range(cell.get())).collect()
}

export!(
    fn MPI_Comm_group(comm: Handle<Comm>, group: Out<Handle<Group>>) -> Result {
        let comm = comm.get()?;
        group.give(handle_of(comm.group().clone()).within(&comm.model))
    }

    fn MPI_Comm_create_from_group(
        group: Handle<Group>,
        stringtag: Text,
        _info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let (world, group) = (Comm::parent_for(group, errhandler)?, group.get()?);
        newcomm.give(world.child(world.create_group(&group, tag_of(stringtag)?)?))
    }

    fn MPI_Group_size(group: Handle<Group>, size: Out<c_int>) -> Result {
        size.give(narrow(group.get()?.size()))
    }

    fn MPI_Group_rank(group: Handle<Group>, rank: Out<c_int>) -> Result {
        let found = group.get()?.rank_of(job::running()?.endpoint.rank());
        rank.give(found.map_or(MPI_UNDEFINED, narrow))
    }

    fn MPI_Group_translate_ranks(
        group1: Handle<Group>,
        n: c_int,
        ranks1: Array<c_int>,
        group2: Handle<Group>,
        ranks2: ArrayMut<c_int>,
    ) -> Result {
        let (from, to) = (group1.get()?, group2.get()?);
        let translate = |member| match member {
            MPI_PROC_NULL => Ok(MPI_PROC_NULL),
            _ => Ok(from.translate(rank(member)?, &to)?.map_or(MPI_UNDEFINED, narrow)),
        };
        let translated: Vec<_> =
            ranks1.map(n.unsigned(MPI_ERR_ARG, "number of ranks")?, translate)?;
        ranks2.fill(translated.into_iter())
    }

    fn MPI_Group_compare(
        group1: Handle<Group>,
        group2: Handle<Group>,
        result: Out<c_int>,
    ) -> Result {
        result.give(match group1.get()?.compare(&*group2.get()?) {
            Similarity::Identical => MPI_IDENT,
            Similarity::Similar => MPI_SIMILAR,
            Similarity::Unequal => MPI_UNEQUAL,
        })
    }

    fn MPI_Group_free(group: Out<Handle<Group>>) -> Result {
        // Constructors give this handle, and programs free whatever they were given.
        if group.get() == MPI_GROUP_EMPTY {
            group.set(MPI_GROUP_NULL);
            return Ok(());
        }
        group.get().forget_model();
        group.free()
    }
);

export! {
    taking(comm: Handle<Comm>, group: Handle<Group>)
    fn MPI_Comm_create(newcomm: Out<Handle<Comm>>) {
        let (comm, group) = (comm.get()?, group.get()?);
        newcomm.give(comm.child(comm.create(&group)?))
    }

    fn MPI_Comm_create_group(tag: c_int, newcomm: Out<Handle<Comm>>) {
        let (comm, group) = (comm.get()?, group.get()?);
        tag.unsigned(MPI_ERR_TAG, "tag")?;
        newcomm.give(comm.child(comm.create_group(&group, tag)?))
    }

    taking(group1: Handle<Group>, group2: Handle<Group>, newgroup: Out<Handle<Group>>)
    fn MPI_Group_union() {
        // The empty group is of no session.
        let parent = if group1 == MPI_GROUP_EMPTY { group2 } else { group1 };
        newgroup.give(derived(parent, group1.get()?.union(&*group2.get()?)))
    }

    fn MPI_Group_intersection() {
        newgroup.give(derived(group1, group1.get()?.intersection(&*group2.get()?)))
    }

    fn MPI_Group_difference() {
        newgroup.give(derived(group1, group1.get()?.difference(&*group2.get()?)))
    }

    taking(group: Handle<Group>, n: c_int)
    fn MPI_Group_incl(members: Array<c_int>, newgroup: Out<Handle<Group>>) {
        newgroup.give(derived(group, group.get()?.include(&ranks(n, members)?)?))
    }

    fn MPI_Group_excl(members: Array<c_int>, newgroup: Out<Handle<Group>>) {
        newgroup.give(derived(group, group.get()?.exclude(&ranks(n, members)?)?))
    }

    fn MPI_Group_range_incl(ranges: ArrayMut<[c_int; 3]>, newgroup: Out<Handle<Group>>) {
        newgroup.give(derived(group, group.get()?.include_ranges(&rank_ranges(n, ranges)?)?))
    }

    fn MPI_Group_range_excl(ranges: ArrayMut<[c_int; 3]>, newgroup: Out<Handle<Group>>) {
        newgroup.give(derived(group, group.get()?.exclude_ranges(&rank_ranges(n, ranges)?)?))
    }
}

conversion_functions!(Group, "MPI_Group");
