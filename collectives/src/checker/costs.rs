//! Keeps the table of costs in the manual true.

use super::*;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/algorithms.md");
const SIZES: [usize; 6] = [2, 7, 64, 65, 1000, 4096];

fn lower_bound(operation: Operation, size: usize) -> Cost {
    let others = (size - 1) as f64 / size as f64;
    let bytes = match operation {
        Barrier => 0.0,
        Broadcast | Reduce | Scan | Exscan => 1.0,
        Allreduce => 2.0 * others,
        _ => others,
    };
    let sources = if operation == Exscan { size - 1 } else { size };
    Cost { steps: sources.next_power_of_two().ilog2().max(1) as usize, bytes }
}

/// A row of the table, as far as its first `columns` sizes.
fn row(operation: &str, algorithm: &str, columns: usize, cost: impl Fn(usize) -> Cost) -> String {
    let cell = |&size| match cost(size) {
        Cost { steps, bytes: 0.0 } => format!(" {steps} |"),
        Cost { steps, bytes } => format!(" {steps}; {bytes:.2} |"),
    };
    let cells: String = SIZES[..columns].iter().map(cell).collect();
    format!("| {operation} | {algorithm} |{cells}")
}

fn table(columns: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for &operation in OPERATIONS {
        if matches!(operation, Gatherv | Scatterv | Alltoallv) {
            continue;
        }
        let name = operation.name();
        rows.push(row(&format!("**{name}**"), "**lower bound**", columns, |size| {
            lower_bound(operation, size)
        }));
        let repeats_trees = matches!(operation, Barrier | Reduce | Allreduce | Scatter);
        for algorithm in algorithms(operation).filter(|it| !(repeats_trees && it.is_tree())) {
            rows.push(row(name, &algorithm.to_string(), columns, |size| {
                let shape = Shape::plain(operation, algorithm);
                let cost = Case { shape, size, machines: &Machines::default() }.prove();
                let bound = lower_bound(operation, size);
                assert!(
                    cost.steps >= bound.steps && cost.bytes >= bound.bytes - 1e-9,
                    "{shape:?} beats the bound"
                );
                cost
            }));
        }
    }
    rows
}

/// Checks that the rows of the manual's table, from the one that has `start`, begin with these.
pub(super) fn check_table(start: &str, table: &[String]) {
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let from_first_row = manual.lines().skip_while(|line| !line.starts_with(start));
    let written: Vec<_> = from_first_row.take_while(|line| line.starts_with('|')).collect();
    let is_true = written.len() == table.len()
        && written.iter().zip(table).all(|(line, row)| line.starts_with(row));
    assert!(is_true, "the table in docs/algorithms.md should begin:\n{}", table.join("\n"));
}

fn check_manual(columns: usize) {
    check_table("| **barrier**", &table(columns));
}

#[test]
fn the_manual_has_the_costs_up_to_65_ranks() {
    check_manual(4);
}

#[test]
#[ignore = "long: cargo test -p ringbell-collectives --release -- --ignored"]
fn the_manual_has_the_costs_on_thousands_of_ranks() {
    check_manual(SIZES.len());
}
