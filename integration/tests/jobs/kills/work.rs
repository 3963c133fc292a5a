//! What the ranks do until one is killed. All that a call delivers with success is checked.

use fastrand::Rng;
use ringbell::op::Sum;
use ringbell::{
    Any, Communicator, Datatype, InPlace, Operation, Plain, Result, Signal, View, Window,
};
use ringbell_integration::Link;

pub(super) const KINDS: usize = 6;

/// One kind of work. All ranks make the same choices.
pub(super) struct Round<'a> {
    world: &'a Communicator,
    number: usize,
    rng: Rng,
    /// In items.
    longest: usize,
    next: usize,
    last: usize,
}

impl<'a> Round<'a> {
    pub(super) fn new(world: &'a Communicator, link: Link, seed: u64, number: usize) -> Self {
        let (rank, size) = (world.rank(), world.size());
        let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);
        let rng = Rng::with_seed(seed << 32 | number as u64);
        Self { world, number, rng, longest: link.pick(200_000, 20_000), next, last }
    }

    pub(super) fn run(mut self) -> Result<()> {
        let kinds: [fn(&mut Self) -> Result<()>; KINDS] = [
            Self::eager,
            Self::long,
            Self::layouts,
            Self::collectives,
            Self::communicators,
            Self::windows,
        ];
        (0..3).try_for_each(|_| kinds[self.number % KINDS](&mut self))
    }

    /// What a rank has to give in this round. No item is 0.
    fn items(&self, rank: usize, len: usize) -> Vec<u64> {
        let first = (self.number as u64 + 1) << 32 | (rank as u64) << 24;
        (first..).take(len).collect()
    }

    fn own(&self, len: usize) -> Vec<u64> {
        self.items(self.world.rank(), len)
    }

    /// As often short as long.
    fn length(&mut self) -> usize {
        let most = self.longest >> self.rng.u32(..14);
        self.rng.usize(1..=most)
    }

    fn eager(&mut self) -> Result<()> {
        let (world, tag) = (self.world, self.number as i32);
        let lengths: Vec<_> = (0..self.longest / 5000).map(|_| self.length().min(3000)).collect();
        let data = self.own(3000);
        world.scope(|scope| {
            for &len in &lengths {
                scope.send(&data[..len], self.next, tag)?;
            }
            for &len in &lengths {
                let mut room = vec![0_u64; len];
                match self.rng.bool() {
                    true => world.recv(&mut room, Any, tag)?,
                    false => world.recv(&mut room, self.last, tag)?,
                };
                assert!(room == self.items(self.last, len));
            }
            Ok(())
        })
    }

    fn long(&mut self) -> Result<()> {
        let (world, len) = (self.world, self.rng.usize(self.longest / 10..self.longest));
        let (mut plain, mut shared) =
            ([self.own(len), vec![0; len]], [world.allocate(len)?, world.allocate(len)?]);
        shared[0].copy_from_slice(&plain[0]);
        let ([plain_data, plain_room], [shared_data, shared_room]) = (&mut plain, &mut shared);
        let data: &[u64] = if self.rng.bool() { plain_data } else { shared_data };
        let room: &mut [u64] = if self.rng.bool() { plain_room } else { shared_room };
        world.send_recv(data, self.next, room, self.last, self.number as i32)?;
        assert!(*room == self.items(self.last, len));
        Ok(())
    }

    /// Every other row is sent, into every third.
    fn layouts(&mut self) -> Result<()> {
        let row = self.rng.choice([1, 7, 512, self.longest / 8]).unwrap();
        let rows = self.longest / 4 / row;
        let every =
            |step: usize| Datatype::vector(rows, row, (step * row) as isize, &u64::datatype());
        let (data, mut room) = (self.own(2 * rows * row), vec![0_u64; 3 * rows * row]);
        let (from, into) = (View::new(&data, &every(2)?), &mut View::new(&mut room, &every(3)?));
        self.world.send_recv(&from, self.next, into, self.last, self.number as i32)?;
        for (got, sent) in
            room.chunks(3 * row).zip(self.items(self.last, data.len()).chunks(2 * row))
        {
            assert!(got[..row] == sent[..row] && got[row..].iter().all(|&item| item == 0));
        }
        Ok(())
    }

    fn collectives(&mut self) -> Result<()> {
        let (world, size) = (self.world, self.world.size());
        let (len, root) = (self.length(), self.rng.usize(..size));
        let mut data = self.own(len);
        world.broadcast(&mut data, root)?;
        assert!(data == self.items(root, len));

        let len = self.length();
        let mut sum = self.own(len);
        match self.rng.bool() {
            true => world.allreduce(&mut sum, Sum)?,
            false => sum = world.start(Operation::allreduce(InPlace, sum, Sum))?.wait()?.0.1,
        }
        let first: u64 = (0..size).map(|rank| self.items(rank, 1)[0]).sum();
        assert!(sum.into_iter().eq((first..).step_by(size).take(len)));

        let len = self.length().div_ceil(size);
        let mut blocks = vec![0; size * len];
        world.run(Operation::alltoall(&self.own(size * len), &mut blocks))?;
        for (rank, block) in blocks.chunks(len).enumerate() {
            assert!(*block == self.items(rank, size * len)[world.rank() * len..][..len]);
        }

        let len = self.length();
        let received = world.sparse_exchange([(self.next, self.own(len))])?;
        assert!(received == [(self.last, self.items(self.last, len))]);
        world.barrier()
    }

    fn windows(&mut self) -> Result<()> {
        let len = self.length();
        match self.rng.bool() {
            true => self.epochs(self.world.window(2 * len + 1)?, len),
            false => self.epochs(self.world.window_over(vec![0; 2 * len + 1])?, len),
        }
    }

    /// A part has room for a peer's items, room for those of a lock's holder, and a signal.
    fn epochs<M>(&self, window: Window<u64, M>, len: usize) -> Result<()> {
        let (mut room, world) = (vec![0; len], self.world);
        window.fence()?;
        window.put(&self.own(len), self.next, 0)?;
        window.fence()?;
        assert!(window.local().to_vec()[..len] == self.items(self.last, len));
        window.get(&mut room, self.next, 0)?;
        assert!(room == self.own(len));
        window.fence()?;

        window.post(&[self.next])?;
        window.start(&[self.last])?;
        window.put(&self.own(len), self.last, 0)?;
        window.complete()?;
        window.wait()?;
        assert!(window.local().to_vec()[..len] == self.items(self.next, len));

        // What a holder left half written when it died, nobody may take for whole.
        for turn in 0..4 {
            let lock = window.lock(0)?;
            window.get(&mut room, 0, len)?;
            assert!(room.iter().all(|&item| item == room[0]));
            window.put(&vec![(turn * world.size() + world.rank()) as u64; len], 0, len)?;
            lock.unlock()?;
        }
        world.barrier()?;

        let lock = window.lock_all()?;
        window.put_signal(&self.own(len), self.next, 0, 2 * len, Signal::Add(1))?;
        window.wait_until(2 * len, 1..)?;
        assert!(window.local().to_vec()[..len] == self.items(self.last, len));
        lock.unlock()?;
        window.free().map(drop)
    }

    /// Enough calls on a new one that its ranks set up their shared segment.
    fn communicators(&mut self) -> Result<()> {
        let parity = self.world.rank() % 2;
        let half = self.world.split(Some(parity as i64), 0)?.unwrap();
        for _ in 0..self.longest / 10_000 {
            let mut all = vec![0; half.size()];
            half.run(Operation::allgather(&self.own(1), &mut all))?;
            assert!(
                all.into_iter().eq((0..half.size()).map(|at| self.items(2 * at + parity, 1)[0]))
            );
        }
        Ok(())
    }
}
