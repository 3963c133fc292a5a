//! What the ranks tell each other through the launcher, so that any can call any other.
//!
//! Only rank 0 reads what all have said, and shares its conclusion. So start-up takes a number of
//! reads in proportion to the ranks, and all fail together, with the same words.

mod forecast;
mod map;
mod placement;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bincode::{Decode, Encode};

use crate::base::{LinkChoice, LinkKind, Settings};
use crate::connect::{Contact, Control, Listener, Secret, interfaces};
use crate::job::launch::{Bootstrap, Launcher};
use crate::link::Links;
use crate::memory::locked_memory_limit;
use crate::verbs::Device;
pub use forecast::Forecast;
use map::{Card, Map};
pub(crate) use placement::Placement;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_SHARED: usize = 1 << 28;

#[derive(Clone, Copy)]
enum Round {
    Cards,
    Map,
    /// This and the next are held only in a job that needs more than shared memory.
    Networks,
    Link,
    Chain,
}

/// What a rank has towards other machines, or why it does not.
#[derive(Encode, Decode)]
struct Network {
    contact: Result<Contact, String>,
    device: Result<(), String>,
}

/// Where the contacts of the other ranks are found.
pub(crate) enum Directory {
    Cards(Arc<Launcher>),
    Networks(Arc<Launcher>),
    /// All the ranks are in this process.
    Local(Vec<Contact>),
}

impl Directory {
    pub(crate) fn contact(&self, rank: usize) -> Result<Contact, String> {
        match self {
            Self::Cards(launcher) => Ok(read::<Card>(launcher, Round::Cards, rank)?.contact),
            Self::Networks(launcher) => read::<Network>(launcher, Round::Networks, rank)?.contact,
            Self::Local(contacts) => Ok(contacts[rank].clone()),
        }
    }

    pub(crate) fn mourn(&self, rank: usize, cause: &str) {
        if let Self::Cards(launcher) | Self::Networks(launcher) = self {
            launcher.on_peer_failed(rank, cause);
        }
    }
}

/// A rank that can call the others. In a job of one rank there is no control plane.
pub(crate) struct Member {
    pub(crate) links: Arc<Links>,
    pub(crate) control: Option<Control>,
}

impl Member {
    /// Collective.
    pub(crate) fn join(launcher: &Bootstrap, settings: Settings) -> Result<Self, String> {
        let mut listener = Listener::bind().map_err(cannot_listen)?;
        share(launcher, Round::Cards, Card::new(&settings, listener.contact.clone()))?;
        let map: Map = conclude(launcher, Round::Map, || {
            Map::draw((0..launcher.size).map(|rank| read(launcher, Round::Cards, rank)))
        })?;
        let mut placement = Placement::new(map.hosts, &map.runs, &settings);
        let (mut directory, mut device) = (Directory::Cards(Arc::clone(launcher)), None);
        if placement.uses(LinkKind::Verbs) || placement.uses(LinkKind::Tcp) {
            let opened = open_device(&placement, &settings);
            let contact = listen(&mut listener, &placement, &settings);
            share(
                launcher,
                Round::Networks,
                Network { contact, device: opened.clone().map(drop) },
            )?;
            placement.between =
                conclude(launcher, Round::Link, || choose_link(launcher, &placement, &settings))?;
            device = opened.ok().flatten().filter(|_| placement.uses(LinkKind::Verbs));
            directory = Directory::Networks(Arc::clone(launcher));
        } else if let Some(rank) = (0..launcher.size).find(|&rank| !placement.is_same_host(0, rank))
        {
            return Err(format!(
                "RINGBELL_LINK is shm, but rank {rank} on {} shares no memory with rank 0 on {}: unset it",
                placement.host(rank),
                placement.host(0),
            ));
        }
        let secret = map.secret.mixed_with(settings.launch.secret.as_deref());
        let started = Links::for_rank(launcher.rank, placement, settings, device)
            .and_then(|links| Self::start(links, listener, secret, Arc::new(directory)));
        Self::last_round(launcher, started)
    }

    /// A rank that could not start takes part too, or the others would wait for it.
    fn last_round(launcher: &Bootstrap, started: Result<Self, String>) -> Result<Self, String> {
        let member =
            started.inspect_err(|cause| _ = share(launcher, Round::Chain, Err::<(), _>(cause)))?;
        member.join_chain(launcher)?;
        Ok(member)
    }

    /// All the ranks of a job inside this process.
    pub(crate) fn local_job(ranks: usize, settings: &Settings) -> Result<Vec<Self>, String> {
        let placement = Placement::on_this_host(ranks, settings);
        let bind = |_| {
            let mut listener = Listener::bind().map_err(cannot_listen)?;
            listen(&mut listener, &placement, settings).map(|contact| (listener, contact))
        };
        let (listeners, contacts): (Vec<_>, _) = (0..ranks).map(bind).collect::<Result<_, _>>()?;
        let directory = Arc::new(Directory::Local(contacts));
        let secret = Secret::new().map_err(cannot_listen)?;
        let start = |(rank, listener)| {
            let device = open_device(&placement, settings)
                .map_err(|cause| format!("RINGBELL_LINK is {}, but {cause}", settings.link))?;
            let links = Links::for_rank(rank, placement.clone(), settings.clone(), device)?;
            Self::start(links, listener, secret, directory.clone())
        };
        listeners.into_iter().enumerate().map(start).collect()
    }

