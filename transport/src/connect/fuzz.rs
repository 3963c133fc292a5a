//! What must hold for any bytes that come as a control message.

use super::codec::{self, Message, Purpose};
use crate::base::{LinkChoice, LinkKind, Settings};
use crate::link::ring::{Head, Kind, Note};
use crate::link::{ConnectInfo, Links, rig};

/// They are refused, or give a message that can be sent on. An offer in it is refused too, or gives
/// a wire that can be written to. Returns whether it came to that.
pub fn control(bytes: &[u8]) -> bool {
    let Ok(message) = codec::decode(bytes) else {
        return false;
    };
    let again = codec::encode(&message).expect("it was short enough");
    assert_eq!(format!("{:?}", codec::decode(&again[4..]).unwrap()), format!("{message:?}"));
    match &message {
        Message::Hello(_, Purpose::Channel(offer)) | Message::Welcome(offer) => {
            offer.check().is_ok()
                && [LinkKind::Shm, LinkKind::Tcp].iter().any(|&link| take(offer, link))
        }
        Message::Answer(answer) => {
            crate::job::diagnostics::Standing::decode(answer);
            false
        }
        _ => false,
    }
}

fn links(link: LinkKind) -> Links {
    let (link, ring_size) = (LinkChoice::Only(link), Some(16 << 10));
    Links::new(Settings { link, ring_size, ..Settings::default() }, 2).unwrap()
}

fn take(offer: &ConnectInfo, link: LinkKind) -> bool {
    let links = links(link);
    // It stands for the peer's memory, too.
    let (half, _) = links.half(1).unwrap();
    let ([attachment, _other_end], _) = rig::attachments([&links; 2], true);
    let Ok(mut wire) = links.connect(half, offer, attachment) else {
        return false;
    };
    let longest = wire.rings.theirs().max_body();
    assert!(wire.has_room(crate::link::ring::slots_for(longest)));
    wire.push(&Head::new(Kind::Data, Note::default()), false, longest, |body| body.fill(0));
    wire.flush();
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_offers_are_refused_or_work() {
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(0), 0);
        for link in [LinkKind::Shm, LinkKind::Tcp] {
            let whole = codec::encode(&Message::Welcome(links(link).half(1).unwrap().1)).unwrap();
            assert!(control(&whole[4..]));
            for _ in 0..1000 {
                let mut damaged = whole[4..].to_vec();
                let at = rng.usize(..damaged.len());
                damaged[at] = rng.u8(..);
                taken += usize::from(control(&damaged));
            }
        }
        assert!((200..1800).contains(&taken), "{taken}");
    }
}
