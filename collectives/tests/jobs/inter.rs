//! Inter-communicators: their collectives against plain loops over the other group, and their faults.

use crate::{
    model::{Kind::*, *},
    *,
};
use ringbell_collectives::{Bridge, Error};

/// Joins the first `boundary` ranks, in reverse, to the others. Also returns whether this is of those.
fn divide(world: &Communicator, boundary: usize) -> (Communicator, bool) {
    let is_first = world.rank() < boundary;
    let key = if is_first { -1 } else { 1 } * world.rank() as i64;
    let local = world.split(Some(is_first.into()), key).unwrap().unwrap();
    let remote_leader = if is_first { world.size() - 1 } else { 0 };
    let bridge = Bridge { communicator: world, remote_leader, tag: 3 };
    (local.create_inter(local.size() - 1, Some(bridge)).unwrap(), is_first)
}

/// A trial on two groups, as one rank sees it. The seed's lowest bit is the root's side.
struct Side {
    trial: Trial,
    side: usize,
    rank: usize,
    /// Of side 0 and of side 1.
    sizes: [usize; 2],
}

impl Side {
    fn item(&self, side: usize, rank: usize, block: usize, index: usize) -> u64 {
        self.trial.item(2 * rank + side, block, index)
    }

    /// The items that rank `from` of `side` gives to rank `to` of the other.
    fn count(&self, side: usize, from: usize, to: usize) -> usize {
        let Trial { kind, count, varying, seed, .. } = self.trial;
        let one_way = count * ((seed >> (1 + 2 * side)) as usize % 3) / 2;
        match kind {
            Allgather | Gather if varying => one_way * (from % 3),
            Alltoall | Scatter if varying => one_way * ((from + 2 * to) % 3),
            Allgather | Alltoall => one_way,
            _ => count,
        }
    }

    /// How this group cuts the result of a reduce-scatter.
    fn shares(&self) -> Vec<usize> {
        let (size, each) = (self.sizes[self.side], self.trial.count * self.sizes[1 - self.side]);
        let mut shares = vec![each; size];
        if self.trial.varying {
            shares[0] = 0;
            shares[size - 1] += each;
        }
        shares
    }

    /// The input, the output as it starts, and the output as it should end.
    fn arrays(&self, stride: usize, root: usize) -> [Array; 3] {
        let Side { trial, side, rank, .. } = *self;
        let (kind, other, peers) = (trial.kind, 1 - side, self.sizes[1 - side]);
        let one = |count| Array::new(vec![count], stride, false);
        let many = |count: &dyn Fn(usize) -> usize| {
            Array::new((0..peers).map(count).collect(), stride, trial.varying)
        };
        let (scatters, gathers) =
            (matches!(kind, Scatter | Alltoall), matches!(kind, Gather | Allgather | Alltoall));
        let mut input = match kind {
            ReduceScatter => one(self.shares().iter().sum()),
            _ if scatters => many(&|to| self.count(side, rank, to)),
            _ => one(self.count(side, rank, 0)),
        };
        (0..input.counts.len())
            .for_each(|block| input.fill(block, |index| self.item(side, rank, block, index)));
        let source = root.min(peers - 1);
        let output = match kind {
            Broadcast if root == Communicator::ROOT => input.clone(),
            ReduceScatter => one(self.shares()[rank]),
            _ if gathers => many(&|from| self.count(other, from, rank)),
            _ => one(self.count(other, source, rank)),
        };

        let (mut expected, block) = (output.clone(), if scatters { rank } else { 0 });
        let reduce = |index| {
            let items = (0..peers).map(|from| self.item(other, from, 0, index));
            items.reduce(if trial.ordered { compose } else { u64::wrapping_add }).unwrap()
        };
        match kind {
            Gather | Reduce if root != Communicator::ROOT => {}
            Broadcast | Scatter if root < peers => {
                expected.fill(0, |index| self.item(other, root, block, index))
            }
            Gather | Allgather | Alltoall => (0..peers)
                .for_each(|from| expected.fill(from, |index| self.item(other, from, block, index))),
            Reduce | Allreduce => expected.fill(0, reduce),
            ReduceScatter => {
                let start: usize = self.shares()[..rank].iter().sum();
                expected.fill(0, |index| reduce(start + index));
            }
            _ => {}
        }
        [input, output, expected]
    }

