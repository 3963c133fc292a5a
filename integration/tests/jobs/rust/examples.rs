//! The examples do what they say.

use ringbell_integration::{Link, on_every_link};

on_every_link!(hello_goes_round, heat_is_the_serial_loop, sort_and_cg_pass_their_own_checks);

fn hello_goes_round(link: Link) {
    let hello = env!("CARGO_BIN_EXE_hello");
    link.job(3).run_program(hello).assert_stdout("rank 0 of 3 heard from rank 2");
    link.job(1)
        .without_launcher()
        .run_program(hello)
        .assert_stdout("rank 0 of 1 heard from rank 0");
}

/// The last two lines that `heat` must print, from a loop with no ghost cells and no ranks.
fn serial([nx, ny, nz]: [i64; 3], steps: usize) -> String {
    let cells: Vec<_> = (0..nx * ny * nz).map(|i| (i / (ny * nz), i / nz % ny, i % nz)).collect();
    let mut field: Vec<_> =
        cells.iter().map(|(x, y, z)| ((7 * x + 13 * y + 29 * z) % 101) as f64).collect();
    let (mut step, mut residual) = (0, f64::INFINITY);
    while step < steps && residual >= 1e-9 {
        let u = |x: i64, y: i64, z: i64| {
            let inside = (0..nx).contains(&x) && (0..ny).contains(&y) && (0..nz).contains(&z);
            if inside { field[((x * ny + y) * nz + z) as usize] } else { 0.0 }
        };
        let updated = |&(x, y, z): &(i64, i64, i64)| {
            let along_x = u(x - 1, y, z) + u(x + 1, y, z);
            let along_y = u(x, y - 1, z) + u(x, y + 1, z);
            let along_z = u(x, y, z - 1) + u(x, y, z + 1);
            u(x, y, z) + 0.1 * (along_x + along_y + along_z - 6.0 * u(x, y, z))
        };
        let next: Vec<f64> = cells.iter().map(updated).collect();
        residual = next.iter().zip(&field).map(|(new, old)| (new - old).abs()).fold(0.0, f64::max);
        (field, step) = (next, step + 1);
    }
    let hashes = field
        .iter()
        .zip((1u64..).step_by(2))
        .map(|(value, odd)| (value.to_bits() ^ (value.to_bits() >> 32)).wrapping_mul(odd));
    let checksum = hashes.fold(0, u64::wrapping_add);
    format!("step {step} residual {residual:e}\nchecksum {checksum:016x}\n")
}

fn heat_is_the_serial_loop(link: Link) {
    let heat = env!("CARGO_BIN_EXE_heat");
    let check = |job: ringbell_integration::Job, expected: &str| {
        let printed = job.run_program(heat).stdout;
        assert!(printed.ends_with(expected), "printed:\n{printed}\nexpected:\n{expected}");
    };
    let small = serial([30, 25, 20], 50);
    check(link.job(1).without_launcher(), &small);
    for &ranks in link.pick(&[1, 2, 3, 4, 5, 6, 7, 8][..], &[2, 4]) {
        check(link.job(ranks), &small);
    }
    // Faces long enough for a rendezvous; uneven cuts; fewer cells than ranks, which converge early.
    let shapes = [(2, [3, 150, 301], 3), (8, [7, 5, 3], 20), (5, [2, 1, 9], 200)];
    for (ranks, cells, steps) in shapes {
        check(link.job(ranks).args(cells).arg(steps), &serial(cells, steps));
    }
}

fn sort_and_cg_pass_their_own_checks(link: Link) {
    let sort = (env!("CARGO_BIN_EXE_sort"), "sorted 100000 keys");
    let cg = (env!("CARGO_BIN_EXE_cg"), "solved for 576 unknowns");
    for (program, words) in [sort, cg] {
        link.job(3).run_program(program).assert_stdout(words);
        if link == Link::Shm {
            for job in [link.job(1).without_launcher(), link.job(1), link.job(4)] {
                job.run_program(program).assert_stdout(words);
            }
            // Some ranks have no data, or all.
            for size in [0, 2] {
                link.job(5).arg(size).run_program(program).assert_stdout("serial");
            }
        }
    }
}

#[test]
fn an_error_from_main_reads_as_a_sentence() {
    let job = || Link::Shm.job(1).without_launcher().fails_with(1);
    let heat = env!("CARGO_BIN_EXE_heat");
    job().arg("big").run_program(heat).assert_stderr("Error: usage: heat");
    let mistyped = job().env("RINGBELL_LNIK", "shm").run_program(heat);
    mistyped.assert_stderr("Error: RINGBELL_LNIK is not a setting");
}
