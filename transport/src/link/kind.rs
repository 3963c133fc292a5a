//! The kinds of link, and which one an endpoint uses for which peer.

use std::fmt;

use super::{Rail, rails};
use crate::base::{Error, Result, Settings};

/// The peers for which an endpoint outside a job sizes its rings.
pub(super) const USUAL_PEERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) enum LinkKind {
    Shm,
    Verbs,
    Tcp,
}

impl LinkKind {
    pub(crate) const ALL: [Self; 3] = [Self::Shm, Self::Verbs, Self::Tcp];

    pub(crate) fn name(self) -> &'static str {
        ["shm", "verbs", "tcp"][self as usize]
    }
}

/// The value of `RINGBELL_LINK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkChoice {
    /// Shared memory inside a machine, else verbs, else tcp.
    Best,
    Only(LinkKind),
    /// This link between machines, and shared memory inside each.
    Between(LinkKind),
}

impl LinkChoice {
    pub(crate) fn of(settings: &Settings) -> Result<Self> {
        let text = settings.link.to_lowercase();
        let mut names: Vec<_> = text.split(['+', ',']).map(str::trim).collect();
        names.sort_unstable();
        match names[..] {
            [""] => Ok(Self::Best),
            ["shm"] => Ok(Self::Only(LinkKind::Shm)),
            ["verbs"] => Ok(Self::Only(LinkKind::Verbs)),
            ["tcp"] => Ok(Self::Only(LinkKind::Tcp)),
            ["shm", "verbs"] => Ok(Self::Between(LinkKind::Verbs)),
            ["shm", "tcp"] => Ok(Self::Between(LinkKind::Tcp)),
            _ => Err(Error::Setting(format!(
                "RINGBELL_LINK is {:?}, but must be shm, verbs, tcp, verbs+shm or tcp+shm",
                settings.link
            ))),
        }
    }

    pub(super) fn allows(self, link: LinkKind) -> bool {
        self.kinds(link).contains(&link)
    }

    /// The links inside a machine and between machines. `best` is the latter if the user chose none.
    pub(crate) fn kinds(self, best: LinkKind) -> [LinkKind; 2] {
        match self {
            Self::Best => [LinkKind::Shm, best],
            Self::Only(link) => [link, link],
            Self::Between(link) => [LinkKind::Shm, link],
        }
    }
}

impl fmt::Display for LinkChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Best => Ok(()),
            Self::Only(link) => f.write_str(link.name()),
            Self::Between(link) => write!(f, "{}+shm", link.name()),
        }
    }
}

/// The links that an endpoint will use.
pub(crate) struct LinkPlan {
    /// Peers with this machine number use the first of `kinds`, and all others the second.
    pub(crate) machine: u64,
    pub(crate) kinds: [LinkKind; 2],
    /// How many peers to expect, by [`LinkKind`].
    pub(crate) peers: [usize; 3],
    /// The best first. Empty if no peer uses verbs.
    pub(crate) rails: Vec<Rail>,
}

impl LinkPlan {
    /// For an endpoint that does not know its peers yet.
    pub(crate) fn open_ended(settings: &Settings) -> Result<Self> {
        let choice = LinkChoice::of(settings)?;
        let wants_device = choice.allows(LinkKind::Verbs);
        let rails = match wants_device.then(|| rails::open_unproven(settings)).transpose() {
            Err(cause) if choice != LinkChoice::Best => {
                return Err(Error::Setting(format!("RINGBELL_LINK is {choice}, but {cause}")));
            }
            rails => rails.ok().flatten().unwrap_or_default(),
        };
        let kinds = choice.kinds(if rails.is_empty() { LinkKind::Tcp } else { LinkKind::Verbs });
        let peers = LinkKind::ALL.map(|kind| USUAL_PEERS * usize::from(choice.allows(kind)));
        Ok(Self { machine: 0, kinds, peers, rails })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_named_as_people_type_them() {
        let choice = |link: &str| LinkChoice::of(&Settings { link: link.into(), ..<_>::default() });
        for (value, link) in
            [(" VERBS ", "verbs"), ("", ""), ("shm, TCP", "tcp+shm"), ("verbs+shm", "verbs+shm")]
        {
            assert_eq!(choice(value).unwrap().to_string(), link);
        }
        let error = choice("rdma").unwrap_err().to_string();
        assert!(error.contains("RINGBELL_LINK") && error.contains("shm, verbs, tcp"), "{error}");
    }
}
