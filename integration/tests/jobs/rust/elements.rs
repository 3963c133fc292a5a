//! A layout must have the elements of the buffer that it lies over.

use ringbell::op::Sum;
use ringbell::{
    Blocks, Complex, Datatype, Element, ErrorKind, Halo, LayoutError, Operation, Plain, Region,
    View, testing,
};

use super::assert_fails;

#[derive(Clone, Copy, Debug, Default, PartialEq, Datatype)]
#[repr(C)]
struct Body {
    mass: f64,
    id: u64,
}

/// The field at `offset` of each `Body` in turn, taken for a `T`.
fn field<T: Plain>(offset: isize) -> Datatype {
    let one = Datatype::hindexed_block(1, &[offset], &T::datatype()).unwrap();
    Datatype::resized(0, 16, &one).unwrap()
}

#[test]
fn every_call_refuses_a_layout_of_other_elements() {
    testing::run(2, |world| {
        let (peer, mut data) = (1 - world.rank(), [1.5_f64; 4]);
        let straddling = Datatype::hvector(2, 1, 12, &f64::datatype())?;
        let mixed = Datatype::structure(&[1, 1], &[0, 8], &[f64::datatype(), i64::datatype()])?;
        let of = |item| Datatype::contiguous(2, &item);
        let window = world.window::<f64>(4)?;
        window.fence()?;
        for layout in
            [of(f32::datatype())?, of(u64::datatype())?, of(u8::datatype())?, straddling, mixed]
        {
            let refused = |result| assert_fails::<()>(result, ErrorKind::Layout, "of type `f64`");
            refused(world.allreduce(&mut View::new(&mut data, &layout), Sum));
            refused(world.send(&View::new(&data, &layout), peer, 0));
            refused(world.recv(&mut View::new(&mut data, &layout), peer, 0).map(drop));
            let blocks = Blocks::layouts(&mut data, [(0, layout.clone()), (1, layout.clone())]);
            refused(world.run(Operation::allgather(&[0.0; 2], blocks)).map(drop));
            refused(Halo::<f64>::new(4).send(0, &layout, peer, 0));
            refused(Halo::<f64>::new(4).recv(0, &layout, peer, 0));
            refused(window.put(&View::new(&data, &layout), peer, 0));
            refused(window.get(&mut data[..2], peer, Region::new(&layout)));
            refused(window.accumulate(&data[..2], peer, Region::new(&layout), Sum));
            let unpackable = matches!(layout.pack(&data, 1), Err(LayoutError::Elements { .. }));
            assert_eq!(unpackable, layout.element() != Some(Element::U8));
        }
        window.fence()?;
        assert_eq!((data, window.local().to_vec()), ([1.5; 4], vec![0.0; 4]));
        window.free()
    });
}

#[test]
fn a_layout_may_pick_fields_of_its_own_type() {
    testing::run(1, |world| {
        let bodies = [Body { mass: 0.5, id: 7 }, Body { mass: 1.5, id: 8 }];
        let (masses, ids) = (field::<f64>(0), field::<u64>(8));
        let mut got = [Body::default(); 2];
        let view = |layout| View::new(&bodies, layout).repeat(2);
        world.send_recv(&view(&ids), 0, &mut View::new(&mut got, &ids).repeat(2), 0, 0)?;
        assert_eq!(got.map(|body| (body.mass, body.id)), [(0.0, 7), (0.0, 8)]);

        let (swapped, number) = (field::<f64>(8), f64::datatype());
        assert_fails(world.send(&view(&swapped), 0, 0), ErrorKind::Layout, "f64 at byte 8");
        // One copy lies on `mass`, and a second would lie on `id`.
        world.send(&View::new(&bodies, &number), None, 0)?;
        assert_fails(world.send(&view(&number), None, 0), ErrorKind::Layout, "f64 at byte 8");

        let across = Operation::allgather(view(&masses), View::new(&mut got, &ids).repeat(2));
        assert_fails(world.run(across), ErrorKind::Type, "type f64, and the other of type u64");
        let window = world.window::<Body>(2)?;
        window.fence()?;
        assert_fails(window.put(&view(&masses), 0, 0), ErrorKind::Type, "f64");
        let into_ids = window.put(&view(&masses), 0, Region::new(&ids).repeat(2));
        assert_fails(into_ids, ErrorKind::Type, "u64");
        window.put(&view(&masses), 0, Region::new(&masses).repeat(2))?;
        window.fence()?;
        assert_eq!(window.local().get(1), Body { mass: 1.5, id: 0 });

        let real_parts = masses.pack(&[Complex::new(0.5, 9.0), Complex::new(1.5, 9.0)], 2)?;
        assert_eq!(real_parts, masses.pack(&bodies, 2)?);
        assert_eq!(number.pack(&real_parts, 2)?, real_parts);
        window.free()
    });
}
