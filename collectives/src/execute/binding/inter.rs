//! Binds a call on an inter-communicator. Arguments that do not count on a rank are not looked at.

use super::{Binding, RankInfo};
use crate::{
    Blocks, Call, Communicator, Data, Error, Reducer, Result, algorithm::Operation,
    algorithms::Sides, choice::Summary, execute::stream::Stream,
};

impl Binding {
    /// As [`Binding::bind`]. The summary numbers the root through both groups, and has a length
    /// that both know: that of the vector, or of one block each way.
    pub fn bind_inter(&mut self, call: &Call, info: RankInfo, sides: &Sides) -> Result<Summary> {
        let (operation, peers) = (call.operation(), sides.remote.len());
        let is_root = call.root() == Some(Communicator::ROOT);
        let root = match call.root() {
            None => 0,
            Some(Communicator::ROOT) => sides.local.start + info.rank,
            Some(Communicator::NOT_ROOT) => sides.size(),
            Some(root) if root < peers => sides.remote.start + root,
            Some(root) => return Err(Error::Root { root, size: peers }),
        };
        self.release();
        let mut summary = Summary { operation, root, regular: true, ..Summary::default() };
        (self.is_vector, self.contributors) = (!operation.has_blocks(), peers);
        (self.reads_output, self.writes_output) = (false, true);
        self.skips_empty = operation == Operation::Alltoallv;
        if root == sides.size() {
            return Ok(summary);
        }
        if let Some(operands) = call.operands() {
            self.function.set(operands)?;
            summary.ordered =
                matches!(operands.op, Reducer::User { op, .. } if !op.is_commutative());
        }
        let (input, output) = (&mut self.input, &mut self.output);
        let bytes = match call {
            Call::Barrier => 0,
            Call::Broadcast { data, .. } => {
                (self.reads_output, self.writes_output) = (is_root, !is_root);
                one(output, Some(*data))?
            }
            Call::Reduce { operands, .. } if is_root => {
                one(output, Some(operands.at(operands.recv, operands.count)))?
            }
            Call::Reduce { operands, .. } | Call::Allreduce(operands) => {
                let (send, count) = (apart(operands.send)?, operands.count);
                if operation == Operation::Allreduce {
                    output.set(operands.at(operands.recv, count))?;
                }
                one(input, Some(operands.at(send, count)))?
            }
            Call::ReduceScatter { operands, counts } => {
                apart(operands.send)?;
                self.reduce_scatter(operands, *counts, info)?;
                self.input.len
            }
            Call::Gather { send, recv, varying, .. } => {
                summary.regular = !varying;
                if is_root { many(output, *recv, peers, *varying)? } else { one(input, *send)? }
            }
            Call::Scatter { send, recv, varying, .. } => {
                summary.regular = !varying;
                if is_root { many(input, *send, peers, *varying)? } else { one(output, *recv)? }
            }
            Call::Allgather { send, recv } => {
                summary.regular = recv.is_even();
                one(input, *send)?.max(many(output, Some(*recv), peers, true)?)
            }
            Call::Alltoall { send, recv } => {
                summary.regular = !self.skips_empty;
                many(input, *send, peers, true)?.max(many(output, Some(*recv), peers, true)?)
            }
            Call::Scan(_) | Call::Exscan(_) => return Err(Error::NotIntra),
            Call::NeighbourAllgather { .. } | Call::NeighbourAlltoall { .. } => {
                return Err(Error::NoTopology);
            }
        };
        summary.bytes = if summary.regular { bytes } else { 0 };
        Ok(summary)
    }
}

fn apart<T>(buffer: Option<T>) -> Result<T> {
    let cause = "nothing works in place on an inter-communicator: pass two buffers";
    buffer.ok_or_else(|| Error::Buffer(cause.into()))
}

/// Binds one block, and returns its length.
fn one(stream: &mut Stream, data: Option<Data>) -> Result<usize> {
    stream.set(apart(data)?)?;
    Ok(stream.len)
}

/// Binds a block for each of the `peers`, and returns the length of the first.
fn many(stream: &mut Stream, all: Option<Blocks>, peers: usize, may_vary: bool) -> Result<usize> {
    let all = apart(all)?;
    if !may_vary && !all.is_even() {
        return Err(super::needs_varying_form());
    }
    stream.set_blocks(&all, peers)?;
    Ok(stream.len_of(0..1))
}
