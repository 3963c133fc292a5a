//! The control plane carries no questions yet, so a report has no verdict.
#![allow(dead_code)]

use std::time::Duration;

#[derive(Clone)]
pub(crate) enum Questions {}

pub(crate) enum Silence {
    Stopped,
    Gone(String),
}

impl Questions {
    pub(crate) fn answer_with(&self, _: impl Fn(usize, &[u8]) -> Vec<u8>) {}

    pub(crate) fn ask(&self, _: usize, _: &[u8], _: Duration) -> Result<Vec<u8>, Silence> {
        match *self {}
    }
}