    fn check(&self, inter: &Communicator) {
        let Trial { kind, varying, form, seed, .. } = self.trial;
        let root_side = seed as usize % 2;
        let root = match self.trial.root % self.sizes[root_side] {
            root if root_side != self.side => root,
            root if root == self.rank => Communicator::ROOT,
            _ => Communicator::NOT_ROOT,
        };
        let stride = 1 + (self.trial.strided >> (inter.endpoint().rank() % 64) & 1) as usize;
        let datatype = &Datatype::resized(0, 8 * stride as isize, &U64).unwrap();
        let [mut input, mut output, expected] = self.arrays(stride, root);
        let original = input.clone();
        let [from, into] = [&mut input, &mut output].map(|it| it.memory.as_mut_ptr().cast::<u8>());

        let (function, shares) = (ordered_op(compose), self.shares());
        let op = match self.trial.ordered {
            true => Reducer::User { op: &function, token: stride },
            false => Reducer::Builtin(Op::Sum),
        };
        let (count, send) = (output.counts[0], Some(from.cast_const()));
        let operands = Operands { send, recv: into, count, datatype, op };
        let (send, recv) =
            (input.blocks(from, datatype, varying), output.blocks(into, datatype, varying));
        let (own_input, own_output) = (input.first(from, datatype), output.first(into, datatype));
        let call = match kind {
            Barrier => Call::Barrier,
            Broadcast => Call::Broadcast { data: own_output, root },
            Reduce => Call::Reduce { operands, root },
            Allreduce => Call::Allreduce(operands),
            ReduceScatter => Call::ReduceScatter { operands, counts: varying.then_some(&shares) },
            Gather => Call::Gather { send: Some(own_input), recv: Some(recv), root, varying },
            Scatter => Call::Scatter { send: Some(send), recv: Some(own_output), root, varying },
            Allgather => Call::Allgather { send: Some(own_input), recv },
            Alltoall => Call::Alltoall { send: Some(send), recv },
            Scan | Exscan => {
                let refused = perform(inter, &Call::Scan(operands), Algorithm::Tuned, form);
                return assert!(matches!(refused, Err(Error::NotIntra)));
            }
        };
        let Side { trial, side, rank, sizes } = self;
        let place = format!("rank {rank} of side {side} of {sizes:?}: {trial:?}");
        perform(inter, &call, Algorithm::Tuned, form).expect(&place);
        assert!(output.memory == expected.memory, "a wrong item on {place}");
        assert!(input == original, "the input changed on {place}");
    }
}

fn trials(sizes: [usize; 2], rounds: usize, most: usize, settings: &[(&str, &str)]) {
    job_with(sizes[0] + sizes[1], settings, |world| {
        let (inter, is_first) = divide(world, sizes[0]);
        let mut random = fastrand::Rng::with_seed((sizes[0] << 8 | sizes[1]) as u64);
        for kind in KINDS.repeat(rounds) {
            let trial = Trial::random(kind, Algorithm::Tuned, world.size(), most, &mut random);
            Side { trial, side: usize::from(!is_first), rank: inter.rank(), sizes }.check(&inter);
        }
        world.endpoint().finish().unwrap();
    });
}

#[test]
fn collectives_between_two_groups_match_the_model() {
    for sizes in [[1, 1], [1, 4], [3, 2], [4, 7]] {
        trials(sizes, 12, 1500, &[]);
    }
    // More ranks than one round of messages reaches.
    trials([34, 2], 2, 200, &[]);
    trials([3, 2], 6, 300, &[("CHECK", "1")]);
    trials([5, 2], 4, 300, &[("REPRODUCIBLE", "1")]);
}

