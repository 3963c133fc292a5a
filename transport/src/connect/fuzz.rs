//! What must hold for any bytes that come as a control message.

use std::sync::Arc;

use super::codec::{self, Message, Purpose};
use crate::base::Settings;
use crate::link::ring::{Head, Kind, Params, slots_for};
use crate::link::{ConnectInfo, Links, rig};

/// The bytes are refused, or give a message that can be sent on. Connect info in it is refused too,
/// or gives a connection that can be written to. Returns whether it came to that.
pub(crate) fn control(bytes: &[u8]) -> bool {
    let Ok(message) = codec::decode::<Message>(bytes) else {
        return false;
    };
    let again: Message = codec::decode(&codec::encode(&message).unwrap()).unwrap();
    assert_eq!(format!("{again:?}"), format!("{message:?}"));
    match &message {
        Message::Hello(_, Purpose::Link(theirs), _) | Message::Accept(theirs) => {
            theirs.check().is_ok()
                && [false, true].iter().any(|&is_stream| connect(theirs, is_stream))
        }
        _ => false,
    }
}

fn links(is_stream: bool) -> Arc<Links> {
    rig::links(Settings { ring_size: Some(16 << 10), ..Settings::default() }, is_stream, 1)
}

fn connect(theirs: &ConnectInfo, is_stream: bool) -> bool {
    let links = links(is_stream);
    // It stands for the peer's memory, too.
    let (local, _) = links.local_side(1, 0, None).unwrap();
    let ([attachment, _other_end], _) = rig::attachments([&links; 2], true);
    let Ok(mut connection) = links.connect(local, theirs, attachment) else {
        return false;
    };
    let longest = connection.rings.theirs().max_body();
    assert!(connection.has_room(slots_for(longest)));
    connection.push(&Head::new(Kind::Data, Params::default()), false, longest, |body| body.fill(0));
    connection.flush();
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_connect_info_is_refused_or_works() {
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(0), 0);
        for is_stream in [false, true] {
            let (_, info) = links(is_stream).local_side(1, 0, None).unwrap();
            let whole = codec::encode(&Message::Accept(info)).unwrap();
            assert!(control(&whole));
            for _ in 0..1000 {
                let mut damaged = whole.clone();
                let at = rng.usize(..damaged.len());
                damaged[at] = rng.u8(..);
                taken += usize::from(control(&damaged));
            }
        }
        assert!((200..1800).contains(&taken), "{taken}");
    }
}
