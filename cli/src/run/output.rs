//! Forwards the ranks' output. Each destination has a thread of its own, so that a slow reader
//! holds back the ranks that write to it, but never the supervisor.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::fstat;
use rustix::io::retry_on_intr;

use super::guard::{Relay, Request};
use super::lines::Lines;
use super::{Failure, root_cause};

/// An unfinished line from rank 0 that is this old is a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(200);
/// How long other lines wait for an unfinished one.
const LINE_WAIT: Duration = Duration::from_secs(2);
/// After a failure, a reader that takes nothing for this long is given up.
const STALL_LIMIT: Duration = Duration::from_secs(1);
/// C's stdio flushes a pipe in blocks of this size, and a pipe makes room in such pages.
const PAGE: usize = 4096;

/// What begins each line of a rank.
#[derive(Clone, Copy)]
pub(super) enum Labels {
    None,
    /// Hydra's form.
    Rank,
    /// Open MPI's form, in which 1 is the number of the job.
    RankAndStream,
}

impl Labels {
    /// Pairs the ranks' pipes of one stream with their labels.
    fn apply(self, stream: &str, pipes: Vec<OwnedFd>) -> impl Iterator<Item = (OwnedFd, String)> {
        pipes.into_iter().zip((0..).map(move |rank: usize| match self {
            Self::None => String::new(),
            Self::Rank => format!("[{rank}] "),
            Self::RankAndStream => format!("[1,{rank}]<{stream}>:"),
        }))
    }
}

pub(super) struct Output {
    /// The last one writes to stderr.
    forwarders: Vec<Forwarder>,
}

impl Output {
    /// Takes the ranks' pipes, in the order of the ranks.
    pub(super) fn start(
        stdouts: Vec<OwnedFd>,
        stderrs: Vec<OwnedFd>,
        labels: Labels,
    ) -> io::Result<Self> {
        let (stdouts, stderrs) = (labels.apply("stdout", stdouts), labels.apply("stderr", stderrs));
        let (out, err) = (fstat(io::stdout())?, fstat(io::stderr())?);
        let forwarders = if (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino) {
            // Two threads would cut into each other's lines.
            let pipes = stdouts.zip(stderrs).flat_map(<[_; 2]>::from);
            vec![Forwarder::start("stdout", io::stdout(), pipes, 2)?]
        } else {
            vec![
                Forwarder::start("stdout", io::stdout(), stdouts, 1)?,
                Forwarder::start("stderr", io::stderr(), stderrs, 1)?,
            ]
        };
        Ok(Self { forwarders })
    }

    /// Delivers what the ranks left, then reports the failure. Returns the status to exit with.
    pub(super) fn finish(self, failure: Option<Failure>, relay: &Relay) -> Result<u8, Failure> {
        let mut status = failure.as_ref().map_or(0, |failure| failure.status);
        let mut final_message = failure.map_or(String::new(), |failure| format!("{failure}\n"));
        for forwarder in self.forwarders.iter().rev() {
            forwarder.finish(&std::mem::take(&mut final_message));
        }

        let mut can_report = true;
        for (index, forwarder) in self.forwarders.into_iter().rev().enumerate() {
            while !(forwarder.wait(relay)? || (status != 0 && forwarder.is_stalled())) {
                match relay.next_request() {
                    Some(Request::Interrupt { signal, .. }) => {
                        return Ok(root_cause::signal_status(signal.as_raw()));
                    }
                    Some(Request::Abandon) => return Ok(1),
                    Some(Request::Notify(_)) | None => {}
                }
            }
            let name = forwarder.name;
            let message = if forwarder.is_stalled() {
                can_report &= index != 0;
                format!("nothing reads {name}, so the rest of it is dropped")
            } else {
                match forwarder.thread.join().expect("a forwarder panicked") {
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                        format!("cannot write to {name}: {error}")
                    }
                    _ => continue,
                }
            };
            status = status.max(1);
            if can_report {
                Failure::new(status, message).report();
            }
        }
        Ok(status)
    }
}

/// The supervisor's handle to a forwarding thread.
struct Forwarder {
    name: &'static str,
    thread: JoinHandle<io::Result<()>>,
    /// Carries the final message to the thread, and closes when the thread ends.
    control: UnixStream,
    writing_since: Arc<Mutex<Option<Instant>>>,
}

impl Forwarder {
    /// The first `prompt_pipes` of the pipes are those of rank 0.
    fn start(
        name: &'static str,
        destination: impl AsFd,
        pipes: impl Iterator<Item = (OwnedFd, String)>,
        prompt_pipes: usize,
    ) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let (pipes, labels): (_, Vec<_>) =
            pipes.map(|(pipe, label)| (Some(pipe.into()), label)).unzip();
        let pump = Pump {
            // The last source is the final message.
            lines: Lines::new(labels.into_iter().chain([String::new()])),
            pipes,
            prompts_due: vec![None; prompt_pipes],
            control: theirs,
            destination: destination.as_fd().try_clone_to_owned()?.into(),
            writing_since: Arc::default(),
        };
        Ok(Self {
            name,
            control,
            writing_since: pump.writing_since.clone(),
            thread: thread::Builder::new().spawn(move || pump.run())?,
        })
    }

    fn finish(&self, final_message: &str) {
        // These fail if the thread has ended, as it does when nobody reads any more.
        let _ = (&self.control).write_all(final_message.as_bytes());
        let _ = self.control.shutdown(Shutdown::Write);
    }

    /// Waits a little, or until the guard sends a request. Returns whether the thread has ended.
    fn wait(&self, relay: &Relay) -> io::Result<bool> {
        let mut sources = [readable(&self.control), readable(relay)];
        wait_for(&mut sources, Some(STALL_LIMIT / 10))?;
        Ok(!sources[0].revents().is_empty())
    }

    fn is_stalled(&self) -> bool {
        let since = *self.writing_since.lock().expect("it is only assigned");
        since.is_some_and(|since| since.elapsed() >= STALL_LIMIT)
    }
}

