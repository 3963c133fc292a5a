//! Any collective, on any layout, against what a plain loop over the ranks gives.

use crate::*;
use ringbell_collectives::Blocks;

/// Fills gaps and unused buffers, and must stay there.
const BLANK: u64 = 0x5a5a_5a5a_5a5a_5a5a;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}
use Kind::*;

pub const KINDS: [Kind; 11] = [
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
];

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub kind: Kind,
    pub algorithm: Algorithm,
    pub form: Form,
    pub count: usize,
    pub root: usize,
    pub in_place: bool,
    pub varying: bool,
    /// Whether to use a function of the user's that does not commute.
    pub ordered: bool,
    /// A bit for each rank whose items have gaps between them.
    pub strided: u64,
    pub seed: u64,
}

/// Composes the maps x ↦ a x + b that the two halves of each item stand for.
pub fn compose(left: u64, right: u64) -> u64 {
    let (a, b, c, d) = ((left >> 32) as u32, left as u32, (right >> 32) as u32, right as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(a.wrapping_mul(d).wrapping_add(b))
}

/// Blocks of items in memory.
#[derive(Clone, PartialEq)]
pub struct Array {
    pub memory: Vec<u64>,
    stride: usize,
    pub counts: Vec<usize>,
    starts: Vec<isize>,
}

impl Array {
    /// Scattered blocks go backwards, with a gap before each.
    pub fn new(counts: Vec<usize>, stride: usize, scattered: bool) -> Array {
        let (mut starts, mut end) = (vec![0; counts.len()], 0);
        for index in 0..counts.len() {
            let block = if scattered { counts.len() - 1 - index } else { index };
            starts[block] = (end + usize::from(scattered)) as isize;
            end = starts[block] as usize + counts[block];
        }
        Array { memory: vec![BLANK; (end + 1) * stride], stride, counts, starts }
    }

    pub fn fill(&mut self, block: usize, item: impl Fn(usize) -> u64) {
        for index in 0..self.counts[block] {
            self.memory[(self.starts[block] as usize + index) * self.stride] = item(index);
        }
    }

    pub fn first<'a>(&self, base: *mut u8, datatype: &'a Datatype) -> Data<'a> {
        Data { base, count: self.counts[0], datatype }
    }

    pub fn blocks<'a>(
        &'a self,
        base: *mut u8,
        datatype: &'a Datatype,
        varying: bool,
    ) -> Blocks<'a> {
        match varying {
            true => Blocks::Varying {
                base,
                counts: &self.counts,
                displacements: &self.starts,
                datatype,
            },
            false => Blocks::Even(self.first(base, datatype)),
        }
    }
}

impl Trial {
    pub fn random(
        kind: Kind,
        algorithm: Algorithm,
        size: usize,
        most: usize,
        random: &mut fastrand::Rng,
    ) -> Trial {
        Trial {
            kind,
            algorithm,
            form: FORMS[random.usize(..3)],
            count: [0, 1, random.usize(..20), random.usize(..=most), most][random.usize(..5)],
            root: random.usize(..size),
            in_place: random.bool(),
            varying: random.bool()
                && matches!(kind, ReduceScatter | Gather | Scatter | Allgather | Alltoall),
            ordered: random.bool(),
            strided: random.u64(..) & random.u64(..),
            seed: random.u64(..),
        }
    }

