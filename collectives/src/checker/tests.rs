//! Every algorithm is proved; and the checker itself is shown to catch faults.

use super::*;
use crate::schedule::Step;

/// The forms of an algorithm: in place or not, in order or not, whole or in segments,
/// lopsided or not.
fn forms(shape: Shape, machines: &Machines) -> Vec<Shape> {
    let Shape { operation, algorithm, two_level, .. } = shape;
    let commutes = algorithm == Algorithm::Ring
        || operation == ReduceScatter && (two_level || algorithm == Algorithm::RecursiveHalving);
    let may_order = operation.reduces() && !commutes && (machines.are_runs() || !two_level);
    let may_be_in_place =
        !matches!(operation, Barrier | Broadcast | ReduceScatter | Alltoall | Alltoallv);
    let may_be_lopsided = (operation, algorithm) == (ReduceScatter, Algorithm::Pairwise);
    let form = |bits: u8| Shape {
        in_place: bits & 1 != 0,
        ordered: bits & 2 != 0,
        segments: if bits & 4 != 0 { 3 } else { 1 },
        lopsided: bits & 8 != 0,
        ..shape
    };
    let allowed = u8::from(may_be_in_place)
        | u8::from(may_order) << 1
        | u8::from(shape.may_segment()) << 2
        | u8::from(may_be_lopsided) << 3;
    (0..16).filter(|bits| bits & !allowed == 0).map(form).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Forms {
    All,
    /// One for each size and root, in rotation.
    Rotating,
    /// In place, in order and in segments, as far as the algorithm allows.
    Fullest,
}

fn prove_all(size: usize, roots: &[usize], machines: &Machines, which: Forms) {
    let two_level = machines.count() > 0;
    for &operation in OPERATIONS {
        if two_level
            && (!operation.has(Algorithm::TwoLevel)
                || operation.has_blocks() && !machines.are_runs())
        {
            continue;
        }
        for algorithm in algorithms(operation) {
            for &root in if operation.has_root() { roots } else { &[0] } {
                let mut forms = forms(
                    Shape { root, two_level, ..Shape::plain(operation, algorithm) },
                    machines,
                );
                if which == Forms::Rotating && operation.has_root() {
                    forms = vec![forms[(size + root) % forms.len()]];
                }
                if which == Forms::Fullest {
                    forms.drain(..forms.len() - 1);
                }
                for shape in forms {
                    Case { shape, size, machines }.prove();
                }
            }
        }
    }
}

fn prove_every_root(sizes: impl Iterator<Item = usize>, which: Forms) {
    for size in sizes {
        prove_all(size, &Vec::from_iter(0..size), &Machines::default(), which);
    }
}

#[test]
fn every_form_holds_at_every_root_up_to_17_ranks() {
    prove_every_root(1..=17, Forms::All);
}

#[test]
fn every_algorithm_holds_at_every_root_up_to_65_ranks() {
    prove_every_root(18..=65, Forms::Rotating);
}

#[test]
fn a_lopsided_reduce_scatter_holds_few_blocks() {
    let shape = Shape { lopsided: true, ..Shape::plain(ReduceScatter, Algorithm::Pairwise) };
    for size in [64, 100] {
        let case = Case { shape, size, machines: &Machines::default() };
        for rank in 0..size {
            let held = case.schedule(rank, &mut Trees::default()).scratch_units;
            assert!(held <= 16, "rank {rank} of {size} holds {held}");
        }
    }
}

#[test]
fn two_levels_hold_however_ranks_are_placed() {
    let mut random = fastrand::Rng::with_seed(4);
    for size in 1..=13 {
        let in_runs =
            (1..=size.min(5)).map(|each| Machines::new((0..size).map(|rank| rank / each)));
        let scattered =
            [2, 3, 5].map(|count| Machines::new((0..size).map(|_| random.usize(..count))));
        for machines in in_runs.chain(scattered) {
            prove_all(size, &Vec::from_iter(0..size), &machines, Forms::Rotating);
        }
    }
}

#[test]
#[ignore = "long: cargo test -p ringbell-collectives --release -- --ignored"]
fn every_form_holds_at_every_root_up_to_65_ranks() {
    prove_every_root(18..=65, Forms::All);
}

/// The table of costs proves most plain forms, with root 0.
#[test]
#[ignore = "long: cargo test -p ringbell-collectives --release -- --ignored"]
fn every_algorithm_holds_on_thousands_of_ranks() {
    for size in [1000, 4096] {
        for machines in [Machines::default(), Machines::new((0..size).map(|rank| rank / 48))] {
            prove_all(size, &[777], &machines, Forms::Fullest);
        }
    }
}

/// The checker's objection to a collective on 4 ranks, each of whose schedules is tampered with.
fn objection(shape: Shape, tamper: impl Fn(usize, &mut Vec<Step>)) -> String {
    let case = Case { shape, size: 4, machines: &Machines::default() };
    let verdict = case.judge(&mut |rank| {
        let mut schedule = case.schedule(rank, &mut Trees::default());
        tamper(rank, &mut schedule.steps);
        schedule
    });
    verdict.err().expect("an objection")
}

#[test]
fn the_checker_finds_deadlocks_and_races() {
    let ring = Shape::plain(Allgather, Algorithm::Ring);
    let send_before_receiving = |_, steps: &mut Vec<Step>| steps.insert(1, Step::Wait);
    assert!(objection(ring, send_before_receiving).contains("waits for ever"));
    let forward_too_early = |_, steps: &mut Vec<Step>| _ = steps.remove(3);
    assert!(objection(ring, forward_too_early).contains("races"));
    let barrier = Shape::plain(Barrier, Algorithm::Dissemination);
    assert!(objection(barrier, |_, steps| steps.truncate(3)).contains("before all have come"));
}

#[test]
fn the_checker_finds_contributions_lost_doubled_or_out_of_order() {
    let doubling = Shape { ordered: true, ..Shape::plain(Allreduce, Algorithm::RecursiveDoubling) };
    let swap_operands_of = |culprit| {
        move |rank, steps: &mut Vec<Step>| {
            if let Step::Combine { peer_first, .. } = &mut steps[4] {
                *peer_first ^= rank == culprit;
            }
        }
    };
    assert!(objection(doubling, swap_operands_of(0)).contains("out of order"));
    assert!(objection(doubling, swap_operands_of(1)).contains("otherwise than on rank 0"));

    let reduce = Shape::plain(Reduce, Algorithm::Linear);
    let (input, output) = (Buffer::Input.unit(0), Buffer::Output.unit(0));
    let doubled = Step::Reduce { left: output, right: input, into: output };
    for last in [doubled, Step::Copy { from: input, into: output }] {
        let fault = objection(reduce, |rank, steps| steps.extend((rank == 0).then_some(last)));
        assert!(fault.contains("does not count each rank once"), "{fault}");
    }
}

#[test]
fn the_checker_follows_exchanges_through_a_shared_segment() {
    let shape = Shape { two_level: true, ..Shape::plain(Alltoall, Algorithm::Linear) };
    let case = Case { shape, size: 6, machines: &Machines::new((0..6).map(|rank| rank / 3)) };
    let objection = |tamper: fn(usize, &mut Step)| {
        let verdict = case.judge(&mut |rank| {
            let mut schedule = case.schedule(rank, &mut Trees::default());
            schedule.steps.iter_mut().for_each(|step| tamper(rank, step));
            schedule
        });
        verdict.err().expect("an objection")
    };
    let another_root = objection(|rank, step| {
        if let Step::Share(share) = step {
            share.root += u32::from(rank == 4);
        }
    });
    assert!(another_root.contains("meets another exchange"), "{another_root}");
    let untransposed = objection(|_, step| {
        if let Step::Transpose { rows, .. } = step {
            *rows = 1;
        }
    });
    assert!(untransposed.contains("lacks its data"), "{untransposed}");
}