    fn start(
        links: Links,
        listener: Listener,
        secret: Secret,
        directory: Arc<Directory>,
    ) -> Result<Self, String> {
        let links = Arc::new(links);
        let start = || Control::start(listener, secret, links.clone(), directory);
        let control = (links.placement.size > 1).then(start).transpose().map_err(cannot_listen)?;
        Ok(Self { links, control })
    }

    /// Where a link is missing, both its ends fail, so that the rest hear of a death.
    fn join_chain(&self, launcher: &Bootstrap) -> Result<(), String> {
        let (rank, next, placement) = (launcher.rank, launcher.rank + 1, &self.links.placement);
        let control = self.control.as_ref().filter(|_| next < launcher.size);
        let followed = control.map_or(Ok(()), |control| control.follow(next)).map_err(|cause| {
            let (here, there) = (placement.host(rank), placement.host(next));
            format!("rank {rank} on {here} cannot reach rank {next} on {there}: {cause}")
        });
        share(launcher, Round::Chain, &followed)?;
        followed?;
        rank.checked_sub(1).map_or(Ok(()), |before| read(launcher, Round::Chain, before)?)
    }
}

fn cannot_listen(error: std::io::Error) -> String {
    format!("cannot listen for peers: {error}")
}

fn open_device(placement: &Placement, settings: &Settings) -> Result<Option<Arc<Device>>, String> {
    let open =
        || Device::open(&settings.device).and_then(|device| locked_memory_limit().map(|_| device));
    placement.uses(LinkKind::Verbs).then(open).transpose()
}

/// Listens on the network only if the job has other machines, and on loopback only for `tcp`.
fn listen(
    listener: &mut Listener,
    placement: &Placement,
    settings: &Settings,
) -> Result<Contact, String> {
    if placement.spans_hosts() {
        let interfaces = interfaces::usable(settings.interface.as_deref())?;
        tracing::info!(?interfaces, "listening");
        // A new IPv6 address cannot be bound for a moment.
        let bound = interfaces.into_iter().map(|(_, address)| listener.bind_to(address));
        bound.reduce(Result::or).transpose().map_err(cannot_listen)?;
    } else if placement.uses(LinkKind::Tcp) {
        listener.bind_to(Ipv4Addr::LOCALHOST.into()).map_err(cannot_listen)?;
    }
    Ok(listener.contact.clone())
}

/// The link between machines.
fn choose_link(
    launcher: &Launcher,
    placement: &Placement,
    settings: &Settings,
) -> Result<LinkKind, String> {
    let mut lack = None;
    for rank in 0..launcher.size {
        let Network { contact, device } = read(launcher, Round::Networks, rank)?;
        let there = |cause| format!("for rank {rank} on {}, {cause}", placement.host(rank));
        contact.map_err(there)?;
        lack = lack.or(device.err().map(there));
    }
    match (lack, settings.link) {
        (None, _) => Ok(placement.between),
        (Some(cause), LinkChoice::Best) => {
            crate::base::notify(&format!(
                "warning: machines talk by tcp, which is slower than RDMA, because {cause}. \
                 RINGBELL_LINK=tcp+shm silences this"
            ));
            Ok(LinkKind::Tcp)
        }
        (Some(cause), link) => Err(format!("RINGBELL_LINK is {link}, but {cause}")),
    }
}

/// What rank 0 concludes, on all ranks.
fn conclude<T: Encode + Decode<()>>(
    launcher: &Bootstrap,
    round: Round,
    conclusion: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    match launcher.rank {
        0 => share(launcher, round, conclusion())?,
        _ => launcher.share(round as u8, &[])?,
    }
    read(launcher, round, 0)?
}

fn share(launcher: &Bootstrap, round: Round, value: impl Encode) -> Result<(), String> {
    let bytes = bincode::encode_to_vec(value, bincode::config::standard())
        .map_err(|error| error.to_string())?;
    launcher.share(round as u8, &[VERSION.as_bytes(), b":", &bytes].concat())
}

fn read<T: Decode<()>>(launcher: &Launcher, round: Round, rank: usize) -> Result<T, String> {
    parse(&launcher.read(round as u8, rank)?, rank)
}

fn parse<T: Decode<()>>(bytes: &[u8], rank: usize) -> Result<T, String> {
    let mut parts = bytes.splitn(2, |&byte| byte == b':');
    let version = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if version != VERSION {
        return Err(format!(
            "rank {rank} runs ringbell {version}, and others {VERSION}: build all ranks with one version"
        ));
    }
    let format = bincode::config::standard().with_limit::<LONGEST_SHARED>();
    bincode::decode_from_slice(parts.next().unwrap_or_default(), format)
        .map(|(value, _)| value)
        .map_err(|_| format!("the launcher garbled what rank {rank} shared"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_could_not_start_says_why_in_the_last_round() {
        let launcher = Bootstrap::new(Launcher::alone());
        let failure = Err("no memory".to_owned());
        assert_eq!(Member::last_round(&launcher, Err("no memory".into())).map(drop), failure);
        assert_eq!(read(&launcher, Round::Chain, 0), Ok(failure));
    }

    #[test]
    fn another_version_is_refused_by_name() {
        let error = parse::<Card>(b"0.0.1:00", 3).err().unwrap();
        assert!(error.contains("rank 3 runs ringbell 0.0.1") && error.contains(VERSION), "{error}");
        let error = parse::<Card>(format!("{VERSION}:x").as_bytes(), 3).err().unwrap();
        assert!(error.contains("garbled"), "{error}");
    }
}