    pub fn item(&self, rank: usize, block: usize, index: usize) -> u64 {
        let place = (rank << 48 | block << 32 | index) as u64;
        (self.seed ^ place).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) | 1 << 32
    }

    /// The items of the block that passes between two ranks.
    fn count(&self, from: usize, to: usize) -> usize {
        let key = match self.kind {
            _ if !self.varying => return self.count,
            Gather | Allgather => from,
            Alltoall if self.in_place => from + to,
            Alltoall => from + 2 * to,
            _ => to,
        };
        self.count * ((key + self.root) % 3) / 2
    }

    /// This rank's input, its output as it starts, and its output as it should end.
    fn arrays(&self, size: usize, rank: usize, stride: usize, in_place: bool) -> [Array; 3] {
        let (kind, root) = (self.kind, self.root);
        let one = |count| Array::new(vec![count], stride, false);
        let many = |count: &dyn Fn(usize) -> usize| {
            Array::new(
                (0..size).map(count).collect(),
                stride,
                self.varying && kind != ReduceScatter,
            )
        };
        let scatters = matches!(kind, Scatter | Alltoall | ReduceScatter);
        let mut input =
            if scatters { many(&|to| self.count(rank, to)) } else { one(self.count(rank, root)) };
        (0..input.counts.len())
            .for_each(|block| input.fill(block, |index| self.item(rank, block, index)));
        let gathers = matches!(kind, Gather | Allgather | Alltoall);
        let mut output = if gathers {
            many(&|from| self.count(from, rank))
        } else {
            one(self.count(root, rank))
        };
        match kind {
            Gather | Allgather if in_place => output.fill(rank, |index| self.item(rank, 0, index)),
            Scatter | Barrier => {}
            _ if in_place => output = input.clone(),
            _ => {}
        }

        let (mut expected, block) = (output.clone(), if scatters { rank } else { 0 });
        let reduce = |ranks: usize, index| {
            let items = (0..ranks).map(|from| self.item(from, block, index));
            items.reduce(if self.ordered { compose } else { u64::wrapping_add }).unwrap()
        };
        match kind {
            Barrier => {}
            Gather | Reduce if rank != root => {}
            Scatter if in_place => {}
            Exscan if rank == 0 => {}
            Broadcast | Scatter => expected.fill(0, |index| self.item(root, block, index)),
            Gather | Allgather | Alltoall => (0..size)
                .for_each(|from| expected.fill(from, |index| self.item(from, block, index))),
            Scan => expected.fill(0, |index| reduce(rank + 1, index)),
            Exscan => expected.fill(0, |index| reduce(rank, index)),
            Reduce | Allreduce | ReduceScatter => {
                expected.counts[0] = self.count(root, rank);
                expected.fill(0, |index| reduce(size, index));
            }
        }
        [input, output, expected]
    }

    /// Panics if the call succeeds with a wrong result, or changes what it should not.
    pub fn check(&self, comm: &Communicator) -> Result<()> {
        let Trial { kind, root, varying, .. } = *self;
        let (size, rank) = (comm.size(), comm.rank());
        let in_place = match kind {
            Broadcast => rank == root,
            Reduce | Gather | Scatter => self.in_place && rank == root,
            _ => self.in_place,
        };
        let stride = 1 + (self.strided >> (rank % 64) & 1) as usize;
        let datatype = &Datatype::resized(0, 8 * stride as isize, &U64).unwrap();
        let [mut input, mut output, expected] = self.arrays(size, rank, stride, in_place);
        let original = input.clone();
        let (from, into) =
            (input.memory.as_mut_ptr().cast::<u8>(), output.memory.as_mut_ptr().cast::<u8>());

        let function = ordered_op(compose);
        let op = if self.ordered {
            Reducer::User { op: &function, token: stride }
        } else {
            Reducer::Builtin(Op::Sum)
        };
        let operands = Operands {
            send: (!in_place).then_some(from),
            recv: into,
            count: self.count,
            datatype,
            op,
        };
        let (send, recv) =
            (input.blocks(from, datatype, varying), output.blocks(into, datatype, varying));
        let [own_input, own_output] = [input.first(from, datatype), output.first(into, datatype)]
            .map(|own| (!in_place).then_some(own));
        let call = match kind {
            Barrier => Call::Barrier,
            Broadcast => Call::Broadcast { data: output.first(into, datatype), root },
            Reduce => Call::Reduce { operands, root },
            Allreduce => Call::Allreduce(operands),
            ReduceScatter => {
                Call::ReduceScatter { operands, counts: varying.then_some(&input.counts) }
            }
            Scan => Call::Scan(operands),
            Exscan => Call::Exscan(operands),
            Gather => Call::Gather {
                send: own_input,
                recv: (rank == root).then_some(recv),
                root,
                varying,
            },
            Scatter => Call::Scatter {
                send: (rank == root).then_some(send),
                recv: own_output,
                root,
                varying,
            },
            Allgather => Call::Allgather { send: own_input, recv },
            Alltoall => Call::Alltoall { send: (!in_place).then_some(send), recv },
        };
        perform(comm, &call, self.algorithm, self.form)?;
        let wrong = output.memory.iter().zip(&expected.memory).position(|(got, due)| got != due);
        assert_eq!(wrong, None, "a wrong item on rank {rank} of {size}: {self:?}");
        assert!(input == original, "the input of rank {rank} of {size} changed: {self:?}");
        Ok(())
    }
}