#[test]
fn long_vectors_travel_in_segments() {
    job(6, |world| {
        let ((inter, is_first), mut random) = (divide(world, 4), fastrand::Rng::with_seed(5));
        for kind in [Broadcast, Reduce, Allreduce].repeat(3) {
            let trial = Trial::random(kind, Algorithm::Tuned, 6, 0, &mut random);
            let (trial, side) = (Trial { count: 70_001, ..trial }, usize::from(!is_first));
            Side { trial, side, rank: inter.rank(), sizes: [4, 2] }.check(&inter);
        }
    });
}

#[test]
fn reproducible_sums_are_those_of_the_other_group_alone() {
    job_with(8, &[("REPRODUCIBLE", "1")], |world| {
        let (inter, is_first) = divide(world, 5);
        let local = world.split(Some(is_first.into()), inter.rank() as i64).unwrap().unwrap();
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let mut own = Vec::from_iter((0..64).map(|_| random.f64() * 1e3f64.powf(random.f64())));
        let (mut got, mut due) = (own.clone(), own.clone());
        let send = Some(own.as_ptr().cast());
        run(&inter, &Call::Allreduce(Operands { send, ..in_place(&mut got, &F64, Op::Sum) }))
            .unwrap();
        run(&local, &Call::Allreduce(in_place(&mut own, &F64, Op::Sum))).unwrap();
        let send = Some(own.as_ptr().cast());
        run(&inter, &Call::Allreduce(Operands { send, ..in_place(&mut due, &F64, Op::Max) }))
            .unwrap();
        assert_eq!(got, due);
    });
}

#[test]
fn groups_that_disagree_get_an_error() {
    for check in ["0", "1"] {
        job_with(4, &[("CHECK", check)], |world| {
            let (inter, is_first) = divide(world, 2);
            let (input, mut output) = ([1u64; 3], [0u64; 3]);
            let whole = in_place(&mut output, &U64, Op::Sum);
            let count = if is_first { 2 } else { 3 };
            let operands = Operands { send: Some(input.as_ptr().cast()), count, ..whole };
            let error = run(&inter, &Call::Allreduce(operands)).unwrap_err();
            assert!(error.to_string().contains("disagree"), "{error}");
            assert_eq!(sum(world, 1), 4);
        });
    }
}

#[test]
fn a_leader_with_bad_arguments_fails_the_call_for_its_group() {
    job(3, |world| {
        for (remote_leader, cause) in [(7, "rank 7"), (2, "in the local group")] {
            let bridge = Bridge { communicator: world, remote_leader, tag: 0 };
            let error = world.create_inter(1, Some(bridge)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        // Rank 1 is in both groups, which only their leaders can find out.
        let [low, high] = [0, 1].map(|start| world.strided(start, 1, 2).unwrap());
        for (local, leader, remote_leader) in [(low, 0, 2), (high, 1, 0)] {
            let bridge = Bridge { communicator: world, remote_leader, tag: 0 };
            if let Some(local) = local {
                assert!(matches!(local.create_inter(leader, Some(bridge)), Err(Error::Members(_))));
            }
        }
    });
}

#[test]
fn survivors_agree_and_shrink_in_their_groups() {
    let all_have_joined = std::sync::Barrier::new(5);
    job_with(5, &[("KEEP_GOING", "1")], |world| {
        let (inter, is_first) = divide(world, 2);
        let mut flags = !(1 << world.rank());
        inter.agree(&mut flags).unwrap();
        assert_eq!(!flags, if is_first { 0b11100 } else { 0b00011 });
        all_have_joined.wait();
        if world.rank() == 3 {
            return world.endpoint().abandon("on purpose");
        }
        assert!(inter.barrier().is_err());
        inter.revoke();
        let rest = inter.shrink().unwrap();
        assert!(inter.dup().is_err());
        assert!(inter.failed_group().unwrap().job_ranks().eq([3]));
        assert!(rest.peers().job_ranks().eq(if is_first { [2, 4] } else { [1, 0] }));
        let merged = rest.merge(is_first).unwrap();
        assert_eq!(merged.allgather_value(world.rank()).unwrap(), [2, 4, 1, 0]);
    });
}
