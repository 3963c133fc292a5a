//! Regions on the model: every byte against a naive copy, and taking one back at any moment.

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, RawBuffer};

use super::{BLANK, Buffer, Job, Sizes};
use crate::base::{Error, Result};
use crate::link::rig::{buffer_ref, exposed_memory};
use crate::link::ring::{Head, Kind, Params};
use crate::protocol::{Action, Notification, RegionKey, RemoteAccess, Request};
use crate::verbs::Atomic;

const SLOT: usize = 6000;
const SLOTS: usize = 6;

impl Job {
    /// At rank 0. The memory must outlive the job, or be out of reach first.
    fn expose(&mut self, memory: &mut [u8], is_writable: bool) -> RegionKey {
        let start = memory.as_mut_ptr().expose_provenance();
        let span = start..start + memory.len();
        let memory = exposed_memory(&self.ranks[0].core.links, span, is_writable);
        self.ranks[0].expose(self.rng.u64(..), memory).unwrap()
    }

    fn access(&mut self, rank: usize, local: &Buffer, access: RemoteAccess) -> Request {
        self.ranks[rank].start_access(0, buffer_ref(&local.raw), access).unwrap()
    }

    /// All of `local`, and as much of the region from `offset` on.
    fn start(&mut self, action: Action, key: RegionKey, offset: usize, local: &Buffer) -> Request {
        let remote = RawBuffer::contiguous((key.address() + offset) as *mut u8, local.len());
        self.access(1, local, RemoteAccess { action, key, remote, notification: None })
    }

    fn run(&mut self, action: Action, key: RegionKey, offset: usize, local: &Buffer) -> Result<()> {
        let request = self.start(action, key, offset, local);
        self.wait(1, request).map(drop)
    }
}

/// `count` pieces of `len` bytes in one slot of a region, in any order.
fn pieces(rng: &mut Rng, slot: usize, count: usize, len: usize) -> Vec<isize> {
    let stride = len + rng.usize(..=SLOT / count.max(1) - len);
    let mut offsets = Vec::from_iter((0..count).map(|it| (slot * SLOT + it * stride) as isize));
    if rng.bool() {
        rng.shuffle(&mut offsets);
    }
    offsets
}

#[test]
fn accesses_of_any_layout_match_a_naive_copy() {
    let (mut direct, mut served) = (0, 0);
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut memory = Vec::from_iter((0..SLOTS * SLOT).map(|_| rng.u8(..)));
        let (mut model, mut job) = (memory.clone(), Job::new(seed, 3, Sizes::tight(rng)));
        let key = job.expose(&mut memory, true);
        for _ in 0..3 {
            let mut started = Vec::new();
            for slot in 0..SLOTS {
                let count = [0, 1, 1, 4, 100][rng.usize(..5)];
                let len = rng.usize(1..=SLOT / count.max(1));
                let (offsets, rank) = (pieces(rng, slot, count, len), rng.usize(1..3));
                let layout = Datatype::hindexed_block(len, &offsets, &Datatype::of(Element::Byte));
                let remote = RawBuffer::new(key.address() as *mut u8, 1, &layout.unwrap()).unwrap();
                let indices = Vec::from_iter(
                    offsets.iter().flat_map(|&start| start as usize..start as usize + len),
                );
                let mut local = Buffer::rows(len, count, rng.usize(..3));
                let (action, mut notification) =
                    ([Action::Read, Action::Write][rng.usize(..2)], None);
                if action == Action::Write {
                    local = local.filled(rng);
                    for (at, &index) in indices.iter().enumerate() {
                        model[index] = local.memory[local.index(at)];
                    }
                    notification = Some(Notification::new(0, slot as i32, &[]));
                }
                let request =
                    job.access(rank, &local, RemoteAccess { action, key, remote, notification });
                started.push((rank, request, action, local, indices));
            }
            for (slot, (rank, request, action, local, indices)) in started.into_iter().enumerate() {
                let mut expected = Buffer::plain(indices.len());
                indices.iter().enumerate().for_each(|(at, &it)| expected.memory[at] = model[it]);
                if action == Action::Write {
                    let receive = job.receive(0, Some(rank), Some(slot as i32), &Buffer::plain(0));
                    job.wait(0, receive.unwrap()).unwrap();
                    let slot = slot * SLOT..(slot + 1) * SLOT;
                    assert!(memory[slot.clone()] == model[slot], "seed {seed}: notified too early");
                }
                job.wait(rank, request).unwrap();
                assert!(local.holds(&expected), "seed {seed}");
            }
        }
        assert!(memory == model, "seed {seed}");
        let counters = job.ranks[1].counters();
        *if counters.remote_reads + counters.remote_writes > 0 {
            &mut direct
        } else {
            &mut served
        } += 1;
    }
    assert!(direct > 10 && served > 10, "{direct} jobs used RDMA, and {served} did not");
}

