//! What the ranks tell each other through the launcher, so that any can connect to any other.
//!
//! Only rank 0 reads what all have published, and shares its conclusion. So start-up takes a number
//! of reads in proportion to the ranks, and all ranks fail together, with the same error.

mod forecast;
mod map;
mod networks;
mod paths;
mod placement;
mod reach;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bincode::{Decode, Encode};

use super::launch::{Bootstrap, Launcher};
use super::notices::{Command, Notices};
use crate::base::Settings;
use crate::connect::{
    AddressBook, Contact, Control, Directory, Listener, Location, Secret, VERSION, interfaces,
};
use crate::link::{LinkChoice, LinkKind, Links, Rail, rails};
use crate::verbs::Candidate;
pub use forecast::Forecast;
use map::{Map, RankInfo};
use networks::Labels;
use paths::{Group, Summary};
use placement::Placement;
pub use reach::{RdmaNetwork, Reach};

const LONGEST_SHARED: usize = 1 << 28;

#[derive(Clone, Copy)]
enum Round {
    Ranks,
    Map,
    /// These two run only if hosts differ in nothing but their names.
    RenamedRanks,
    RenamedMap,
    /// This round and the next run only in a job that needs more than shared memory.
    Networks,
    Link,
    /// These three run only if RDMA ports on several machines have to be probed.
    Offers,
    Paths,
    Labels,
    Chain,
}

/// A rank's means of reaching other machines, or why it lacks them.
#[derive(Encode, Decode)]
struct Network {
    contact: Result<Contact, String>,
    ports: Result<Summary, String>,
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
    pub(super) secret: Secret,
}

impl Member {
    /// Collective.
    pub(super) fn join(
        launcher: &Bootstrap,
        settings: Settings,
        link: LinkChoice,
    ) -> Result<Self, String> {
        let mut listener = Listener::bind().map_err(cannot_listen)?;
        let info = || RankInfo::new(&settings, link, listener.contact.clone());
        let mut map = build_map(launcher, [Round::Ranks, Round::Map], info())?;
        if !map.ambiguous.is_empty() {
            let info = info().renamed(map.ambiguous);
            map = build_map(launcher, [Round::RenamedRanks, Round::RenamedMap], info)?;
        }
        let mut placement = Placement::new(map.hosts, &map.runs, &settings, link);
        let (mut contacts, mut rails) = (Contacts::Ranks, Ok(Vec::new()));
        if placement.uses(LinkKind::Verbs) || placement.uses(LinkKind::Tcp) {
            let wants_ports = placement.uses(LinkKind::Verbs);
            let ports = if wants_ports { rails::candidates(&settings) } else { Ok(Vec::new()) };
            let summary = ports.as_ref().map(|it| Summary::new(&settings.device, it));
            let contact = listen(&mut listener, &placement, &settings);
            share(
                launcher,
                Round::Networks,
                Network { contact, ports: summary.map_err(Into::into) },
            )?;
            let groups = conclude(launcher, Round::Link, || group(launcher, &placement, link))?;
            let ports = ports.unwrap_or_default();
            if wants_ports {
                match choose_networks(launcher, groups, &settings, &ports, link)? {
                    Some(networks) => {
                        let local_rank = placement.local_rank(launcher.rank);
                        rails = rails::open(&settings, &ports, &networks, local_rank);
                    }
                    None => placement.between = LinkKind::Tcp,
                }
            }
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
        let started = rails
            .and_then(|rails| Self::start(launcher.rank, table, settings, rails, listener, secret));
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
            let rails = open_local_rails(&placement, settings, rank)
                .map_err(|cause| format!("RINGBELL_LINK is {link}, but {cause}"))?;
            let (launcher, contacts) =
                (Arc::new(Launcher::alone()), Contacts::Local(contacts.clone()));
            let table = RankTable { placement: placement.clone(), launcher, contacts };
            Self::start(rank, table, settings.clone(), rails, listener, secret)
        };
        let members: Vec<_> =
            listeners.into_iter().enumerate().map(start).collect::<Result<_, _>>()?;
        members.iter().try_for_each(Self::follow_next)?;
        Ok(members)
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
        let (notices, extension) = Notices::new(table.launcher.clone(), links.settings.keep_going);
        let book = Arc::new(
            AddressBook::new(rank, table.placement.size, table).of_job(secret.fingerprint()),
        );
        let start =
            || Control::start(Some(listener), secret, links.clone(), book.clone(), Some(extension));
        let control = (book.members > 1).then(start).transpose().map_err(cannot_listen)?;
        Ok(Self { links, book, control, notices, oversubscribed, secret })
    }

