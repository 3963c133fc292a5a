use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use crate::{Endpoint, Pattern, Result, Task, Worker};

/// Reports the thread on which it first sees a message.
struct Watchdog(Sender<Option<String>>);

impl Task for Watchdog {
    fn advance(&mut self, engine: &mut Worker) -> Option<Result<()>> {
        let any = Pattern { context: crate::endpoint::PLAIN, rank: None, tag: None };
        engine.probe(any).unwrap()?;
        self.0.send(std::thread::current().name().map(String::from)).unwrap();
        Some(Ok(()))
    }
}

#[test]
fn tasks_advance_while_a_guard_lives_and_the_lock_stays_biased() {
    let ranks = Endpoint::local_job(2).unwrap();
    for round in 0..20 {
        let (report, reports) = channel();
        let task = ranks[0].lock().spawn(Box::new(Watchdog(report)));
        ranks[1].send(b"?", 0, 0).unwrap();
        assert!(round > 0 || reports.recv_timeout(Duration::from_millis(20)).is_err());

        let moving = ranks[0].keep_progressing().unwrap();
        assert_eq!(reports.recv().unwrap().as_deref(), Some("ringbell-moving"));
        drop(moving);
        ranks[0].wait(task).unwrap();
        ranks[0].recv(&mut [0], None, None).unwrap();
        assert!(!ranks[0].engine.is_shared());
    }
}