#[test]
fn a_steady_access_is_one_work_request_and_nothing_at_the_target() {
    let (mut memory, local) = (vec![7; 1 << 20], Buffer::plain(1 << 20));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let (key, _pinned) = (job.expose(&mut memory, true), job.pin(1, &local));
    for action in [Action::Read, Action::Write] {
        job.run(action, key, 0, &local).unwrap();
        let (before, request) = (job.ranks[1].counters(), job.start(action, key, 0, &local));
        for _ in 0..super::MOST_STEPS {
            if job.ranks[1].test(&request) {
                break;
            }
            job.nic.tick();
            job.ranks[1].poll(1);
        }
        job.ranks[1].requests_mut().take(request).unwrap();
        let after = job.ranks[1].counters();
        assert_eq!(after.work_requests, before.work_requests + 1);
        assert_eq!(after.registrations, before.registrations);
    }
}

#[test]
fn a_region_that_is_taken_back_at_any_moment_is_left_alone_and_fails_no_connection() {
    let mut outcomes = [0, 0];
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (mut memory, mut job) = (vec![0; SLOTS * SLOT], Job::new(seed, 2, Sizes::tight(rng)));
        let key = job.expose(&mut memory, true);
        let (mut started, moment) = (Vec::new(), rng.usize(..SLOTS));
        for slot in 0..SLOTS {
            let (local, action) = (Buffer::plain(SLOT), [Action::Read, Action::Write][slot % 2]);
            started.push((job.start(action, key, slot * SLOT, &local), local));
            (0..rng.usize(..[3, 100][seed as usize % 2])).for_each(|_| job.step());
            if slot == moment {
                job.ranks[0].withdraw(&key);
                job.run_until(|ranks| ranks[0].is_out_of_reach(&key));
                memory.fill(1);
            }
        }
        for (slot, (request, local)) in started.into_iter().enumerate() {
            let result = job.wait(1, request);
            assert!(matches!(result, Err(Error::Access(_))) || result.is_ok() && slot <= moment);
            assert!(!local.memory.contains(&1), "seed {seed}");
            outcomes[usize::from(result.is_ok())] += usize::from(slot <= moment);
        }
        assert!(memory.iter().all(|&byte| byte == 1), "seed {seed}");
        job.transfer(1, &Buffer::plain(100).filled(rng), &Buffer::plain(100));
    }
    assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
}

#[test]
fn a_stalled_peer_keeps_no_region_and_loses_its_connection_only_in_the_middle_of_an_access() {
    for is_served in [false, true] {
        let locked_memory = if is_served { 32 << 10 } else { usize::MAX };
        let (mut memory, local) = (vec![0; 1 << 20], Buffer::plain(1 << 20));
        let mut job = Job::new(0, 2, Sizes { locked_memory, ..Sizes::USUAL });
        let key = job.expose(&mut memory, false);
        job.run(Action::Read, key, 0, &Buffer::plain(8)).unwrap();
        let _unfinished = is_served.then(|| job.start(Action::Read, key, 0, &local));
        let only_the_owner_runs = |job: &mut Job| {
            for _ in 0..1000 {
                job.nic.tick();
                job.ranks[0].poll(1);
            }
        };
        only_the_owner_runs(&mut job);
        job.ranks[0].withdraw(&key);
        only_the_owner_runs(&mut job);
        assert!(!job.ranks[0].is_out_of_reach(&key));
        job.ranks[0].stop_waiting_for_peers(&key);
        assert!(job.ranks[0].is_out_of_reach(&key));
        assert_eq!(job.ranks[0].check(0, 1).is_err(), is_served);
        if !is_served {
            assert!(matches!(job.run(Action::Read, key, 0, &local), Err(Error::Access(_))));
        }
    }
}