    /// No rank may finish until all have joined. Where a connection is missing, both its ends fail,
    /// so that the other ranks get a failure notice.
    fn join_chain(&self, launcher: &Bootstrap) -> Result<(), String> {
        let followed = self.follow_next();
        share(launcher, Round::Chain, &followed)?;
        followed?;
        launcher.rank.checked_sub(1).map_or(Ok(()), |before| read(launcher, Round::Chain, before)?)
    }

    fn follow_next(&self) -> Result<(), String> {
        let (rank, next, book) = (self.book.own_id, self.book.own_id + 1, &self.book);
        let follow = |contact| self.notices.call(|result| Command::Follow(next, contact, result));
        let followed =
            if next < book.members { book.contact(next).and_then(follow) } else { Ok(()) };
        followed.map_err(|cause| {
            let (here, there) = (book.host_name(rank), book.host_name(next));
            format!("rank {rank} on {here} cannot reach rank {next} on {there}: {cause}")
        })
    }
}

/// Collective.
fn build_map(launcher: &Bootstrap, rounds: [Round; 2], info: RankInfo) -> Result<Map, String> {
    share(launcher, rounds[0], info)?;
    conclude(launcher, rounds[1], || {
        Map::build((0..launcher.size).map(|rank| read(launcher, rounds[0], rank)))
    })
}

fn cannot_listen(error: std::io::Error) -> String {
    format!("cannot listen for peers: {error}")
}

fn open_local_rails(
    placement: &Placement,
    settings: &Settings,
    rank: usize,
) -> Result<Vec<Rail>, String> {
    if !placement.uses(LinkKind::Verbs) {
        return Ok(Vec::new());
    }
    let ports = rails::candidates(settings)?;
    rails::open(settings, &ports, &unprobed_networks(settings, &ports)?, rank)
}

/// For ranks that all have the same ports. A port reaches itself, so each counts as a network.
fn unprobed_networks(settings: &Settings, ports: &[Candidate]) -> Result<Vec<Option<u8>>, String> {
    Ok(networks::choose(&[paths::describe(&settings.device, ports)])?.remove(0))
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
        let bound = interfaces.into_iter().map(|(_, address)| listener.bind_to((address, 0)));
        bound.reduce(Result::or).transpose().map_err(cannot_listen)?;
    } else if placement.uses(LinkKind::Tcp) {
        listener.bind_to((Ipv4Addr::LOCALHOST, 0)).map_err(cannot_listen)?;
    }
    Ok(listener.contact.clone())
}

/// Groups the ranks by their RDMA ports. None if machines must talk by tcp.
fn group(
    launcher: &Launcher,
    placement: &Placement,
    link: LinkChoice,
) -> Result<Option<Vec<Group>>, String> {
    let mut summaries = Vec::new();
    for rank in 0..launcher.size {
        let Network { contact, ports } = read(launcher, Round::Networks, rank)?;
        let there = |cause| format!("for rank {rank} on {}, {cause}", placement.host(rank));
        contact.map_err(there)?;
        summaries.push(ports.map(|summary| (rank, summary)).map_err(there));
    }
    let summaries: Result<Vec<_>, _> = summaries.into_iter().collect();
    or_tcp(summaries.map(paths::groups), link)
}

/// Collective. The network of each of this rank's ports, or none if machines must talk by tcp.
fn choose_networks(
    launcher: &Bootstrap,
    groups: Option<Vec<Group>>,
    settings: &Settings,
    ports: &[Candidate],
    link: LinkChoice,
) -> Result<Option<Vec<Option<u8>>>, String> {
    let Some(groups) = groups else { return Ok(None) };
    if groups.len() == 1 {
        return unprobed_networks(settings, ports).map(Some);
    }
    paths::probe(launcher, &groups, &settings.device, ports, false)?;
    let labels: Option<Labels> = conclude(launcher, Round::Labels, || {
        or_tcp(networks::choose(&paths::findings(launcher, &groups)?), link)
    })?;
    let summary = Summary::new(&settings.device, ports);
    let own = groups.iter().position(|group| group.summary == summary).expect("it was shared");
    Ok(labels.map(|mut labels| labels.swap_remove(own)))
}

/// Turns a reason against RDMA into a warning, unless the user has demanded that link.
fn or_tcp<T>(outcome: Result<T, String>, link: LinkChoice) -> Result<Option<T>, String> {
    match (outcome, link) {
        (Ok(value), _) => Ok(Some(value)),
        (Err(cause), LinkChoice::Best) => {
            crate::base::notify(&format!(
                "warning: machines talk by tcp, which is slower than RDMA, because {cause}. \
                 RINGBELL_LINK=tcp+shm silences this"
            ));
            Ok(None)
        }
        (Err(cause), link) => Err(format!("RINGBELL_LINK is {link}, but {cause}")),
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
