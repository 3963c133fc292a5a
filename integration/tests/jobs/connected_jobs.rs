//! Separately started jobs that meet at a port. `c/connected.c` has the checks of the C library.

use std::{fs, thread};

use ringbell::op::Sum;
use ringbell::{Communicator, ErrorKind, InterCommunicator, Operation};
use ringbell_integration::sim::Fabric;
use ringbell_integration::{Job, Link, argument, until};
use tempfile::TempDir;

const KILLED: i32 = 137;

/// With no launcher if it has one rank.
fn job(link: Link, ranks: usize, fabric: &Fabric) -> Job {
    let job = link.job(ranks).fabric(fabric).env("RINGBELL_INTERFACE", "lo");
    if ranks == 1 { job.without_launcher() } else { job }
}

/// The last guest is in Rust.
fn serve_all_clients(link: Link, servers: usize, workers: usize) {
    let (fabric, folder) = (Fabric::default(), TempDir::new().unwrap());
    let run = |role: &str, ranks, status| {
        let job = job(link, ranks, &fabric).arg(folder.path().display()).arg(role);
        job.fails_with(status).run_c("connected");
        fs::write(folder.path().join(format!("{role}-ended")), "").unwrap();
    };
    thread::scope(|jobs| {
        let all = [("server", servers, 0), ("worker", workers, KILLED), ("victim", 2, KILLED)];
        let others = [("guest", 1, 0), ("latecomer", 2, 0)];
        for (role, ranks, status) in all.into_iter().chain(others) {
            jobs.spawn(move || run(role, ranks, status));
        }
        let file = folder.path().join("for-guests");
        job(link, 1, &fabric).arg("client").arg(file.display()).run(|_| {
            let ((_world, inter), mut sum) = (meet().unwrap(), [0]);
            inter.run(Operation::broadcast(&mut [7_i32], InterCommunicator::ROOT)).unwrap();
            inter.run(Operation::allreduce(&[0], &mut sum, Sum)).unwrap();
            assert_eq!(sum, [7 * inter.remote_size() as i32]);
            inter.disconnect().unwrap();
        });
    });
}

mod a_server_works_with_its_clients_in_turn_and_outlives_them {
    use super::{Link, serve_all_clients};

    #[test]
    fn shm() {
        serve_all_clients(Link::Shm, 2, 3);
    }

    #[test]
    fn tcp() {
        serve_all_clients(Link::Tcp, 2, 2);
    }

    #[test]
    fn sim() {
        serve_all_clients(Link::Sim, 2, 2);
    }

    #[test]
    fn with_no_launcher() {
        serve_all_clients(Link::Shm, 1, 1);
    }
}

/// The arguments are the role, and the file for the port's name.
fn meet() -> ringbell::Result<(Communicator, InterCommunicator)> {
    let (world, file) = (ringbell::init().unwrap(), argument::<String>(1));
    let inter = if argument::<String>(0) == "server" {
        let port = (world.rank() == 0).then(|| world.open_port().unwrap());
        port.iter().for_each(|port| fs::write(&file, format!("{}\n", port.name())).unwrap());
        world.accept(port.as_ref(), 0)
    } else {
        let name = || fs::read_to_string(&file).unwrap_or_default();
        until(|| name().ends_with('\n'));
        world.connect(&name(), 0)
    };
    Ok((world, inter?))
}

fn run_both(jobs: [Job; 2], body: fn(Link)) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("port");
    let start = |(job, role): (Job, &str)| job.arg(role).arg(file.display()).start(body);
    for job in Vec::from_iter(jobs.into_iter().zip(["server", "client"]).map(start)) {
        job.finish();
    }
}

/// Neither job needs more than shared memory for itself, and the client's rules that out.
#[test]
fn a_job_opens_the_link_that_another_needs() {
    for link in [Link::Tcp, Link::Sim] {
        let fabric = Fabric::default();
        let server = job(link, 2, &fabric).env("RINGBELL_LINK", "");
        run_both([server, job(link, 1, &fabric)], |link| {
            let (world, inter) = meet().unwrap();
            let (is_client, mut sums) = (world.size() == 1, vec![1_usize; 50_000]);
            let all = inter.merge(is_client).unwrap();
            assert_eq!(all.link_to(if is_client { 0 } else { 2 }).unwrap(), link.name());
            all.allreduce(&mut sums, Sum).unwrap();
            assert!(sums.iter().all(|&sum| sum == 3));

            // Only a revocation from the other job can end the servers' wait.
            inter.barrier().unwrap();
            if is_client {
                all.revoke();
            }
            assert_eq!(all.recv(&mut sums, 2, 0).unwrap_err().kind(), ErrorKind::Revoked);
            drop(all);
            inter.disconnect().unwrap();
            world.finish().unwrap();
        });
    }
}

#[test]
fn jobs_whose_collectives_would_differ_are_refused() {
    let fabric = Fabric::default();
    let [server, client] = [2, 1].map(|ranks| job(Link::Shm, ranks, &fabric));
    run_both([server, client.env("RINGBELL_CHECK", "1")], |_| {
        let error = meet().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Port);
        assert!(error.to_string().contains("CHECK=true"), "{error}");
    });
}

#[test]
fn a_group_that_fails_to_join_another_fails_the_call_there_too() {
    let fabric = Fabric::default();
    run_both([2, 1].map(|ranks| job(Link::Shm, ranks, &fabric)), |_| {
        let (world, inter) = meet().unwrap();
        let is_client = world.size() == 1;
        let (all, local) = (inter.merge(is_client).unwrap(), world.dup().unwrap());
        let join = |local| InterCommunicator::new(local, 0, &all, if is_client { 0 } else { 2 }, 0);
        all.barrier().unwrap();
        if !is_client {
            local.revoke();
        }
        let error = join(&local).unwrap_err();
        assert!(error.to_string().contains("revoked"), "{error}");
        // The leaders are still in step.
        join(&world).unwrap().barrier().unwrap();
    });
}