#[test]
fn a_write_ends_only_once_its_notification_has_gone() {
    let (mut memory, local) = (vec![0; 8], Buffer::plain(8));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let (action, key) = (Action::Write, job.expose(&mut memory, true));
    let remote = RawBuffer::contiguous(key.address() as *mut u8, 8);
    let notification = Some(Notification::new(0, 1, &[7; 20_000]));
    let write = job.access(1, &local, RemoteAccess { action, key, remote, notification });
    (0..2000).for_each(|_| job.step());
    assert!(memory == [BLANK; 8] && !job.ranks[1].test(&write));
    let received = Buffer::plain(20_000);
    let receive = job.receive(0, Some(1), Some(1), &received).unwrap();
    job.wait(1, write).unwrap();
    job.wait(0, receive).unwrap();
    assert!(received.memory[..20_000] == [7; 20_000]);
}

/// The initiator's own checks are above this layer, so these reach the target.
#[test]
fn the_target_refuses_bad_ranges_and_rights_and_serves_on() {
    let (mut memory, mut other) = (vec![0; 100_000], vec![0; 100_000]);
    let mut job = Job::new(0, 2, Sizes { locked_memory: 32 << 10, ..Sizes::USUAL });
    let (writable, read_only) = (job.expose(&mut memory, true), job.expose(&mut other, false));
    let add = Action::Atomic(Atomic::FetchAdd(1));
    for (action, key, offset, len) in [
        (Action::Read, writable, 1, 100_000),
        (Action::Write, writable, 1, 100_000),
        (Action::Write, writable, 99_993, 8),
        (Action::Write, read_only, 0, 50_000),
        (add, read_only, 0, 8),
        (add, writable, 4, 8),
        (add, writable, 0, 16),
        (add, writable, 100_000, 8),
    ] {
        let local = Buffer::plain(len);
        assert!(matches!(job.run(action, key, offset, &local), Err(Error::Access(_))));
        assert!(local.memory.iter().all(|&byte| byte == BLANK));
    }
    assert!(memory.iter().chain(&other).all(|&byte| byte == 0));
    job.run(add, writable, 8, &Buffer::plain(8)).unwrap();
    assert_eq!(memory[8..16], 1_u64.to_ne_bytes());
}

#[test]
fn an_initiator_keeps_to_its_credits_and_one_that_does_not_is_dropped() {
    let (mut memory, add) = (vec![0; 8], Action::Atomic(Atomic::FetchAdd(1)));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let key = job.expose(&mut memory, true);
    let olds = Vec::from_iter((0..500).map(|_| Buffer::plain(8)));
    let requests = Vec::from_iter(olds.iter().map(|old| job.start(add, key, 0, old)));
    for (count, (request, old)) in (0_u64..).zip(requests.into_iter().zip(&olds)) {
        job.wait(1, request).unwrap();
        assert_eq!(old.memory[..8], count.to_ne_bytes());
    }
    // Writes whose bytes never come.
    let write = Head::new(Kind::Access, Params { grant: 2, ..Params::default() });
    for _ in 0..65 {
        let rank = &mut job.ranks[1];
        rank.peers.activate(0).unwrap().send_control(&mut rank.core, write, &[], None);
    }
    job.run_until(|ranks| ranks[0].check(0, 1).is_err());
    assert!(job.ranks[0].check(0, 1).unwrap_err().to_string().contains("too many"));
    assert!(!job.ranks[0].requests().any_pending());
}
