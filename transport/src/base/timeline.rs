//! `RINGBELL_TRACE`: a rank's messages, waits and collectives, as events that Perfetto reads.

use std::collections::HashMap;
use std::fmt::Arguments;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::lock;
use super::trace_file::{TraceFile, now};

const FLUSH_BYTES: usize = 256 << 10;

pub(crate) struct Timeline {
    rank: usize,
    epoch: Duration,
    state: Mutex<State>,
}

struct State {
    /// None after a write has failed.
    file: Option<TraceFile>,
    events: Vec<u8>,
    /// The number of the last message, by whether it was sent and by peer. Messages arrive in the
    /// order of their sends, so both ends give a message the same number.
    numbers: HashMap<(bool, usize), usize>,
}

/// A slice of one thread's timeline, which ends when this is dropped.
pub struct Span<'a>(&'a Timeline);

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Timeline {
    pub(crate) fn open(path: &Path, rank: usize) -> Result<Arc<Self>, String> {
        let (file, epoch) = TraceFile::open(path)?;
        let state = State { file: Some(file), events: Vec::new(), numbers: HashMap::new() };
        let timeline = Arc::new(Self { rank, epoch, state: state.into() });
        let host = crate::base::host_name()
            .replace(|c: char| !c.is_ascii_graphic() || "\"\\".contains(c), "?");
        let about = |key, value: Arguments| {
            timeline.record(format_args!(
                r#""ph":"M","name":"process_{key}","args":{{"{key}":{value}}}"#
            ))
        };
        about("name", format_args!(r#""rank {rank} on {host}""#));
        about("sort_index", format_args!("{rank}"));
        timeline.flush();

        Ok(timeline)
    }

    fn record(&self, fields: Arguments) {
        thread_local!(static THREAD: i32 = rustix::thread::gettid().as_raw_pid());
        let time = now().saturating_sub(self.epoch).as_nanos() as u64;
        // Perfetto takes process 0 for the kernel's.
        let (process, thread) = (self.rank + 1, THREAD.with(|&thread| thread));
        let (micros, nanos) = (time / 1000, time % 1000);
        let mut state = lock(&self.state);
        let _ = write!(
            state.events,
            "\n,{{\"ts\":{micros}.{nanos:03},\"pid\":{process},\"tid\":{thread},{fields}}}"
        );
        if state.events.len() >= FLUSH_BYTES {
            state.flush(self.rank);
        }
    }

    pub(crate) fn flush(&self) {
        lock(&self.state).flush(self.rank);
    }

    #[cold]
    pub(crate) fn span(&self, name: &str) -> Span<'_> {
        self.begin(name);
        Span(self)
    }

    pub(crate) fn begin(&self, name: &str) {
        self.record(format_args!(r#""ph":"B","name":"{name}""#));
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn end(&self) {
        self.record(format_args!(r#""ph":"E""#));
    }

    /// Records the start or end of a task, which belongs to no one thread.
    #[cold]
    pub(crate) fn task(&self, name: &str, id: u32, starts: bool) {
        let phase = if starts { 'b' } else { 'e' };
        self.record(format_args!(
            r#""ph":"{phase}","cat":"task","name":"{name}","id2":{{"local":"{id:#x}"}}"#
        ));
    }

    /// Records a send. It takes no `Envelope`, so that the caller can keep the fields in registers.
    #[cold]
    #[inline(never)]
    pub(crate) fn send(&self, context: u64, rank: usize, tag: i32, bytes: usize) {
        self.message(true, context, rank, tag, bytes);
    }

    /// Records that this rank has found an eager message or an RTS in a ring.
    #[cold]
    #[inline(never)]
    pub(crate) fn arrival(&self, context: u64, rank: usize, tag: i32, bytes: usize) {
        self.message(false, context, rank, tag, bytes);
    }

    fn message(&self, sent: bool, context: u64, rank: usize, tag: i32, bytes: usize) {
        let (name, flow, peer, ends) = match sent {
            true => ("send", "out", "to", [self.rank, rank]),
            false => ("arrival", "in", "from", [rank, self.rank]),
        };
        let number = *lock(&self.state)
            .numbers
            .entry((sent, rank))
            .and_modify(|last| *last += 1)
            .or_default();
        // Perfetto reads an arrow's name as one number.
        let id = twox_hash::XxHash3_64::oneshot(bytemuck::bytes_of(&[ends[0], ends[1], number]));
        self.record(format_args!(
            r#""ph":"X","dur":0.001,"name":"{name}","bind_id":"{id:#x}","flow_{flow}":true,"args":{{"{peer}":{rank},"tag":{tag},"context":{context},"bytes":{bytes}}}"#
        ));
    }
}

impl State {
    fn flush(&mut self, rank: usize) {
        let events = std::mem::take(&mut self.events);
        if let Some(file) = self.file.as_ref().filter(|_| !events.is_empty())
            && let Err(cause) = file.append(events)
        {
            crate::base::notify(&format!("rank {rank} goes on without its trace: {cause}"));
            self.file = None;
        }
    }
}
