//! Making a window. The first rank of each machine allocates one block for all ranks there, so that
//! each of them maps all the parts with one call.

use crate::{
    Common, Member, Storage, Window, client::Client, control::Control, device::RemoteWords,
    epoch::AccessState, inbox::Inboxes, memory::Exposed, service::Service,
};
use bytemuck::{Pod, Zeroable};
use ringbell_collectives::{Communicator, Error, Result};
use ringbell_transport::{
    self as transport, MemoryRegion, PinGuard, ProgressGuard, RemoteKey, SharedMemory,
};
use std::sync::{Arc, Mutex, OnceLock};

/// No system has larger pages by default. A gap that nobody touches takes no memory.
const PART_ALIGNMENT: usize = 64 << 10;

const ALLOCATED: usize = 0;
const SHARED: usize = 1;
const BORROWED: usize = 2;
const DYNAMIC: usize = 3;

/// The arguments that one rank has given.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Configuration {
    kind: usize,
    address: usize,
    bytes: usize,
    unit: usize,
    /// 0 or 1.
    contiguous: usize,
}

/// What follows from the configurations of all ranks.
pub(crate) struct Plan {
    configs: Vec<Configuration>,
    /// The ranks on this machine.
    pub local_ranks: Vec<usize>,
    /// Whether some accesses go as commands, so that each rank needs a service.
    pub served: bool,
    pub spans_machines: bool,
}

impl Plan {
    /// Whether the owner of a part here applies the updates of all ranks, since no other maps it.
    pub fn locks_every_update(&self) -> bool {
        self.served && (self.local_ranks.len() == 1 || !self.configs[0].is_in_block())
    }

    pub fn has_inboxes(&self) -> bool {
        self.served && !self.spans_machines && self.configs[0].kind == BORROWED
    }

    /// The length of one rank's lock words, and of any inboxes after them.
    pub fn header_bytes(&self) -> usize {
        Control::bytes(self.configs.len()) + usize::from(self.has_inboxes()) * size_of::<Inboxes>()
    }
}

/// What a rank needs to access a part that it does not map.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct RemoteRegion {
    /// 1 if the rank has set up its part, else 0.
    ready: u64,
    address: u64,
    /// 1 if the part is registered with `key`, else 0.
    is_registered: u64,
    key: RemoteKey,
    /// The address of the lock words if the rank's device does atomics on them, else 0.
    words: u64,
    words_key: RemoteKey,
}

/// What a window owns, in the order in which it must be dropped.
#[derive(Default)]
pub(crate) struct Resources {
    pub progress: Option<ProgressGuard>,
    pub region: Option<MemoryRegion>,
    pub words: Option<MemoryRegion>,
    pub pin: Option<PinGuard>,
    pub block: Option<SharedMemory>,
}

impl Resources {
    /// Frees the memory at once. All ranks must have closed the window.
    pub fn discard(&mut self) {
        (self.region, self.words, self.pin) = (None, None, None);
        if let Some(block) = self.block.take() {
            block.discard();
        }
    }
}

impl Configuration {
    fn new(storage: Storage, unit: usize) -> Configuration {
        let config = |kind, bytes| Configuration { kind, address: 0, bytes, unit, contiguous: 0 };
        match storage {
            Storage::Allocated { bytes } => config(ALLOCATED, bytes),
            Storage::Shared { bytes, contiguous } => {
                Configuration { contiguous: contiguous.into(), ..config(SHARED, bytes) }
            }
            Storage::Borrowed { base, bytes } => {
                Configuration { address: base.expose_provenance(), ..config(BORROWED, bytes) }
            }
            Storage::Dynamic => Configuration { unit: 1, ..config(DYNAMIC, usize::MAX) },
        }
    }

