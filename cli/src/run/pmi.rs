//! The server's side of PMI-1, through which ranks find each other: a store of keys and values,
//! and a barrier. A request is one line of `name=value` words.

use std::collections::HashMap;
use std::io::{self, IoSliceMut, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, UnixCredentials, sockopt};
use percent_encoding::percent_decode_str;
use rustix::process::Pid;

const MAX_REQUEST: usize = 64 << 10;

/// What a rank's PMI connection has reported.
pub(super) enum Event {
    /// `init` came from this process. Under a wrapper, it is not the one that we started.
    Joined(Option<Pid>),
    /// The rank now waits for [`Server::release`].
    Leaving(Departure),
    Disconnected,
}

#[derive(Clone)]
pub(super) enum Departure {
    Finished,
    Aborted { code: i32, reason: String },
    BrokeProtocol(String),
}

struct Connection {
    socket: UnixStream,
    /// The other end of `PMI_FD`, while `socket` leads to a program that has connected by itself.
    inherited: Option<UnixStream>,
    app_number: usize,
    unread: Vec<u8>,
    /// A script may run several programs in turn. Each gets a store of its own.
    programs: u32,
    joined: bool,
    in_barrier: bool,
}

impl Connection {
    /// Takes what has arrived, and returns its sender.
    fn receive(&mut self) -> io::Result<Option<Pid>> {
        let mut bytes = [0; 4096];
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let mut control = nix::cmsg_space!(UnixCredentials);
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        let message = socket::recvmsg::<()>(socket, &mut parts, Some(&mut control), flags)?;
        let sender = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::ScmCredentials(sender) => Pid::from_raw(sender.pid()),
            _ => None,
        });
        let length = message.bytes;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.unread.extend_from_slice(&bytes[..length]);
        Ok(sender)
    }

    fn next_request(&mut self) -> Option<String> {
        let end = self.unread.iter().position(|&byte| byte == b'\n')?;
        let request = String::from_utf8_lossy(&self.unread[..end]).into_owned();
        self.unread.drain(..=end);
        Some(request)
    }

    fn reply(&self, reply: &str) {
        let line = format!("cmd={reply}\n");
        if (&self.socket).write_all(line.as_bytes()).is_err() {
            // The rank is dead, or does not read. Either way it must not wait for this reply.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }
}

pub(super) struct Server {
    size: usize,
    connections: Vec<Connection>,
    store: HashMap<(u32, String), String>,
    in_barrier: usize,
}

impl Server {
    pub(super) fn new(size: usize) -> Self {
        Self { size, connections: Vec::new(), store: HashMap::new(), in_barrier: 0 }
    }

    /// Adds the next rank, and returns its end of the connection.
    pub(super) fn connect(&mut self, app_number: usize) -> io::Result<UnixStream> {
        let (socket, theirs) = UnixStream::pair()?;
        configure(&socket)?;
        self.connections.push(Connection {
            socket,
            inherited: None,
            app_number,
            unread: Vec::new(),
            programs: 0,
            joined: false,
            in_barrier: false,
        });
        Ok(theirs)
    }

    /// Serves a rank on a socket that its program has connected, in place of the one that it had.
    pub(super) fn attach(&mut self, rank: usize, socket: UnixStream) -> io::Result<()> {
        configure(&socket)?;
        // The program waits for one byte.
        (&socket).write_all(b"+")?;
        let connection = &mut self.connections[rank];
        let earlier = std::mem::replace(&mut connection.socket, socket);
        connection.inherited.get_or_insert(earlier);
        Ok(())
    }

    pub(super) fn is_attached(&self, rank: usize) -> bool {
        self.connections[rank].inherited.is_some()
    }

    /// Goes back to `PMI_FD`, which the rank's next program may use. False if it was in use.
    pub(super) fn detach(&mut self, rank: usize) -> bool {
        let connection = &mut self.connections[rank];
        connection.inherited.take().map(|inherited| connection.socket = inherited).is_some()
    }

    pub(super) fn socket(&self, rank: usize) -> BorrowedFd<'_> {
        self.connections[rank].socket.as_fd()
    }

    /// Whether other ranks wait in the barrier for this one.
    pub(super) fn awaits(&self, rank: usize) -> bool {
        self.in_barrier > 0 && !self.connections[rank].in_barrier
    }

    /// Answers what a rank has asked so far, without waiting for more.
    pub(super) fn serve(&mut self, rank: usize) -> Vec<Event> {
        let mut events = Vec::new();
        // Bounded, so that a rank that never stops talking cannot keep us from the others.
        for _ in 0..16 {
            let sender = match self.connections[rank].receive() {
                Ok(sender) => sender,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    events.push(Event::Disconnected);
                    break;
                }
            };
            while let Some(request) = self.connections[rank].next_request() {
                let answered = self.answer(rank, &request, sender);
                events.extend(answered.unwrap_or_else(|fault| Some(broke_protocol(fault))));
            }
            if self.connections[rank].unread.len() > MAX_REQUEST {
                self.connections[rank].unread.clear();
                events.push(broke_protocol("a request of over 64 KiB".into()));
            }
        }
        events
    }

    /// Answers a rank that is leaving. Until then the rank blocks, so its peers cannot notice
    /// first.
    pub(super) fn release(&self, rank: usize, departure: &Departure) {
        let connection = &self.connections[rank];
        match departure {
            Departure::Finished => connection.reply("finalize_ack"),
            _ => _ = connection.socket.shutdown(Shutdown::Write),
        }
    }

    fn answer(
        &mut self,
        rank: usize,
        request: &str,
        sender: Option<Pid>,
    ) -> Result<Option<Event>, String> {
        let unknown =
            || format!("the unknown request `{:.80}`", request.escape_debug().to_string());
        let field = |name| field(request, name).ok_or_else(unknown);
        let connection = &mut self.connections[rank];
        let (size, program) = (self.size, connection.programs);
        let reply = match field("cmd")? {
            "init" if connection.joined => {
                return Err("a second init, from a program that started before the first one \
                            finished"
                    .into());
            }
            "init" if field("pmi_version")? == "1" => {
                connection.programs += 1;
                connection.joined = true;
                connection.reply("response_to_init pmi_version=1 pmi_subversion=1 rc=0");
                return Ok(Some(Event::Joined(sender)));
            }
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=-1".into(),
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
            "get_appnum" => format!("appnum appnum={} rc=0", connection.app_number),
            "get_universe_size" => format!("universe_size size={size} rc=0"),
            "get_my_kvsname" => {
                let job = std::process::id();
                format!("my_kvsname kvsname=ringbell-{job}-{program} rc=0")
            }
            "put" => {
                let (key, value) = (field("key")?.into(), field("value")?.into());
                self.store.insert((program, key), value);
                "put_result rc=0".into()
            }
            "get" if field("key")? == "PMI_process_mapping" => {
                format!("get_result rc=0 value=(vector,(0,1,{size}))")
            }
            "get" => match self.store.get(&(program, field("key")?.into())) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => {
                self.enter_barrier(rank);
                return Ok(None);
            }
            "finalize" => {
                connection.joined = false;
                return Ok(Some(Event::Leaving(Departure::Finished)));
            }
            "abort" => {
                let code = field("exitcode")?.parse().unwrap_or(1);
                let (_, reason) = request.split_once(" message=").unwrap_or_default();
                let reason = unescape(reason);
                return Ok(Some(Event::Leaving(Departure::Aborted { code, reason })));
            }
            _ => return Err(unknown()),
        };
        connection.reply(&reply);
        Ok(None)
    }

    fn enter_barrier(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.connections[rank].in_barrier, true) {
            self.in_barrier += 1;
        }
        if self.in_barrier == self.size {
            self.in_barrier = 0;
            for connection in &mut self.connections {
                connection.in_barrier = false;
                connection.reply("barrier_out");
            }
        }
    }
}

fn configure(socket: &UnixStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    Ok(socket::setsockopt(socket, sockopt::PassCred, &true)?)
}

/// Decodes an abort's reason. A PMI value has no spaces, so a rank writes `_` for a space, and
/// `%XX` for other special bytes.
fn unescape(word: &str) -> String {
    let spaced = word.replace('_', " ");
    percent_decode_str(&spaced).decode_utf8_lossy().into()
}

fn broke_protocol(fault: String) -> Event {
    Event::Leaving(Departure::BrokeProtocol(fault))
}

fn field<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    let mut words = request.split(' ');
    words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}
