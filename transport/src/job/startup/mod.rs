//! What the ranks tell each other through the launcher, so that any can connect to any other.
//!
//! Only rank 0 reads what all have published, and shares its conclusion. So start-up takes a number
//! of reads in proportion to the ranks, and all ranks fail together, with the same error.

mod forecast;
mod map;
mod placement;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bincode::{Decode, Encode};

use super::launch::{Bootstrap, Launcher};
use super::notices::{Command, Notices};
use crate::base::Settings;
use crate::connect::{
    AddressBook, Contact, Control, Directory, Listener, Location, Secret, VERSION, interfaces,
};
use crate::link::{LinkChoice, LinkKind, LinkPlan, Links, Rail};
pub use forecast::Forecast;
use map::{Map, RankInfo};
use placement::Placement;

const LONGEST_SHARED: usize = 1 << 28;

#[derive(Clone, Copy)]
enum Round {
    Ranks,
    Map,
    /// This round and the next run only in a job that needs more than shared memory.
    Networks,
    Link,
    Chain,
}

/// A rank's means of reaching other machines, or why it lacks them.
#[derive(Encode, Decode)]
struct Network {
    contact: Result<Contact, String>,
    device: Result<(), String>,
}

/// Where the contacts of the other ranks are found.
enum Contacts {
    Ranks,
    Networks,
    /// All the ranks are in this process.
    Local(Arc<[Contact]>),
}

/// The table from ranks to addresses. A contact is read from the launcher when it is first needed.
struct RankTable {
    placement: Placement,
    launcher: Arc<Launcher>,
    contacts: Contacts,
}

impl Directory for RankTable {
    fn location(&self, rank: usize) -> Location {
        let (host, machine) = (self.placement.host_number(rank), self.placement.machine(rank));
        Location { host: host as u64, machine: machine as u64 }
    }

    fn host_name(&self, rank: usize) -> String {
        self.placement.host(rank).into()
    }

    fn contact(&self, rank: usize) -> Result<Contact, String> {
        match &self.contacts {
            Contacts::Ranks => Ok(read::<RankInfo>(&self.launcher, Round::Ranks, rank)?.contact),
            Contacts::Networks => read::<Network>(&self.launcher, Round::Networks, rank)?.contact,
            Contacts::Local(contacts) => Ok(contacts[rank].clone()),
        }
    }
}

/// A rank that can connect to the others.
pub(super) struct Member {
    pub(super) links: Arc<Links>,
    pub(super) book: Arc<AddressBook>,
    /// None in a job of one rank.
    pub(super) control: Option<Control>,
    pub(super) notices: Notices,
    pub(super) oversubscribed: bool,
}

