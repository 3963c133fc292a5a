//! A random rank is killed at a random moment. No launcher is there to end the others: each must
//! get an error by itself, and until then only right data.

mod survivors;
mod work;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::{sleep, spawn};
use std::time::Duration;
use std::{env, fs};

use fastrand::Rng;
use ringbell::{Communicator, Result};
use ringbell_integration::sim::Fabric;
use ringbell_integration::{Link, Outcome, argument, on_every_link};
use rustix::process::{Signal, getpid, kill_process};
use tempfile::TempDir;

use crate::launcher::plain::Plain;
use work::{KINDS, Round};

on_every_link!(a_few_trials);

fn a_few_trials(link: Link) {
    trials(link, 0..link.pick(KINDS as u64 + 2, 2));
}

#[test]
#[ignore = "long: a minute or two"]
fn all_trials_on_shm() {
    trials(Link::Shm, seeds(200));
}

#[test]
#[ignore = "long: a minute"]
fn all_trials_on_tcp() {
    trials(Link::Tcp, seeds(20));
}

#[test]
#[ignore = "long: and it needs an RDMA device"]
fn all_trials_on_verbs() {
    trials(Link::Verbs, seeds(20));
}

/// `FIRST_SEED` chooses others.
fn seeds(count: u64) -> Range<u64> {
    let first = env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + count
}

/// What the test and its ranks all draw from the seed.
#[derive(Debug)]
struct Trial {
    seed: u64,
    ranks: usize,
    victim: usize,
    /// The kind of work in which the fuse is lit. With none, it is lit before the rank joins.
    kind: Option<usize>,
    /// How often that kind has come by then.
    lap: usize,
    fuse: Duration,
    /// The job starts from variables, and not through an allgather of ours.
    plain: bool,
    setting: (&'static str, &'static str),
}

impl Trial {
    fn new(link: Link, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (ranks, kind) = (rng.usize(2..=link.pick(6, 4)), seed as usize % (KINDS + 1));
        let kind = (kind < KINDS).then_some(kind);
        let longest = if kind.is_some() { 3000 >> rng.u32(..6) } else { 8000 };
        let settings = [
            ("RINGBELL_RING_SIZE", "16k"),
            ("RINGBELL_RANKS_PER_MACHINE", "2"),
            ("RINGBELL_PROGRESS_THREAD", "1"),
            ("RINGBELL_CORES", "64"),
            ("RINGBELL_UNEXPECTED_LIMIT", "0"),
            ("RINGBELL_GATHER_MIN", "1k"),
        ];
        Self {
            seed,
            ranks,
            victim: rng.usize(..ranks),
            kind,
            lap: rng.usize(..link.pick(6, 2)),
            fuse: Duration::from_micros(
                rng.u64(..longest) * if link == Link::Verbs { 30 } else { 1 },
            ),
            plain: seed > KINDS as u64 && rng.u8(..if kind.is_some() { 8 } else { 2 }) == 0,
            setting: rng.choice(settings).unwrap(),
        }
    }

    fn run(&self, link: Link) -> Vec<Outcome> {
        let (folder, plain) = (TempDir::new().unwrap(), self.plain.then(|| Plain::new(self.ranks)));
        let fabric = Fabric::default();
        let start = |rank| {
            let job = match &plain {
                Some(plain) => plain
                    .rank_on(link, rank)
                    .env("RINGBELL_START_TIMEOUT", if link == Link::Verbs { "30" } else { "5" }),
                None => link.job(1).without_launcher().fabric(&fabric),
            };
            let job = job.env(self.setting.0, self.setting.1).arg(self.seed).arg(rank);
            job.arg(folder.path().display()).any_status().start(as_rank)
        };
        let mut ranks: Vec<_> = (0..self.ranks).map(start).collect();
        let victim = ranks.remove(self.victim).finish();
        fs::write(folder.path().join("dead"), "").unwrap();
        let mut outcomes: Vec<_> = ranks.into_iter().map(|rank| rank.finish()).collect();
        outcomes.insert(self.victim, victim);
        outcomes
    }

    fn judge(&self, outcomes: &[Outcome]) {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let all = outcomes.iter().map(Outcome::to_string).collect::<String>();
        let mut names_the_victim = false;
        for (rank, outcome) in outcomes.iter().enumerate() {
            // Rank 0 of a plain job ends a rank that is slow to act on its error.
            let ended = self.plain && outcome.stderr.contains("ends with its job");
            let sound = match outcome.status {
                _ if rank == self.victim => {
                    outcome.status == 137 || outcome.stdout.contains("cannot join")
                }
                0 => outcome.stdout.contains("cannot join") || outcome.stdout.contains(&host),
                status => status == 1 && ended,
            };
            assert!(sound, "rank {rank} in {self:?}\n{all}");
            let said = format!("{}{}", outcome.stdout, outcome.stderr);
            names_the_victim |=
                rank != self.victim && said.contains(&format!("rank {} ", self.victim));
        }
        assert!(names_the_victim, "{self:?}\n{all}");
    }
}

fn trials(link: Link, seeds: Range<u64>) {
    for seed in seeds {
        let trial = Trial::new(link, seed);
        let outcomes = trial.run(link);
        trial.judge(&outcomes);
        println!("{trial:?}");
        outcomes.iter().for_each(|outcome| print!("{}", outcome.stdout));
    }
}

fn as_rank(link: Link) {
    let (trial, rank) = (Trial::new(link, argument(0)), argument::<usize>(1));
    let folder = argument::<PathBuf>(2);
    let light_fuse = |now: bool| {
        let fuse = trial.fuse;
        (now && rank == trial.victim).then(|| {
            spawn(move || {
                sleep(fuse);
                kill_process(getpid(), Signal::KILL).unwrap();
            })
        });
    };
    light_fuse(trial.kind.is_none());
    let world = match join(&trial, rank, &folder) {
        Ok(world) => world,
        Err(error) => return println!("  {rank}: {error}"),
    };
    let error = (0..).find_map(|number| {
        light_fuse(trial.kind == Some(number % KINDS) && number / KINDS == trial.lap);
        Round::new(&world, link, trial.seed, number).run().err()
    });
    println!("  {rank}: {}", error.unwrap());
    let _ = world.finish();
}

/// Files carry the allgather, which fails if the victim dies before it has done its part.
fn join(trial: &Trial, rank: usize, folder: &Path) -> Result<Communicator> {
    if trial.plain {
        return ringbell::init();
    }
    let mut calls = 0;
    ringbell::init_with(rank, trial.ranks, |mine: &[u8], all: &mut [u8]| {
        calls += 1;
        let file = |rank| folder.join(format!("{calls}-{rank}"));
        fs::write(file(rank), mine).unwrap();
        for (rank, part) in all.chunks_mut(mine.len().max(1)).enumerate() {
            while fs::metadata(file(rank)).map_or(true, |file| file.len() < mine.len() as u64) {
                if folder.join("dead").exists() {
                    return Err(format!("rank {} has died", trial.victim));
                }
                sleep(Duration::from_micros(200));
            }
            part.copy_from_slice(&fs::read(file(rank)).unwrap());
        }
        Ok(())
    })
}
