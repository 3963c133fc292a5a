//! Progress costs what is ready, not what exists.

use crate::*;
use ringbell_collectives::Partitioned;
use ringbell_typecache::RawBuffer;

#[test]
fn each_partitioned_message_takes_a_few_steps_however_many_wait() {
    const MESSAGES: usize = 1000;
    let steps = job(2, |world| {
        let (sends, peer) = (world.rank() == 0, 1 - world.rank());
        let mut items: Vec<_> = (0..MESSAGES).map(|item| if sends { item } else { 0 }).collect();
        let end = |item: &mut usize| {
            let buffer = RawBuffer::of_slice(item, 1);
            Partitioned::new(world, buffer, sends.then_some(1), peer, 0).unwrap()
        };
        let ends: Vec<_> = items.iter_mut().map(end).collect();
        let steps = task_steps(world, || {
            let requests: Vec<_> = ends.iter().map(start_partitioned).collect();
            ends.iter().filter(|_| sends).for_each(|end| end.make_ready(0).unwrap());
            requests.into_iter().for_each(|request| _ = world.endpoint().wait(request).unwrap());
        });
        world.barrier().unwrap();
        assert!(items.into_iter().eq(0..MESSAGES));
        steps
    });
    assert!(steps.iter().all(|&steps| steps <= 5 * MESSAGES as u64), "{steps:?}");
}
