//! Groups against plain lists.

use fastrand::Rng;
use ringbell_collectives::{Group, GroupError, RankRange, Similarity};

const JOB: usize = 12;

fn check(group: &Group, want: &[usize]) {
    assert_eq!(group.job_ranks().collect::<Vec<_>>(), want);
    assert_eq!((group.size(), group.is_empty()), (want.len(), want.is_empty()));
    for rank in (0..JOB + 2).chain([usize::MAX]) {
        assert_eq!(group.job_rank(rank), want.get(rank).copied());
        assert_eq!(group.rank_of(rank), want.iter().position(|&member| member == rank));
    }
    let even = want.windows(3).all(|three| three[0] + three[2] == 2 * three[1]);
    assert_eq!(group.as_strided().is_some(), even, "{want:?}");
    assert_eq!(*group, Group::from_job_ranks(want).unwrap());
}

fn random_range(rng: &mut Rng, size: usize) -> RankRange {
    RankRange { first: rng.usize(..=size), last: rng.usize(..=size), stride: rng.isize(-3..=3) }
}

fn expand(range: RankRange) -> Option<Vec<usize>> {
    let RankRange { first, last, stride } = range;
    let step = stride.unsigned_abs();
    match stride {
        1.. if first <= last => Some((first..=last).step_by(step).collect()),
        ..=-1 if first >= last => Some((last..=first).rev().step_by(step).collect()),
        _ => None,
    }
}

fn random_members(rng: &mut Rng) -> Vec<usize> {
    expand(random_range(rng, JOB - 1)).unwrap_or_else(|| {
        let mut members: Vec<_> = (0..JOB).collect();
        rng.shuffle(&mut members);
        members[..rng.usize(..=JOB)].to_vec()
    })
}

fn filtered(members: &[usize], others: &[usize], shared: bool) -> Vec<usize> {
    let kept = |member: &usize| others.contains(member) == shared;
    members.iter().copied().filter(kept).collect()
}

#[test]
fn set_operations_match_lists() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..5000 {
        let (a, b) = (random_members(rng), random_members(rng));
        let [x, y] = [&a, &b].map(|members| Group::from_job_ranks(members).unwrap());
        check(&x, &a);
        check(&x.union(&y), &[a.clone(), filtered(&b, &a, false)].concat());
        check(&x.intersection(&y), &filtered(&a, &b, true));
        check(&x.difference(&y), &filtered(&a, &b, false));

        let within = |a, b| filtered(a, b, false).is_empty();
        assert_eq!(x.is_subset(&y), within(&a, &b), "{a:?} in {b:?}");
        let similarity = match (a == b, within(&a, &b) && within(&b, &a)) {
            (true, _) => Similarity::Identical,
            (false, true) => Similarity::Similar,
            (false, false) => Similarity::Unequal,
        };
        assert_eq!(x.compare(&y), similarity);
        for (rank, member) in a.iter().enumerate() {
            assert_eq!(x.translate(rank, &y), Ok(b.iter().position(|other| other == member)));
        }
    }
}

#[test]
fn selections_match_lists_or_are_refused() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..20_000 {
        let members = random_members(rng);
        let group = Group::from_job_ranks(&members).unwrap();
        let ranges: Vec<_> =
            (0..rng.usize(..3)).map(|_| random_range(rng, members.len())).collect();
        let mut results = vec![(group.include_ranges(&ranges), group.exclude_ranges(&ranges))];
        let ranks: Option<Vec<_>> = ranges.iter().copied().map(expand).collect();
        let want = ranks.and_then(|ranks| {
            let ranks = ranks.concat();
            results.push((group.include(&ranks), group.exclude(&ranks)));
            let distinct = (0..ranks.len()).all(|i| !ranks[..i].contains(&ranks[i]));
            let chosen = ranks.iter().map(|&rank| members.get(rank).copied());
            chosen.collect::<Option<Vec<_>>>().filter(|_| distinct)
        });
        for (included, excluded) in results {
            let Some(want) = &want else {
                assert!(included.is_err() && excluded.is_err(), "{ranges:?} of {members:?}");
                continue;
            };
            check(&included.unwrap(), want);
            check(&excluded.unwrap(), &filtered(&members, want, false));
        }
    }
}

#[test]
fn a_strided_group_is_never_expanded() {
    let size = 1 << 60;
    let all = Group::strided(0, 1, size).unwrap();
    let odd_backwards = all.include_strided(size - 1, -2, size / 2).unwrap();
    assert_eq!(odd_backwards.rank_of(1), Some(size / 2 - 1));
    assert!(odd_backwards.is_subset(&all));
    let backwards = RankRange { first: size - 1, last: 0, stride: -1 };
    let backwards = all.include_ranges(&[backwards]).unwrap();
    assert_eq!(all.compare(&backwards), Similarity::Similar);
}

#[test]
fn errors_name_what_the_caller_gave() {
    let group = Group::strided(10, 5, 4).unwrap();
    let outside = GroupError::Rank { rank: 4, size: 4 };
    assert_eq!(group.include(&[0, 4]), Err(outside.clone()));
    assert_eq!(group.include_strided(0, 2, 3), Err(outside.clone()));
    assert_eq!(group.translate(4, &group), Err(outside));
    assert_eq!(group.exclude(&[2, 1, 2]), Err(GroupError::Repeated { rank: 2 }));
    assert_eq!(Group::strided(3, 0, 2), Err(GroupError::Repeated { rank: 3 }));
    for (start, stride, size) in [
        (3, -2, 3),
        (1, isize::MAX, 2),
        (usize::MAX, isize::MAX, usize::MAX),
        (0, isize::MIN, usize::MAX),
    ] {
        let error = GroupError::Stride { start, stride, size };
        assert_eq!(Group::strided(start, stride, size), Err(error));
    }
}
