//! The client side of PMI-1, the start-up protocol of `ringbell run`: lines of `key=value` words on
//! an inherited socket.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PTracer, set_ptracer};

use super::Protocol;

/// Slurm reads a whole command into 1,024 bytes.
const LONGEST_VALUE: usize = 512;
/// Ends the last piece of a value.
const LAST: &str = ".";
const LONGEST_LINE: u64 = 4096;
const LONGEST_REASON: usize = 900;

pub(crate) struct Pmi {
    socket: BufReader<UnixStream>,
    store: String,
    rank: usize,
}

impl Pmi {
    pub(super) fn connect(descriptor: RawFd, rank: usize) -> Result<Self, String> {
        // SAFETY: the launcher passed it on for this use. If it is not open, the calls below fail.
        let inherited = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let not_a_launcher = |error: std::io::Error| {
            format!(
                "PMI_FD is {descriptor}, which does not lead to a launcher ({error}): unset it in a program that a rank starts"
            )
        };
        let launcher = socket_peercred(inherited).map_err(|error| not_a_launcher(error.into()))?;
        let socket = UnixStream::from(inherited.try_clone_to_owned().map_err(not_a_launcher)?);
        let _ = fcntl_setfd(inherited, FdFlags::CLOEXEC);
        // Under Yama this lets the launcher's descendants, our peers, copy to and from our memory.
        let _ = set_ptracer(PTracer::ProcessID(launcher.pid));
        let mut pmi = Self { socket: BufReader::new(socket), store: String::new(), rank };
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
        pmi.store = pmi.ask("cmd=get_my_kvsname", "kvsname")?;
        Ok(pmi)
    }

    /// Sends a command, and returns one word of the answer.
    fn ask(&mut self, command: &str, wanted: &str) -> Result<String, String> {
        let mut answer = String::new();
        let sent = self.socket.get_ref().write_all(format!("{command}\n").as_bytes());
        let answered =
            sent.and_then(|()| self.socket.by_ref().take(LONGEST_LINE).read_line(&mut answer));
        if !answered.is_ok_and(|len| len > 0) {
            return Err("the launcher is gone".into());
        }
        let word = |key| {
            answer.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        };
        let value = word(wanted).filter(|_| word("rc").is_none_or(|code| code == "0"));
        let name = command.split(' ').next().unwrap_or_default();
        value
            .map(str::to_owned)
            .ok_or_else(|| format!("the launcher answered {name} with {:?}", answer.trim()))
    }
}

impl Protocol for Pmi {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String> {
        let text = hex::encode(bytes) + LAST;
        for (index, piece) in text.as_bytes().chunks(LONGEST_VALUE).enumerate() {
            let (key, piece) = (key(round, self.rank, index), String::from_utf8_lossy(piece));
            self.ask(&format!("cmd=put kvsname={} key={key} value={piece}", self.store), "cmd")?;
        }
        self.ask("cmd=barrier_in", "cmd").map(drop)
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let (mut text, mut index) = (String::new(), 0);
        while !text.ends_with(LAST) {
            let key = key(round, rank, index);
            text += &self.ask(&format!("cmd=get kvsname={} key={key}", self.store), "value")?;
            index += 1;
        }
        hex::decode(text.trim_end_matches(LAST))
            .map_err(|_| format!("the launcher garbled what rank {rank} shared"))
    }

    fn finalize(&mut self) -> Result<(), String> {
        self.ask("cmd=finalize", "cmd").map(drop)
    }

    /// Waits a moment for the launcher to take note, so that it blames this rank and not the peers
    /// that fail because of it.
    fn abort(&mut self, status: i32, reason: &str) -> bool {
        let mut word = String::new();
        for letter in reason.chars() {
            match letter {
                _ if word.len() > LONGEST_REASON => break,
                ' ' => word.push('_'),
                '!'..='~' if !"_%=".contains(letter) => word.push(letter),
                _ => word.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
            }
        }
        let _ = self.socket.get_ref().set_read_timeout(Some(Duration::from_secs(1)));
        let _ = self.ask(&format!("cmd=abort exitcode={status} message={word}"), "cmd");
        true
    }
}

fn key(round: u8, rank: usize, piece: usize) -> String {
    format!("ringbell-{round}-{rank}-{piece}")
}
