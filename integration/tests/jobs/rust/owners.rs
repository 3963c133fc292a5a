//! Boxed and shared slices as owned buffers.

use std::sync::Arc;

use bytes::Bytes;
use ringbell::{Communicator, Operation, Owned, Result, Source, testing};
use ringbell_integration::{Link, on_every_link};
use ringbell_transport::Node;

use super::{LONG, as_rank, pattern};

on_every_link!(a_fan_out_shares_one_buffer);

/// In memory that cannot be written, nor be registered for writing.
static CONSTANT: [u8; LONG] = [7; LONG];

/// Rank 0 sends `data` to each other rank: by a request, and twice by a persistent one.
fn fan_out<B: Source<u8> + Owned + Clone + AsRef<[u8]>>(
    world: &Communicator,
    data: B,
) -> Result<()> {
    if world.rank() == 0 {
        let send = |to| Operation::send(data.clone(), to, 0);
        for request in [1, 2].map(|to| world.start(send(to))) {
            assert!(std::ptr::eq(request?.wait()?.0.as_ref(), data.as_ref()));
        }
        for persistent in [1, 2].map(|to| world.persist(send(to))) {
            let mut persistent = persistent?;
            (0..2)
                .try_for_each(|_| persistent.start().and_then(|()| persistent.wait().map(drop)))?;
        }
        return Ok(());
    }
    let boxed = Box::<[u8]>::from(vec![0; LONG]);
    let (boxed, _) = world.start(Operation::recv(boxed, 0, 0))?.wait()?;
    assert!(*boxed == *data.as_ref());
    let mut persistent = world.persist(Operation::recv(boxed, 0, 0))?;
    for _ in 0..2 {
        persistent.buffers()?.fill(0);
        persistent.start()?;
        persistent.wait()?;
        assert!(persistent.buffers()? == data.as_ref());
    }
    Ok(())
}

fn a_fan_out_shares_one_buffer(link: Link) {
    link.job(3).run(|_| {
        as_rank(|world| {
            let shared = Arc::<[u8]>::from(pattern(0, LONG));
            fan_out(world, shared.clone())?;
            assert_eq!(Arc::strong_count(&shared), 1);
            fan_out(world, Bytes::from(pattern(1, LONG + 5)).slice(5..))?;
            fan_out(world, Bytes::from_static(&CONSTANT))?;

            let own: Box<[usize]> = [world.rank()].into();
            let gather = Operation::allgather(own, Box::<[usize]>::from([9; 3]));
            assert_eq!(*world.start(gather)?.wait()?.0.1, [0, 1, 2]);
            Ok(())
        })
    });
}

#[test]
fn a_dropped_operation_keeps_its_buffer_until_it_is_done() {
    testing::run(1, |world| {
        let shared = Arc::<[u8]>::from(pattern(0, LONG));
        let send = || Operation::send_synchronous(shared.clone(), 0, 0);
        drop(world.start(send())?);
        world.persist(send())?.start()?;
        drop(world.persist(send())?);
        for left in [2, 1] {
            assert_eq!(Arc::strong_count(&shared), left + 1);
            assert!(world.recv_vec::<u8>(0, 0)?.0 == *shared);
            // A progress pass frees the buffer.
            world.try_probe(0, 1)?;
        }
        assert_eq!(Arc::strong_count(&shared), 1);
        Ok(())
    });
}

#[test]
fn a_window_hands_its_box_back() {
    let parts = testing::run(2, |world| {
        let window = world.window_over(Box::<[usize]>::from([9; 2]))?;
        window.fence()?;
        window.put(&[world.rank()], 1 - world.rank(), 1)?;
        window.fence()?;
        window.free().map(Vec::from)
    });
    assert_eq!(parts, [[9, 1], [9, 0]]);
}

#[test]
fn peers_take_them_too() -> ringbell_transport::Result<()> {
    let node = Node::builder().secret("secret").listen("127.0.0.1:0").wait()?;
    let (sender, receiver) =
        (node.connect(node.local_addr().unwrap()).wait()?, node.accept().wait()?);
    let shared = Arc::<[u8]>::from(pattern(0, LONG));
    let sends = (sender.send(0, shared.clone()), sender.send(0, Bytes::from_owner(shared.clone())));
    for _ in 0..2 {
        let (got, _) = receiver.recv_into(0, Box::<[u8]>::from(vec![0; LONG])).wait()?;
        assert!(*got == *shared);
    }
    assert_eq!([sends.0.wait()?.as_ptr(), sends.1.wait()?.as_ptr()], [shared.as_ptr(); 2]);
    Ok(())
}
