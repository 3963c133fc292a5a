//! Making a window. The first rank of each machine allocates one block for all of them there, so
//! that each maps its neighbours with one call.

use crate::{
    Common, Member, Storage, Window, client::Client, control::Control, epoch::Gate,
    service::Service,
};
use bytemuck::{Pod, Zeroable};
use ringbell_collectives::{Communicator, Error, Result};
use ringbell_transport::{
    self as transport, MemoryRegion, PinGuard, ProgressGuard, SharedMemory, mark_defined,
};
use ringbell_typecache::RawBuffer;
use std::sync::{Arc, Mutex, OnceLock};

/// No system has larger pages by default. A gap that nobody touches takes no memory.
const PART_ALIGNMENT: usize = 64 << 10;

const ALLOCATED: usize = 0;
const SHARED: usize = 1;
const BORROWED: usize = 2;
const DYNAMIC: usize = 3;

/// What each rank asks for.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Wish {
    kind: usize,
    address: usize,
    bytes: usize,
    unit: usize,
    /// 0 or 1.
    contiguous: usize,
}

/// How ranks that do not map a part reach it.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Entrance {
    /// 0 or 1.
    ready: u64,
    address: u64,
    /// Past `u32` if there is none.
    key: u64,
}

/// In the order in which they must be dropped.
#[derive(Default)]
pub(crate) struct Resources {
    moving: Option<ProgressGuard>,
    exposure: Option<MemoryRegion>,
    hold: Option<PinGuard>,
    block: Option<SharedMemory>,
}

impl Resources {
    /// For a window that all its ranks have closed.
    pub fn discard(&mut self) {
        (self.exposure, self.hold) = (None, None);
        if let Some(block) = self.block.take() {
            block.discard();
        }
    }
}

impl Wish {
    fn new(storage: Storage, unit: usize) -> Wish {
        let wish = |kind, bytes| Wish { kind, address: 0, bytes, unit, contiguous: 0 };
        match storage {
            Storage::Allocated { bytes } => wish(ALLOCATED, bytes),
            Storage::Shared { bytes, contiguous } => {
                Wish { contiguous: contiguous.into(), ..wish(SHARED, bytes) }
            }
            Storage::Borrowed { base, bytes } => {
                Wish { address: base.expose_provenance(), ..wish(BORROWED, bytes) }
            }
            Storage::Dynamic => Wish { unit: 1, ..wish(DYNAMIC, usize::MAX) },
        }
    }

    fn check(&self, rank: usize, first: &Wish) -> Result<()> {
        if self.kind != first.kind {
            let what = format!("ranks 0 and {rank} ask for different kinds of window");
            return Err(Error::Mismatch(format!("{what}: make it with the same call on all")));
        }
        if self.unit == 0 {
            return Err(Error::Buffer(format!("rank {rank} gave a unit of 0: give 1 or more")));
        }
        let null = self.kind == BORROWED && self.address == 0 && self.bytes > 0;
        if null || self.address.checked_add(self.bytes).is_none() {
            return Err(Error::Buffer(format!(
                "rank {rank} has no {} bytes at {:#x}: give the window valid memory",
                self.bytes, self.address
            )));
        }
        Ok(())
    }

    fn is_in_block(&self) -> bool {
        matches!(self.kind, ALLOCATED | SHARED)
    }
}

/// Where in a machine's block each of its ranks has its part, and the block's length. The ranks'
/// control words come first.
fn lay_out(wishes: &[Wish], neighbours: &[usize]) -> Option<(Vec<usize>, usize)> {
    let contiguous = wishes.iter().any(|wish| wish.contiguous == 1);
    let alignment = if contiguous { 1 } else { PART_ALIGNMENT };
    let controls = neighbours.len() * Control::bytes(wishes.len());
    let mut end = controls.next_multiple_of(PART_ALIGNMENT);
    let mut starts = Vec::with_capacity(neighbours.len());
    for wish in neighbours.iter().map(|&rank| &wishes[rank]) {
        let start = end.checked_next_multiple_of(alignment)?;
        end = start.checked_add(if wish.is_in_block() { wish.bytes } else { 0 })?;
        starts.push(start);
    }
    isize::try_from(end).is_ok().then_some((starts, end))
}

