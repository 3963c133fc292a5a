//! `RINGBELL_CHECK` and `RINGBELL_ALGORITHM`.

use crate::{model::*, *};
use ringbell_collectives::{Blocks, Error};

#[test]
fn check_mode_lets_matching_calls_through() {
    for size in [1, 3] {
        job_with(size, &[("CHECK", "1")], |world| {
            let mut random = fastrand::Rng::with_seed(1);
            for kind in KINDS.repeat(12) {
                Trial::random(kind, Algorithm::Tuned, size, 300, &mut random).check(world).unwrap();
            }
        });
    }
}

#[test]
fn check_mode_tells_every_rank_both_sides_of_a_disagreement() {
    job_with(3, &[("CHECK", "1")], |world| {
        let mut items = [0; 12];
        let (two, all) =
            (Data { count: 2, ..data(&mut items) }, in_place(&mut items, &U64, Op::Sum));
        let broadcast = |data, root| Call::Broadcast { data, root };
        let gather = |count| Call::Gather {
            send: Some(Data { count, ..two }),
            recv: Some(Blocks::Even(two)),
            root: 1,
            varying: false,
        };
        let maximum = Operands { op: Reducer::Builtin(Op::Max), ..all };
        let disagreements = [
            (
                broadcast(two, 0),
                Call::Barrier,
                "rank 0 called broadcast with root 0, but rank 2 called barrier",
            ),
            (broadcast(two, 0), broadcast(two, 1), "but rank 2 called broadcast with root 1"),
            (
                broadcast(two, 0),
                broadcast(Data { count: 3, ..two }, 0),
                "rank 0 expects 2 of u64, but rank 2 has 3 of u64",
            ),
            (
                broadcast(two, 0),
                broadcast(Data { datatype: &F64, ..two }, 0),
                "2 of u64, but rank 2 has 2 of f64",
            ),
            (
                Call::Allreduce(all),
                Call::Allreduce(maximum),
                "by sum, but rank 2 called allreduce by max",
            ),
            (gather(2), gather(1), "rank 1 expects 2 of u64, but rank 2 has 1 of u64"),
        ];
        for form in FORMS {
            for (usual, odd, sides) in &disagreements {
                let call = if world.rank() == 2 { odd } else { usual };
                let Err(Error::Mismatch(message)) = perform(world, call, Algorithm::Tuned, form)
                else {
                    panic!("no mismatch where {sides}");
                };
                assert!(message.replace("non-blocking ", "").contains(sides), "{message}");
                assert_eq!(sum(world, 1), 3);
            }
        }
    });
}

#[test]
fn the_environment_names_an_algorithm_for_the_calls_that_have_it() {
    let sent = job_with(4, &[("ALGORITHM", " Pipeline ")], |world| {
        run(world, &Call::Broadcast { data: data(&mut [0]), root: 0 }).unwrap();
        let sent = world.endpoint().counters().messages_sent;
        assert_eq!(world.dup().unwrap().size(), 4);
        sent
    });
    assert_eq!(sent, [1, 1, 1, 0]);
}

#[test]
fn an_unknown_algorithm_in_the_environment_is_refused() {
    let endpoint = Arc::new(endpoints(1, &[("ALGORITHM", "spiral")]).remove(0));
    let message = Communicator::world(endpoint).unwrap_err().to_string();
    assert!(["RINGBELL_ALGORITHM", "spiral", "k-nomial"].iter().all(|word| message.contains(word)));
}

#[test]
fn names_parse_as_people_type_them() {
    for &algorithm in Algorithm::ALL {
        assert_eq!(algorithm.to_string().parse::<Algorithm>().unwrap(), algorithm);
    }
    assert_eq!(" KNomial\t".parse::<Algorithm>().unwrap(), Algorithm::KNomial);
    let typed = "In_Order binomial".parse::<Algorithm>();
    assert_eq!(typed.unwrap(), Algorithm::InOrderBinomial);
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    let message = "spiral".parse::<Algorithm>().unwrap_err().to_string();
    assert!(message.contains("spiral"));
    assert!(Algorithm::ALL.iter().all(|a| message.contains(&a.to_string())));
}
