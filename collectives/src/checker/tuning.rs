//! Judges the tuned choices by timing real schedules, and keeps the manual's table of times true.

use super::{costs::check_table, timing::Testbed, *};
use crate::choice::{Choices, Chooser, MAX_SEGMENTS, MIN_SEGMENT_BYTES, Summary};
use ringbell_transport::LinkCosts;

/// A tuned call takes at most this many times as long as the best algorithm.
const TOLERANCE: f64 = 1.2;
const PER_MACHINE: usize = 128;
const MACHINES: [usize; 2] = [8, 1024];

/// Each operation that has a choice, with the lengths of its vector or of one block.
fn calls() -> impl Iterator<Item = (Operation, usize)> {
    OPERATIONS.iter().flat_map(|&operation| {
        let lengths: &[usize] = match operation {
            Barrier => &[0],
            Gatherv | Scatterv | Alltoallv => &[],
            _ if operation.has_blocks() => &[8, 1 << 10, 16 << 10],
            _ => &[8, 8 << 10, 512 << 10, 16 << 20],
        };
        lengths.iter().map(move |&length| (operation, length))
    })
}

fn summary(bed: &Testbed, operation: Operation, length: usize) -> Summary {
    let bytes = if operation.has_blocks() { length * bed.size() } else { length };
    Summary { operation, bytes, regular: true, ..Summary::default() }
}

fn tuned(bed: &Testbed, call: &Summary, reproducible: bool) -> Shape {
    let (machines, choices) = (&bed.machines, &mut Choices::default());
    let (size, links, preferred) = (bed.size(), bed.links, Algorithm::Tuned);
    Chooser { size, machines, reproducible, preferred, links, choices }.shape(call, preferred)
}

/// Every schedule that we have for a call.
fn rivals(bed: &Testbed, call: &Summary) -> Vec<Shape> {
    let has_levels = call.operation.has(Algorithm::TwoLevel) && bed.per_machine > 1;
    let most = (call.bytes / MIN_SEGMENT_BYTES).clamp(1, MAX_SEGMENTS);
    let mut shapes = Vec::new();
    for two_level in [false, true].into_iter().filter(|&two_level| has_levels || !two_level) {
        for algorithm in algorithms(call.operation) {
            let whole = Shape { two_level, ..Shape::plain(call.operation, algorithm) };
            let levels = if whole.may_segment() && bed.size() > 2 { most.ilog2() } else { 0 };
            shapes.extend((0..=levels).map(|level| Shape { segments: 1 << level, ..whole }));
        }
    }
    shapes
}

fn name(shape: Shape) -> String {
    let levels = if shape.two_level { "two-level " } else { "" };
    let segments = if shape.segments > 1 { format!(" × {}", shape.segments) } else { "".into() };
    format!("{levels}{}{segments}", shape.algorithm)
}

/// The time of a shape. Adds a fault if a rival beats it by more than the tolerance.
fn judge(
    bed: &Testbed,
    call: &Summary,
    shape: Shape,
    tolerance: f64,
    faults: &mut Vec<String>,
) -> f64 {
    let time = bed.time(shape, call.bytes, f64::INFINITY);
    let mut best = (time / tolerance, None);
    for rival in rivals(bed, call).into_iter().filter(|&rival| rival != shape) {
        let time = bed.time(rival, call.bytes, best.0);
        if time < best.0 {
            best = (time, Some(rival));
        }
    }
    faults.extend(best.1.map(|rival| {
        format!(
            "{} of {} bytes on {} × {} ranks: {} takes {:.2} times as long as {}",
            call.operation.name(),
            call.bytes,
            bed.machines.count(),
            bed.per_machine,
            name(shape),
            time / best.0,
            name(rival),
        )
    }));
    time
}

/// One trip between machines, and the bytes that some adapter must move in one direction.
fn lower_bound(bed: &Testbed, call: &Summary) -> f64 {
    let others = 1.0 - 1.0 / bed.machines.count() as f64;
    let wholes = match call.operation {
        Broadcast | Reduce | Scan | Exscan => 1.0,
        Allreduce => 2.0 * others,
        Alltoall => bed.per_machine as f64 * others,
        _ => others,
    };
    let link = bed.links[1];
    link.latency + 2.0 * link.overhead + wholes * call.bytes as f64 * link.wire_per_byte
}

/// To two digits.
fn duration(nanoseconds: f64) -> String {
    let rounded: f64 = format!("{nanoseconds:.1e}").parse().unwrap();
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|unit| rounded >= unit.0).unwrap();
    format!("{:.*} {unit}", usize::from(rounded < 10.0 * scale), rounded / scale)
}

