//! Merges the output of many sources so that no line holds the bytes of two.
//!
//! Bytes wait until their line is complete. A prompt, or a line too long to keep, goes out
//! unfinished; its source then *owns* the output, and the others wait until it ends the line.

use std::mem;

/// How much of one source's output we keep before we pass it on or stop reading.
const MAX_PENDING: usize = 1 << 20;

#[derive(Default)]
struct Source {
    /// Begins each of its lines.
    label: String,
    pending: Vec<u8>,
    /// How much of `pending` is whole lines.
    whole: usize,
    ended: bool,
}

impl Source {
    /// How many bytes are due to be passed on.
    fn due(&self) -> usize {
        let is_long = self.whole == 0 && self.pending.len() >= MAX_PENDING;
        if self.ended || is_long { self.pending.len() } else { self.whole }
    }
}

pub(super) struct Lines {
    sources: Vec<Source>,
    /// The source whose line the merged bytes end in the middle of.
    mid_line: Option<usize>,
    owner: Option<usize>,
    merged: Vec<u8>,
}

impl Lines {
    /// One source for each label.
    pub(super) fn new(labels: impl IntoIterator<Item = String>) -> Self {
        Self {
            sources: labels
                .into_iter()
                .map(|label| Source { label, ..Source::default() })
                .collect(),
            mid_line: None,
            owner: None,
            merged: Vec::new(),
        }
    }

    /// The bytes that are ready to be written.
    pub(super) fn take(&mut self) -> Vec<u8> {
        mem::take(&mut self.merged)
    }

    pub(super) fn has_room(&self, source: usize) -> bool {
        self.sources[source].pending.len() < MAX_PENDING
    }

    /// The source that owns the output, if others wait for it.
    pub(super) fn blocker(&self) -> Option<usize> {
        self.owner.filter(|_| self.sources.iter().any(|source| source.due() > 0))
    }

    pub(super) fn feed(&mut self, index: usize, bytes: &[u8]) {
        let source = &mut self.sources[index];
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            source.whole = source.pending.len() + last + 1;
        }
        source.pending.extend_from_slice(bytes);
        self.advance(index);
    }

    pub(super) fn end(&mut self, index: usize) {
        self.sources[index].ended = true;
        self.advance(index);
    }

    /// Passes on an unfinished line. Returns false if another source owns the output.
    pub(super) fn show_prompt(&mut self, index: usize) -> bool {
        if self.owner.is_none() {
            self.pass_on(index, self.sources[index].pending.len());
        }
        self.owner.is_none_or(|owner| owner == index)
    }

    /// Takes the output from its owner, whose line will go on in a new one.
    pub(super) fn interrupt(&mut self) {
        if let Some(owner) = self.owner.take() {
            self.serve_all(owner);
        }
    }

    fn advance(&mut self, index: usize) {
        let Source { whole, pending, .. } = &self.sources[index];
        match self.owner {
            None => self.serve(index),
            Some(owner) if owner != index => {}
            Some(_) => {
                self.pass_on(index, if *whole > 0 { *whole } else { pending.len() });
                if self.owner.is_none() || self.sources[index].ended {
                    self.owner = None;
                    self.serve_all(index);
                }
            }
        }
    }

    fn serve_all(&mut self, last: usize) {
        for index in (last + 1..self.sources.len()).chain(0..=last) {
            self.serve(index);
        }
    }

    fn serve(&mut self, index: usize) {
        while self.owner.is_none() && self.sources[index].due() > 0 {
            self.pass_on(index, self.sources[index].due());
        }
    }

    fn pass_on(&mut self, index: usize, length: usize) {
        if length == 0 {
            return;
        }
        if self.mid_line.is_some_and(|other| other != index) {
            self.merged.push(b'\n');
        }
        let source = &mut self.sources[index];
        let bytes = &source.pending[..length];
        if source.label.is_empty() {
            self.merged.extend_from_slice(bytes);
        } else {
            for (number, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
                if number > 0 || self.mid_line != Some(index) {
                    self.merged.extend_from_slice(source.label.as_bytes());
                }
                self.merged.extend_from_slice(line);
            }
        }
        source.pending.drain(..length);
        source.whole = 0;
        self.mid_line = (self.merged.last() != Some(&b'\n')).then_some(index);
        self.owner = self.mid_line.filter(|_| !source.ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines of one letter, the last without its newline.
    fn text(random: &mut fastrand::Rng, letter: u8) -> Vec<u8> {
        let lengths = [1, 2, 80, 5000, MAX_PENDING - 1, 2 * MAX_PENDING];
        let line = |_| vec![letter; random.choice(lengths).unwrap()];
        (0..5).map(line).collect::<Vec<_>>().join(&b'\n')
    }

    #[test]
    fn lines_stay_whole_and_in_order_however_they_arrive() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let texts = [0, 1, 2].map(|letter| text(&mut random, letter));
            let mut unread = texts.each_ref().map(Vec::as_slice);
            let mut lines = Lines::new(vec![String::new(); texts.len()]);
            while unread.iter().any(|rest| !rest.is_empty()) {
                let readable = |&index: &usize| !unread[index].is_empty() && lines.has_room(index);
                let readable: Vec<_> = (0..texts.len()).filter(readable).collect();
                let index = random.choice(readable).expect("some source can go on");
                let length = random.usize(1..=65536).min(unread[index].len());
                lines.feed(index, unread[index].split_off(..length).unwrap());
                if unread[index].is_empty() {
                    lines.end(index);
                } else if random.u8(..8) == 0 {
                    lines.show_prompt(index);
                }
            }
            let merged = lines.take();
            let split = |text| <[u8]>::split(text, |&byte| byte == b'\n');
            for text in &texts {
                let own = split(&merged).filter(|line| line[0] == text[0]);
                assert!(own.eq(split(text)), "seed {seed}");
            }
        }
    }

    #[test]
    fn an_interrupted_line_goes_on_in_a_new_one() {
        let mut lines = Lines::new(["0:", "1:"].map(String::from));
        lines.feed(0, b"name? ");
        assert!(lines.show_prompt(0));
        lines.feed(1, b"news\n\n");
        lines.feed(0, b"age? ");
        assert_eq!(lines.take(), b"0:name? age? ");
        assert_eq!(lines.blocker(), Some(0));
        lines.interrupt();
        lines.feed(0, b"thanks\n");
        assert_eq!(lines.take(), b"\n1:news\n1:\n0:thanks\n");
    }
}