impl Window {
    /// Collective. What fails on one rank is an error on all.
    ///
    /// # Safety
    /// Borrowed memory stays valid until the window is dropped.
    pub unsafe fn new(parent: &Communicator, storage: Storage, unit: usize) -> Result<Window> {
        let communicator = parent.dup()?;
        let wishes = communicator.allgather_value(Wish::new(storage, unit))?;
        wishes.iter().enumerate().try_for_each(|(rank, wish)| wish.check(rank, &wishes[0]))?;
        let mut window = Window::unopened(communicator, &wishes);

        let endpoint = window.endpoint();
        let machine = |rank: usize| endpoint.machine_of(window.members[rank].job_rank);
        let here = endpoint.machine_of(endpoint.rank());
        let neighbours: Vec<_> = (0..wishes.len()).filter(|&rank| machine(rank) == here).collect();
        let spans_machines = neighbours.len() < wishes.len();
        if spans_machines && wishes[0].kind == SHARED {
            return Err(Error::Members(
                "a shared window needs its ranks on one machine: split the communicator by machine"
                    .into(),
            ));
        }
        let served =
            spans_machines || window.dynamic || !wishes[0].is_in_block() && wishes.len() > 1;

        let prepared = window.map_block(&wishes, &neighbours)?.and_then(|()| {
            // SAFETY: the block is the window's, and the caller vouches for borrowed memory.
            unsafe { window.open_own_part(served, spans_machines) }
        });
        let key = window.resources.exposure.as_ref().map_or(u64::MAX, |open| open.key().into());
        let address = window.own().address as u64;
        // From here on, the others may have a window even if this rank gets an error.
        *window.closed.get_mut() = false;
        let ready = prepared.is_ok().into();
        let entrances = window.communicator.allgather_value(Entrance { ready, address, key })?;
        if let Some(rank) = entrances.iter().position(|entrance| entrance.ready == 0) {
            *window.closed.get_mut() = true;
            prepared?;
            return Err(lacks_memory(rank));
        }
        for (member, entrance) in window.members.iter_mut().zip(entrances) {
            if !member.mapped {
                member.address = entrance.address as usize;
                member.key = entrance.key.try_into().ok();
            }
        }
        if served {
            let service = Box::new(Service::new(&window));
            let mut worker = window.endpoint().lock();
            let request = worker.spawn(service);
            worker.detach(request, None);
        }
        Ok(window)
    }

    fn unopened(communicator: Communicator, wishes: &[Wish]) -> Window {
        let member = |(wish, job_rank): (&Wish, usize)| Member {
            gate: Gate::default(),
            mapped: false,
            address: wish.address,
            bytes: wish.bytes,
            unit: wish.unit,
            key: None,
            control: None,
            job_rank,
        };
        Window {
            members: wishes.iter().zip(communicator.group().job_ranks()).map(member).collect(),
            polls: 0.into(),
            stored: false.into(),
            dynamic: wishes[0].kind == DYNAMIC,
            closed: true.into(),
            epochs: Mutex::default(),
            common: Arc::new(Common {
                client: Mutex::new(Client::new(communicator.context())),
                exposed: Mutex::default(),
                stopped: false.into(),
                service: OnceLock::new(),
            }),
            resources: Resources::default(),
            communicator,
        }
    }

    /// Collective. The inner error is this rank's alone, and the others have yet to hear of it.
    fn map_block(&mut self, wishes: &[Wish], neighbours: &[usize]) -> Result<Result<()>> {
        let (endpoint, host) = (self.communicator.endpoint(), neighbours[0]);
        let layout = lay_out(wishes, neighbours).ok_or_else(Error::overflow);
        let hosted = (host == self.communicator.rank()).then(|| -> Result<SharedMemory> {
            let (_, bytes) = layout.as_ref().map_err(Error::clone)?;
            Ok(endpoint.allocate_shared(*bytes, neighbours.len() - 1)?)
        });
        let handle = hosted.iter().flatten().find_map(SharedMemory::handle).unwrap_or_default();
        let handle = self.communicator.allgather_value(handle)?[host];
        let map = || {
            let (starts, _) = layout?;
            let block = match hosted {
                Some(memory) => memory?,
                None if handle == [0; 2] => return Err(lacks_memory(host)),
                None => endpoint.lock().map(self.members[host].job_rank, handle)?,
            };
            let block = self.resources.block.insert(block).as_ptr();
            for (seat, (&rank, start)) in neighbours.iter().zip(starts).enumerate() {
                let member = &mut self.members[rank];
                let words = block.wrapping_add(seat * Control::bytes(wishes.len()));
                // SAFETY: the block is new and lasts as long as the window, whose service stops
                // when that is dropped.
                member.control = Some(unsafe { Control::new(words, wishes.len()) });
                if wishes[rank].is_in_block() {
                    (member.mapped, member.address) = (true, block.expose_provenance() + start);
                }
            }
            Ok(())
        };
        Ok(map())
    }

    /// # Safety
    /// This rank's part stays valid until the window is dropped.
    unsafe fn open_own_part(&mut self, served: bool, spans_machines: bool) -> Result<()> {
        let endpoint = self.communicator.endpoint();
        if served && self.members.len() > 1 {
            self.resources.moving = Some(endpoint.keep_progressing()?);
        }
        if self.dynamic {
            return Ok(());
        }
        let own = &mut self.members[self.communicator.rank()];
        let in_block = std::mem::replace(&mut own.mapped, true);
        let span = own.address..own.address + own.bytes;
        crate::enter(&self.common.exposed).insert(span.start, span.end);
        let part = RawBuffer::contiguous(span.start as *mut u8, span.len());
        mark_defined(&part, 0..part.len());
        if spans_machines {
            // SAFETY: the caller's promise; and the resources are dropped with the window. Only a
            // part in our own block is held: a program may free its memory before the window.
            unsafe {
                self.resources.exposure = endpoint.expose(span);
                self.resources.hold = in_block.then(|| endpoint.hold(&part));
            }
        }
        Ok(())
    }
}

fn lacks_memory(rank: usize) -> Error {
    transport::Error::Resource(format!(
        "rank {rank} could not set up its part of the window: see its error, or ask for less memory"
    ))
    .into()
}