fn check_clusters(machines: &[usize]) {
    let beds = machines.iter().map(|&count| Testbed::new(count, PER_MACHINE, &LinkCosts::VERBS));
    let (beds, mut faults) = (Vec::from_iter(beds), Vec::new());
    let row = |(operation, length): (Operation, usize)| {
        let size = match length {
            0 => "–".into(),
            1..1024 => format!("{length} B"),
            1024..0x10_0000 => format!("{} KiB", length >> 10),
            _ => format!("{} MiB", length >> 20),
        };
        let mut row = format!("| {} | {size} |", operation.name());
        for bed in &beds {
            let call = summary(bed, operation, length);
            let shape = tuned(bed, &call, false);
            let (time, bound) =
                (judge(bed, &call, shape, TOLERANCE, &mut faults), lower_bound(bed, &call));
            assert!(time >= bound, "{shape:?} beats the bound");
            row += &format!(" {} | {} | {} |", name(shape), duration(time), duration(bound));
        }
        row
    };
    let table = Vec::from_iter(calls().map(row));
    assert!(faults.is_empty(), "{}\n{}", faults.join("\n"), table.join("\n"));
    check_table("| barrier | – |", &table);
}

#[test]
fn tuned_calls_are_near_the_best_on_8_machines() {
    check_clusters(&MACHINES[..1]);
}

#[test]
#[ignore = "long: cargo test -p ringbell-collectives --release -- --ignored"]
fn tuned_calls_are_near_the_best_on_1024_machines() {
    check_clusters(&MACHINES);
}

#[test]
fn tuned_calls_are_near_the_best_on_a_few_ranks() {
    let mut faults = Vec::new();
    for link in [&LinkCosts::VERBS, &LinkCosts::TCP] {
        for (machines, per_machine) in [(2, 1), (3, 1), (4, 1), (12, 1), (2, 4), (3, 6)] {
            let bed = Testbed::new(machines, per_machine, link);
            // The lines are rough where machines cut across the subtrees and the butterfly.
            let tolerance = if per_machine.is_power_of_two() { 1.3 } else { 1.6 };
            // On two machines, an allreduce keeps to two levels even where one would be faster.
            let is_free = |operation| operation != Allreduce || machines > 2 || per_machine == 1;
            for (operation, length) in calls().filter(|&(operation, _)| is_free(operation)) {
                let call = summary(&bed, operation, length);
                judge(&bed, &call, tuned(&bed, &call, false), tolerance, &mut faults);
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_poor_choice_is_found_out() {
    let bed = Testbed::new(4, 1, &LinkCosts::TCP);
    let poor = [(8, Algorithm::RecursiveHalving), (16 << 20, Algorithm::RecursiveDoubling)];
    for (length, algorithm) in poor {
        let (call, mut faults) = (summary(&bed, Allreduce, length), Vec::new());
        judge(&bed, &call, Shape::plain(Allreduce, algorithm), TOLERANCE, &mut faults);
        assert!(!faults.is_empty(), "{algorithm}");
    }
}

#[test]
fn the_link_decides_how_many_exchanges_an_allreduce_takes() {
    let algorithm = |machines, per_machine| {
        let bed = Testbed::new(machines, per_machine, &LinkCosts::TCP);
        tuned(&bed, &summary(&bed, Allreduce, 12_000), false).algorithm
    };
    assert_eq!(algorithm(2, 1), Algorithm::RecursiveDoubling);
    assert_eq!(algorithm(1, 2), Algorithm::RecursiveHalving);
}

#[test]
fn an_allreduce_on_two_machines_has_two_levels_at_every_length() {
    let bed = Testbed::new(2, 4, &LinkCosts::VERBS);
    for (operation, length) in calls().filter(|&(operation, _)| operation == Allreduce) {
        assert!(tuned(&bed, &summary(&bed, operation, length), false).two_level);
    }
}

#[test]
fn a_remembered_choice_does_not_depend_on_earlier_calls() {
    let bed = Testbed::new(3, 2, &LinkCosts::TCP);
    let (size, machines, links, preferred) =
        (bed.size(), &bed.machines, bed.links, Algorithm::Tuned);
    let choices = &mut Choices::default();
    let mut chooser = Chooser { size, machines, reproducible: false, preferred, links, choices };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let call = Summary {
            operation: random.choice(OPERATIONS).copied().unwrap(),
            root: random.usize(..size),
            ordered: random.bool(),
            regular: random.bool(),
            bytes: random.usize(..1 << 24) >> random.u8(..24),
            ..Summary::default()
        };
        assert_eq!(chooser.shape(&call, preferred), tuned(&bed, &call, false));
    }
}

#[test]
fn no_cost_overrides_a_promised_order() {
    for (machines, per_machine) in [(1, 7), (7, 1), (3, 6)] {
        let bed = Testbed::new(machines, per_machine, &LinkCosts::VERBS);
        for (operation, length) in calls().filter(|(operation, _)| operation.reduces()) {
            let call = summary(&bed, operation, length);
            let fixed = tuned(&bed, &call, machines > 1);
            assert!(is_canonical(operation, fixed.algorithm) && !fixed.two_level, "{fixed:?}");
            let shape = tuned(&bed, &Summary { ordered: true, regular: false, ..call }, false);
            Case { shape, size: bed.size(), machines: &bed.machines }.prove();
        }
    }
}