impl Member {
    /// Collective.
    pub(super) fn join(
        launcher: &Bootstrap,
        settings: Settings,
        link: LinkChoice,
    ) -> Result<Self, String> {
        let mut listener = Listener::bind().map_err(cannot_listen)?;
        share(launcher, Round::Ranks, RankInfo::new(&settings, link, listener.contact.clone()))?;
        let map: Map = conclude(launcher, Round::Map, || {
            Map::build((0..launcher.size).map(|rank| read(launcher, Round::Ranks, rank)))
        })?;
        let mut placement = Placement::new(map.hosts, &map.runs, &settings, link);
        let (mut contacts, mut rails) = (Contacts::Ranks, Vec::new());
        if placement.uses(LinkKind::Verbs) || placement.uses(LinkKind::Tcp) {
            let opened = open_rails(&placement, &settings);
            let contact = listen(&mut listener, &placement, &settings);
            let network = Network { contact, device: opened.clone().map(drop) };
            share(launcher, Round::Networks, network)?;
            placement.between =
                conclude(launcher, Round::Link, || choose_link(launcher, &placement, link))?;
            rails = opened.ok().filter(|_| placement.uses(LinkKind::Verbs)).unwrap_or_default();
            contacts = Contacts::Networks;
        } else if let Some(rank) = (0..launcher.size).find(|&rank| !placement.is_same_host(0, rank))
        {
            return Err(format!(
                "RINGBELL_LINK is shm, but rank {rank} on {} shares no memory with rank 0 on {}: unset it",
                placement.host(rank),
                placement.host(0),
            ));
        }
        let secret = map.secret.mixed_with(settings.launch.secret.as_deref());
        let table = RankTable { placement, launcher: Arc::clone(launcher), contacts };
        let started = Self::start(launcher.rank, table, settings, rails, listener, secret);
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
    pub(super) fn local_job(
        ranks: usize,
        settings: &Settings,
        link: LinkChoice,
    ) -> Result<Vec<Self>, String> {
        let placement = Placement::on_this_host(ranks, settings, link);
        let bind = |_| {
            let mut listener = Listener::bind().map_err(cannot_listen)?;
            listen(&mut listener, &placement, settings).map(|contact| (listener, contact))
        };
        let (listeners, contacts): (Vec<_>, Vec<_>) =
            (0..ranks).map(bind).collect::<Result<_, _>>()?;
        let (contacts, secret) =
            (Arc::<[_]>::from(contacts), Secret::new().map_err(cannot_listen)?);
        let start = |(rank, listener)| {
            let rails = open_rails(&placement, settings)
                .map_err(|cause| format!("RINGBELL_LINK is {link}, but {cause}"))?;
            let (launcher, contacts) =
                (Arc::new(Launcher::alone()), Contacts::Local(contacts.clone()));
            let table = RankTable { placement: placement.clone(), launcher, contacts };
            Self::start(rank, table, settings.clone(), rails, listener, secret)
        };
        listeners.into_iter().enumerate().map(start).collect()
    }

    fn start(
        rank: usize,
        table: RankTable,
        settings: Settings,
        rails: Vec<Rail>,
        listener: Listener,
        secret: Secret,
    ) -> Result<Self, String> {
        let oversubscribed = table.placement.is_oversubscribed(rank, settings.cores);
        let links = Arc::new(Links::new(settings, table.placement.plan(rank, rails))?);
        let (notices, extension) = Notices::new(table.launcher.clone());
        let book = Arc::new(AddressBook::new(rank, table.placement.size, table));
        let start =
            || Control::start(listener, secret, links.clone(), book.clone(), Some(extension));
        let control = (book.members > 1).then(start).transpose().map_err(cannot_listen)?;
        Ok(Self { links, book, control, notices, oversubscribed })
    }

    /// No rank may finish until all have joined. Where a connection is missing, both its ends fail,
    /// so that the other ranks get a failure notice.
    fn join_chain(&self, launcher: &Bootstrap) -> Result<(), String> {
        let (rank, next, book) = (launcher.rank, launcher.rank + 1, &self.book);
        let follow = |contact| self.notices.call(|result| Command::Follow(next, contact, result));
        let followed =
            if next < launcher.size { book.contact(next).and_then(follow) } else { Ok(()) };
        let followed = followed.map_err(|cause| {
            let (here, there) = (book.host_name(rank), book.host_name(next));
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

fn open_rails(placement: &Placement, settings: &Settings) -> Result<Vec<Rail>, String> {
    if placement.uses(LinkKind::Verbs) { LinkPlan::open_rails(settings) } else { Ok(Vec::new()) }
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
    link: LinkChoice,
) -> Result<LinkKind, String> {
    let mut lack = None;
    for rank in 0..launcher.size {
        let Network { contact, device } = read(launcher, Round::Networks, rank)?;
        let there = |cause| format!("for rank {rank} on {}, {cause}", placement.host(rank));
        contact.map_err(there)?;
        lack = lack.or(device.err().map(there));
    }
    match (lack, link) {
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

/// Computes a value on rank 0, and returns it on all ranks.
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
        let error = parse::<RankInfo>(b"0.0.1:00", 3).err().unwrap();
        assert!(error.contains("rank 3 runs ringbell 0.0.1") && error.contains(VERSION), "{error}");
        let error = parse::<RankInfo>(format!("{VERSION}:x").as_bytes(), 3).err().unwrap();
        assert!(error.contains("garbled"), "{error}");
    }
}
