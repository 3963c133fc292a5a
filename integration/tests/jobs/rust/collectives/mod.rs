//! Every collective operation in every form, against what plain loops over all ranks' inputs give.

mod modes;
mod moves;
mod reductions;

use std::cell::Cell;

use ringbell::{Algorithm, Communicator, ErrorKind, Operation, Owned, Result};
use ringbell_integration::{Job, Link, on_every_link};

use super::as_rank;

on_every_link!(every_operation_holds_in_every_form, every_algorithm_holds);

/// Jobs of many sizes, on one machine and posing as several.
fn jobs(link: Link) -> Vec<Job> {
    let posed = |ranks, each| link.job(ranks).env("RINGBELL_RANKS_PER_MACHINE", each);
    let mut jobs = vec![link.job(3)];
    if link == Link::Shm {
        jobs.extend([1, 2, 5, 8].map(|ranks| link.job(ranks)));
        jobs.extend([posed(5, "2"), posed(8, "3"), posed(3, "1")]);
    }
    jobs
}

/// Item `at` of what `rank` brings.
fn item(rank: usize, at: usize) -> u64 {
    (((rank as u64 + 1) << 32) + at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}

fn items(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| item(rank, at)).collect()
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Blocking,
    Scoped,
    Owning,
    Persistent,
}

/// One way to carry out all the operations.
struct Trial<'a> {
    world: &'a Communicator,
    form: Form,
    algorithm: Algorithm,
    /// Items in a typical block.
    len: usize,
    /// How many operations the algorithm has served.
    served: Cell<usize>,
}

/// Carries out `Operation::$name` as the trial says, and checks what `$recv` then holds.
macro_rules! check {
    ($trial:expr, $name:ident($send:expr, $recv:expr $(, $more:expr)*) == $expected:expr) => {{
        use $crate::rust::collectives::{Form, IntoItems};
        let (trial, send, mut recv) = ($trial, $send, $recv);
        let (world, algorithm) = (trial.world, trial.algorithm);
        let outcome = match trial.form {
            Form::Blocking | Form::Scoped => {
                let operation = ringbell::Operation::$name(&send, &mut recv $(, $more)*).using(algorithm);
                match trial.form {
                    Form::Blocking => world.run(operation).map(drop),
                    _ => world.scope(|scope| scope.start(operation).map(drop)),
                }
                .map(|()| recv)
            }
            _ => trial.own(ringbell::Operation::$name(send, recv $(, $more)*)).map(|(_, recv)| recv),
        };
        trial.judge(stringify!($name($send, $recv)), outcome.map(IntoItems::into_items), $expected)?;
    }};
}
use check;

/// A receive buffer, in whatever wrapping.
trait IntoItems {
    fn into_items(self) -> Vec<u64>;
}

impl IntoItems for Vec<u64> {
    fn into_items(self) -> Vec<u64> {
        self
    }
}

impl<S: IntoItems> IntoItems for ringbell::Blocks<S> {
    fn into_items(self) -> Vec<u64> {
        self.into_inner().into_items()
    }
}

impl<S: IntoItems> IntoItems for ringbell::View<S> {
    fn into_items(self) -> Vec<u64> {
        self.into_inner().into_items()
    }
}

impl Trial<'_> {
    fn own<B: Owned>(&self, operation: Operation<B>) -> Result<B> {
        let operation = operation.using(self.algorithm);
        if let Form::Persistent = self.form {
            let mut persistent = self.world.persist(operation)?;
            persistent.start()?;
            return Ok(persistent.into_buffers()?);
        }
        Ok(self.world.start(operation)?.wait()?.0)
    }

    fn judge(&self, what: &str, outcome: Result<Vec<u64>>, expected: Vec<u64>) -> Result<()> {
        let Trial { form, algorithm, len, .. } = self;
        match outcome {
            Err(error)
                if error.kind() == ErrorKind::Algorithm && *algorithm != Algorithm::Tuned => {}
            outcome => {
                let got =
                    outcome.inspect_err(|_| eprintln!("{what}, {form:?}, {algorithm}, {len}"))?;
                assert!(got == expected, "{what} is wrong: {form:?}, {algorithm}, {len} items");
                self.served.set(self.served.get() + 1);
            }
        }
        Ok(())
    }

    /// Returns how many operations the algorithm served.
    fn run(world: &Communicator, form: Form, algorithm: Algorithm, len: usize) -> Result<usize> {
        let trial = Trial { world, form, algorithm, len, served: Cell::new(0) };
        moves::rooted(&trial)?;
        moves::among_all(&trial)?;
        reductions::builtin(&trial)?;
        reductions::custom(&trial)?;
        Ok(trial.served.get())
    }
}

const FORMS: [Form; 4] = [Form::Blocking, Form::Scoped, Form::Owning, Form::Persistent];

fn every_operation_holds_in_every_form(link: Link) {
    for job in jobs(link).into_iter().chain([link.job(3).env("RINGBELL_CHECK", "1")]) {
        job.run(|link| {
            as_rank(|world| {
                // Ranks in another order than the job's.
                let reversed = world.split(Some(0), -(world.rank() as i64))?.unwrap();
                let lengths = link.pick([9000, 600, 5000, 1], [5000, 1, 600, 0]);
                for (form, len) in FORMS.into_iter().zip(lengths) {
                    Trial::run(&reversed, form, Algorithm::Tuned, len)?;
                    for &len in link.pick(&[0, 1, 7, 600][..], &[7]) {
                        Trial::run(world, form, Algorithm::Tuned, len)?;
                    }
                }
                Ok(())
            })
        });
    }
}

fn every_algorithm_holds(link: Link) {
    for job in jobs(link) {
        job.run(|link| {
            as_rank(|world| {
                for (&algorithm, form) in Algorithm::ALL.iter().zip(FORMS.into_iter().cycle()) {
                    let served = Trial::run(world, Form::Blocking, algorithm, 3)?;
                    // It needs all the ranks on one machine.
                    let optional = algorithm == Algorithm::SharedMemory
                        && world.split_by_machine()?.size() < world.size();
                    assert!(served > 0 || optional, "{algorithm} serves no operation");
                    if link == Link::Shm {
                        Trial::run(world, form, algorithm, 1100)?;
                    }
                }
                Ok(())
            })
        });
    }
}
