//! The client side of PMI-1, the start-up protocol of `ringbell run`, Hydra and `srun --mpi=pmi2`:
//! lines of `key=value` fields on an inherited socket.
//!
//! Slurm takes each read of up to 1,024 bytes for one command. So a command goes in one write, and
//! only after the answer to the last.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::{ABORT_TIMEOUT, Gathered, Protocol, report_abort, too_late};
use crate::base::LaunchConfig;

/// Values are sent in pieces of this size, so that each command fits one of Slurm's reads.
const LONGEST_PIECE: usize = 512;
/// Ends the last piece of a value.
const LAST: &str = ".";
const LONGEST_LINE: u64 = 4096;
const LONGEST_REASON: usize = 900;

pub(super) struct Pmi {
    socket: BufReader<UnixStream>,
    rank: usize,
    store: String,
    piece: usize,
    /// How long the other ranks may take to start.
    start_timeout: Option<Duration>,
    finalized: bool,
}

impl Pmi {
    pub(super) fn connect(
        socket: UnixStream,
        rank: usize,
        variables: &LaunchConfig,
    ) -> Result<Self, String> {
        let (socket, start_timeout) = (BufReader::new(socket), Some(variables.start_timeout()));
        let mut pmi =
            Self { socket, rank, store: String::new(), piece: 0, start_timeout, finalized: false };
        pmi.ask_within(start_timeout, "cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
        // The limit counts a terminating zero.
        let room = pmi.ask("cmd=get_maxes", "vallen_max")?.parse().unwrap_or(0_usize);
        pmi.piece = room.saturating_sub(1).clamp(1, LONGEST_PIECE);
        pmi.store = pmi.ask("cmd=get_my_kvsname", "kvsname")?;
        if pmi.is_ours() {
            // `ringbell run` knows when a rank will never join, and a rank may be under a debugger.
            pmi.start_timeout = variables.start_timeout;
        }
        Ok(pmi)
    }

    fn is_ours(&self) -> bool {
        self.store.starts_with("ringbell-")
    }

    /// Slurm names the store `JOB.STEP`.
    fn is_slurm(&self) -> bool {
        let is_number = |text: &str| text.parse::<u64>().is_ok();
        self.store.split_once('.').is_some_and(|(job, step)| is_number(job) && is_number(step))
    }

    fn ask(&mut self, command: &str, wanted: &str) -> Result<String, String> {
        self.ask_within(None, command, wanted)
    }

    /// Sends a command, and returns one field of the answer.
    fn ask_within(
        &mut self,
        limit: Option<Duration>,
        command: &str,
        wanted: &str,
    ) -> Result<String, String> {
        let (mut answer, mut socket) = (String::new(), self.socket.get_ref());
        let answered = (socket.set_read_timeout(limit))
            .and_then(|()| socket.write_all(format!("{command}\n").as_bytes()))
            .and_then(|()| self.socket.by_ref().take(LONGEST_LINE).read_line(&mut answer));
        match (answered, limit) {
            (Ok(1..), _) => {}
            (Err(error), Some(limit)) if error.kind() == ErrorKind::WouldBlock => {
                return Err(too_late(limit));
            }
            _ => {
                return Err(
                    "the launcher is gone, or has served a program of this rank before".into()
                );
            }
        }
        let field = |key| {
            answer.split_whitespace().find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
        };
        let value = field(wanted).filter(|_| field("rc").is_none_or(|code| code == "0"));
        let name = command.split(' ').next().unwrap_or_default();
        value
            .map(str::to_owned)
            .ok_or_else(|| format!("the launcher answered {name} with {:?}", answer.trim()))
    }
}

impl Protocol for Pmi {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<Gathered, String> {
        let text = hex::encode(bytes) + LAST;
        for (index, piece) in text.as_bytes().chunks(self.piece).enumerate() {
            let (key, piece) = (key(round, self.rank, index), String::from_utf8_lossy(piece));
            self.ask(&format!("cmd=put kvsname={} key={key} value={piece}", self.store), "cmd")?;
        }
        let passed = self.ask_within(self.start_timeout, "cmd=barrier_in", "cmd");
        passed.map(|_| Gathered::new()).inspect_err(|reason| self.end_failed_job(reason))
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        // A hang report may still ask, and a launcher need not answer any more.
        if self.finalized {
            return Err("this rank has left its launcher".into());
        }
        let (mut text, mut index) = (String::new(), 0);
        while !text.ends_with(LAST) {
            let key = key(round, rank, index);
            text += &self.ask(&format!("cmd=get kvsname={} key={key}", self.store), "value")?;
            index += 1;
        }
        hex::decode(text.trim_end_matches(LAST))
            .map_err(|_| format!("the launcher garbled what rank {rank} shared"))
    }

    /// Slurm answers -1.
    fn app_number(&mut self) -> Option<usize> {
        self.ask("cmd=get_appnum", "appnum").ok()?.parse().ok()
    }

    fn finalize(&mut self) -> Result<(), String> {
        self.finalized = true;
        self.ask("cmd=finalize", "cmd").map(drop)
    }

    /// Without `-K`, Slurm lets the other ranks run on.
    fn end_failed_job(&mut self, reason: &str) {
        if self.is_slurm() && !self.finalized {
            self.abort(1, reason);
        }
    }

    /// Waits a moment for the launcher to take note, so that it reports this rank as the root
    /// cause, and not the peers that fail because of it.
    fn abort(&mut self, status: i32, reason: &str) -> bool {
        let mut command = format!("cmd=abort exitcode={status}");
        if self.is_ours() {
            command += &format!(" message={}", escape(reason));
        } else {
            report_abort(self.rank, reason);
        }
        let _ = self.ask_within(Some(ABORT_TIMEOUT), &command, "cmd");
        true
    }
}

fn key(round: u8, rank: usize, piece: usize) -> String {
    format!("ringbell-{round}-{rank}-{piece}")
}

fn escape(reason: &str) -> String {
    let mut escaped = String::new();
    for letter in reason.chars() {
        match letter {
            _ if escaped.len() > LONGEST_REASON => break,
            ' ' => escaped.push('_'),
            '!'..='~' if !"_%=".contains(letter) => escaped.push(letter),
            _ => escaped.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
        }
    }
    escaped
}
