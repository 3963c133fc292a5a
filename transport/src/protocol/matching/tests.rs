use super::*;

type Naive = (u64, Option<usize>, Option<i32>);

fn naive_takes(pattern: Naive, envelope: Naive) -> bool {
    pattern.0 == envelope.0
        && (pattern.1.is_none() || pattern.1 == envelope.1)
        && (pattern.2.is_none() || pattern.2 == envelope.2)
}

fn random(rng: &mut fastrand::Rng, wildcards: bool) -> (Naive, Key) {
    let source = (!wildcards || rng.u8(..4) > 0).then(|| rng.usize(..3));
    let tag = (!wildcards || rng.u8(..4) > 0).then(|| [0, 1, i32::MAX][rng.usize(..3)]);
    let context = rng.u64(..2);
    ((context, source, tag), Key::new(context, source, tag))
}

#[test]
fn a_message_goes_to_the_receive_that_a_linear_search_finds() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut posted, mut naive) = (Posted::default(), Vec::new());
        for item in 0..400 {
            match rng.u8(..10) {
                0..5 => {
                    let (pattern, key) = random(&mut rng, true);
                    posted.push(key, item);
                    naive.push((pattern, key, item));
                }
                5 if !naive.is_empty() => {
                    let (_, key, item) = naive.remove(rng.usize(..naive.len()));
                    posted.remove(key, item);
                }
                _ => {
                    let (envelope, key) = random(&mut rng, false);
                    let first = naive.iter().position(|entry| naive_takes(entry.0, envelope));
                    assert_eq!(posted.take(key), first.map(|at| naive.remove(at).2), "seed {seed}");
                }
            }
            assert_eq!(posted.is_empty(), naive.is_empty());
        }
    }
}

#[test]
fn a_receive_gets_the_message_that_a_linear_search_finds() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut unexpected, mut naive) = (Unexpected::default(), Vec::new());
        for item in 0..400 {
            if rng.bool() {
                let (envelope, key) = random(&mut rng, false);
                if rng.u8(..8) == 0 {
                    unexpected.push_front(key, item);
                    naive.insert(0, (envelope, item));
                } else {
                    unexpected.push(key, item);
                    naive.push((envelope, item));
                }
                continue;
            }
            let ((pattern, key), remove) = (random(&mut rng, true), rng.u8(..4) > 0);
            let first = naive.iter().position(|entry| naive_takes(pattern, entry.0));
            let expected = first.map(|at| if remove { naive.remove(at).1 } else { naive[at].1 });
            assert_eq!(unexpected.find(key, remove), expected, "seed {seed}");
        }
    }
}

#[test]
fn thousands_of_patterns_keep_their_order_through_cancellations() {
    let key = |receive: u32| Key::new(0, Some(1), Some((receive % 3000 * 7) as i32));
    let mut posted = Posted::default();
    (0..12_000).for_each(|receive| posted.push(key(receive), receive));
    assert_eq!(posted.take(Key::new(1, Some(1), Some(0))), None);
    for receive in (3000..6000).chain(9000..12_000).rev() {
        posted.remove(key(receive), receive);
    }
    for receive in (0..3000).rev().chain(6000..9000) {
        assert_eq!(posted.take(key(receive)), Some(receive));
    }
    assert!(posted.is_empty());
}