    fn check(&self, rank: usize, first: &Configuration) -> Result<()> {
        if self.kind != first.kind {
            let what = format!("ranks 0 and {rank} ask for different kinds of window");
            return Err(Error::Mismatch(format!("{what}: make it with the same call on all")));
        }
        if self.unit == 0 {
            return Err(Error::Buffer(format!(
                "rank {rank} gave a displacement unit of 0: give 1 or more"
            )));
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

/// The offset of each local rank's part in the machine's block, and the block's length. The lock
/// words and inboxes of all local ranks come first.
fn lay_out(plan: &Plan) -> Option<(Vec<usize>, usize)> {
    let Plan { configs, local_ranks, .. } = plan;
    let contiguous = configs.iter().any(|config| config.contiguous == 1);
    let alignment = if contiguous { 1 } else { PART_ALIGNMENT };
    let mut end = (local_ranks.len() * plan.header_bytes()).next_multiple_of(PART_ALIGNMENT);
    let mut starts = Vec::with_capacity(local_ranks.len());
    for config in local_ranks.iter().map(|&rank| &configs[rank]) {
        let start = end.checked_next_multiple_of(alignment)?;
        end = start.checked_add(if config.is_in_block() { config.bytes } else { 0 })?;
        starts.push(start);
    }
    isize::try_from(end).is_ok().then_some((starts, end))
}

impl Window {
    /// The first step of [`Window::new`]: the ranks compare their configurations. Collective.
    pub(crate) fn negotiate(
        parent: &Communicator,
        storage: Storage,
        unit: usize,
    ) -> Result<(Window, Plan)> {
        let communicator = parent.dup()?;
        let configs = communicator.allgather_value(Configuration::new(storage, unit))?;
        configs
            .iter()
            .enumerate()
            .try_for_each(|(rank, config)| config.check(rank, &configs[0]))?;
        let window = Window::unopened(communicator, &configs);

        let endpoint = window.endpoint();
        let machine = |rank: usize| endpoint.machine_of(window.members[rank].job_rank);
        let here = endpoint.machine_of(endpoint.rank());
        let local_ranks: Vec<_> =
            (0..configs.len()).filter(|&rank| machine(rank) == here).collect();
        let spans_machines = local_ranks.len() < configs.len();
        if spans_machines && configs[0].kind == SHARED {
            return Err(Error::Members(
                "a shared window needs its ranks on one machine: split the communicator by machine"
                    .into(),
            ));
        }
        let served =
            spans_machines || window.dynamic || !configs[0].is_in_block() && configs.len() > 1;
        Ok((window, Plan { configs, local_ranks, served, spans_machines }))
    }

    /// The last step: the ranks exchange their remote regions and start their services. `prepared`
    /// says how the steps between went on this rank. Collective.
    pub(crate) fn open(mut self, plan: &Plan, prepared: Result<()>) -> Result<Window> {
        let key = self.resources.region.as_ref().map(MemoryRegion::key);
        let (is_registered, key) = (key.is_some().into(), key.unwrap_or_default());
        let (ready, address) = (prepared.is_ok().into(), self.own().address as u64);
        let words = self.own().control.zip(self.resources.words.as_ref());
        let (words, words_key) =
            words.map(|(it, region)| (it.address() as u64, region.key())).unwrap_or_default();
        // From here on, other ranks may have a window even if this rank gets an error.
        *self.closed.get_mut() = false;
        let regions = self.communicator.allgather_value(RemoteRegion {
            ready,
            address,
            is_registered,
            key,
            words,
            words_key,
        })?;
        if let Some(rank) = regions.iter().position(|region| region.ready == 0) {
            *self.closed.get_mut() = true;
            prepared?;
            return Err(lacks_memory(rank));
        }
        for (member, region) in self.members.iter_mut().zip(regions) {
            if !member.mapped {
                (member.address, member.key) =
                    (region.address as usize, (region.is_registered == 1).then_some(region.key));
            }
            if let Some(control) = &mut member.control {
                control.has_device = region.words != 0;
                *member.guarded.get_mut() = control.has_device || control.locks_every_update;
            } else if region.words != 0 {
                let (address, key) = (region.words as usize, region.words_key);
                member.words = Some(RemoteWords { address, key });
            }
        }
        if plan.served {
            let service = self.endpoint().spawn(Box::new(Service::new(&self)));
            self.endpoint().detach(service, None);
        }
        Ok(self)
    }

    fn unopened(communicator: Communicator, configs: &[Configuration]) -> Window {
        let member = |(config, job_rank): (&Configuration, usize)| Member {
            access: AccessState::default(),
            mapped: false,
            address: config.address,
            bytes: config.bytes,
            unit: config.unit,
            key: None,
            control: None,
            inboxes: None,
            words: None,
            locked_by_device: false.into(),
            guarded: false.into(),
            job_rank,
        };
        Window {
            members: configs.iter().zip(communicator.group().job_ranks()).map(member).collect(),
            polls: 0.into(),
            stored: false.into(),
            dynamic: configs[0].kind == DYNAMIC,
            borrowed: !configs[0].is_in_block(),
            fences: 0.into(),
            inbox_copy: Mutex::default(),
            closed: true.into(),
            epochs: Mutex::default(),
            locking_all: Mutex::default(),
            common: Arc::new(Common {
                client: Mutex::new(Client::new(
                    communicator.context(),
                    communicator.group().clone(),
                )),
                exposed: Exposed::default(),
                stopped: false.into(),
                service: OnceLock::new(),
            }),
            resources: Resources::default(),
            communicator,
        }
    }

    /// Maps this machine's block. Collective. The inner error is local: other ranks do not know of
    /// it yet.
    pub(crate) fn map_block(&mut self, plan: &Plan) -> Result<Result<()>> {
        let Plan { configs, local_ranks, .. } = plan;
        let (endpoint, host) = (self.communicator.endpoint(), local_ranks[0]);
        let layout = lay_out(plan).ok_or_else(Error::overflow);
        let hosted = (host == self.communicator.rank()).then(|| -> Result<SharedMemory> {
            let (_, bytes) = layout.as_ref().map_err(Error::clone)?;
            Ok(endpoint.allocate_shared(*bytes, local_ranks.len() - 1)?)
        });
        let handle = hosted.iter().flatten().find_map(SharedMemory::handle).unwrap_or_default();
        let handle = self.communicator.allgather_value(handle)?[host];
        let map = || {
            let (starts, _) = layout?;
            let block = match hosted {
                Some(memory) => memory?,
                None if handle == [0; 2] => return Err(lacks_memory(host)),
                None => endpoint.map(self.members[host].job_rank, handle)?,
            };
            let block = self.resources.block.insert(block).as_ptr();
            for (&rank, start) in local_ranks.iter().zip(starts) {
                if configs[rank].is_in_block() {
                    let member = &mut self.members[rank];
                    (member.mapped, member.address) = (true, block.expose_provenance() + start);
                }
            }
            Ok(())
        };
        Ok(map())
    }
}

fn lacks_memory(rank: usize) -> Error {
    transport::Error::Resource(format!(
        "rank {rank} could not set up its part of the window: see its error, or ask for less memory"
    ))
    .into()
}