/// The forwarding thread. When it cannot write it closes the pipes, and the ranks that write on
/// fail as in any pipeline.
struct Pump {
    pipes: Vec<Option<File>>,
    lines: Lines,
    prompts_due: Vec<Option<Instant>>,
    control: UnixStream,
    destination: File,
    writing_since: Arc<Mutex<Option<Instant>>>,
}

impl Pump {
    fn run(mut self) -> io::Result<()> {
        let mut buffer = vec![0; 16 * PAGE];
        let mut finishing = false;
        // Which source owns the output, and for how long the others have waited for it.
        let mut blocker = (None, Duration::ZERO);
        while !finishing || self.pipes.iter().any(Option::is_some) {
            let owner = self.lines.blocker();
            if owner != blocker.0 {
                blocker = (owner, Duration::ZERO);
            }
            let start = Instant::now();
            let prompts = self.prompts_due.iter().flatten();
            let timeout = prompts
                .map(|due| due.saturating_duration_since(start))
                .chain(owner.map(|_| LINE_WAIT.saturating_sub(blocker.1)))
                .min();
            let (pipes, job_ended) = self.poll(timeout)?;
            blocker.1 += start.elapsed();

            for (index, is_ready) in pipes {
                if is_ready {
                    self.read(index, &mut buffer)?;
                } else if finishing {
                    // The pipe is empty, and open only in a process outside the job.
                    self.close(index);
                }
            }
            finishing = job_ended;
            if owner.is_some() && blocker.1 >= LINE_WAIT {
                self.lines.interrupt();
                blocker = (None, Duration::ZERO);
            }
            self.show_prompts();
            self.write()?;
        }
        let mut final_message = Vec::new();
        self.control.read_to_end(&mut final_message)?;
        self.lines.feed(self.pipes.len(), &final_message);
        self.write()
    }

    /// Returns the pipes that we have room for, each with its readiness, and if the job has ended.
    fn poll(&self, timeout: Option<Duration>) -> io::Result<(Vec<(usize, bool)>, bool)> {
        let (indices, mut sources): (Vec<_>, Vec<_>) = (self.pipes.iter().enumerate())
            .filter(|&(index, _)| self.lines.has_room(index))
            .filter_map(|(index, pipe)| Some((index, readable(pipe.as_ref()?))))
            .unzip();
        sources.push(readable(&self.control));
        wait_for(&mut sources, timeout)?;
        let mut ready = sources.iter().map(|source| !source.revents().is_empty());
        let job_ended = ready.next_back() == Some(true);
        Ok((indices.into_iter().zip(ready).collect(), job_ended))
    }

    fn read(&mut self, index: usize, buffer: &mut [u8]) -> io::Result<()> {
        let pipe = self.pipes[index].as_ref().expect("it was polled");
        let length = retry_on_intr(|| rustix::io::read(pipe, &mut *buffer))?;
        let bytes = &buffer[..length];
        if let Some(due) = self.prompts_due.get_mut(index) {
            // A full block that ends in mid-line is a buffer that overflowed, not a prompt.
            let is_prompt = !bytes.ends_with(b"\n") && !length.is_multiple_of(PAGE);
            let earlier = due.filter(|_| !bytes.contains(&b'\n'));
            *due = is_prompt.then(|| earlier.unwrap_or(Instant::now() + PROMPT_DELAY));
        }
        match length {
            0 => self.close(index),
            _ => self.lines.feed(index, bytes),
        }
        Ok(())
    }

    fn close(&mut self, index: usize) {
        self.pipes[index] = None;
        self.lines.end(index);
    }

    fn show_prompts(&mut self) {
        let now = Instant::now();
        for (index, due) in self.prompts_due.iter_mut().enumerate() {
            if due.is_some_and(|due| due <= now) {
                *due = (!self.lines.show_prompt(index)).then_some(now + PROMPT_DELAY);
            }
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let note = |since| *self.writing_since.lock().expect("it is only assigned") = since;
        let merged = self.lines.take();
        let mut rest = &merged[..];
        while !rest.is_empty() {
            note(Some(Instant::now()));
            // A page at a time, so that a slow reader does not look stalled.
            let written = write_some(&self.destination, &rest[..rest.len().min(PAGE)]);
            note(None);
            rest = &rest[written?..];
        }
        Ok(())
    }
}

/// Blocks even if whoever shares the destination with us has made it non-blocking.
fn write_some(mut destination: &File, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match destination.write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                wait_for(&mut [PollFd::new(&destination, PollFlags::OUT)], None)?;
            }
            written => return written,
        }
    }
}

fn readable(source: &impl AsFd) -> PollFd<'_> {
    PollFd::new(source, PollFlags::IN)
}

fn wait_for(sources: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    retry_on_intr(|| poll(sources, timeout.as_ref()))?;
    Ok(())
}
