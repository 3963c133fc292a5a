//! What serde values survive the journey, and what bad ones cost.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Debug;
use std::net::IpAddr;

use ringbell::{Communicator, ErrorKind, Result, testing};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::assert_fails;

/// Runs `check` on what rank 0 has passed to `send`, which rank 1 receives.
fn travel<V: DeserializeOwned>(
    send: impl Fn(&Communicator) -> Result<()> + Send + Sync + 'static,
    check: impl Fn(Result<V>) + Send + Sync + 'static,
) {
    testing::run(2, move |world| {
        if world.rank() == 0 {
            send(world)?;
        } else {
            check(world.recv_value(0, 0).map(|(value, _)| value));
        }
        world.barrier()
    });
}

fn survives<V>(value: V)
where
    V: Serialize + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static,
{
    let sent = value.clone();
    let send = move |world: &Communicator| world.send_value(&sent, 1, 0);
    travel(send, move |got: Result<V>| assert_eq!(got.unwrap(), value));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Newtype(Option<Option<u8>>),
    Tuple(u8, Option<()>),
    Struct { inner: Option<Unit> },
}

fn externals() -> Vec<External> {
    let inner = Some(Unit);
    let others = [External::Tuple(1, Some(())), External::Struct { inner }];
    [External::Unit, External::Newtype(Some(None))].into_iter().chain(others).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Sparse {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first: Option<u32>,
    #[serde(skip)]
    cache: u8,
    last: i64,
}

#[test]
fn tagged_and_untagged_enums_survive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Internal {
        Stop,
        Go { speed: f32, host: IpAddr, rest: Vec<External>, nothing: () },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "body")]
    enum Adjacent {
        Stop,
        Pair(u8, char),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Nothing,
        Whole(i64),
        Real(f64),
        Text(String),
        Marked { by: Unit },
    }
    let host = IpAddr::from([127, 0, 0, 1]);
    survives([Internal::Stop, Internal::Go { speed: 0.1, host, rest: externals(), nothing: () }]);
    survives([Adjacent::Stop, Adjacent::Pair(1, 'é')]);
    survives([Untagged::Nothing, Untagged::Whole(-2), Untagged::Real(2.0)]);
    survives([Untagged::Text("2".into()), Untagged::Marked { by: Unit }]);
    survives(json!({"a": [null, 1, -1.5, "b", {}, []]}));
}

#[test]
fn flattened_and_skipped_fields_survive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Outer {
        nested: Sparse,
        #[serde(flatten)]
        inner: Sparse,
        #[serde(flatten)]
        rest: BTreeMap<String, Option<Option<bool>>>,
    }
    let sparse = |first| Sparse { first, last: -7, ..Sparse::default() };
    survives([sparse(None), sparse(Some(1))]);
    let rest = BTreeMap::from([("a".into(), Some(None)), ("b".into(), None)]);
    survives(Outer { nested: sparse(None), inner: sparse(Some(2)), rest });
}

#[test]
fn what_json_would_lose_survives() {
    survives((i128::MIN, u128::MAX, u64::MAX, i64::MIN, '\u{10ffff}'));
    survives(BTreeMap::from([((1_u8, None), 'a'), ((2, Some(-3_i8)), 'b')]));
    survives([None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    survives(externals());
    survives((CString::new([0xff, 0x80]).unwrap(), "long ".repeat(10_000)));
    let bits = (0x7fa0_0001, 0xfff4_0000_0000_0001, 1 << 63);
    let floats = (f32::from_bits(bits.0), f64::from_bits(bits.1), f64::from_bits(bits.2));
    travel(
        move |world| world.send_value(&floats, 1, 0),
        move |got: Result<(f32, f64, f64)>| {
            let got = got.unwrap();
            assert_eq!((got.0.to_bits(), got.1.to_bits(), got.2.to_bits()), bits);
        },
    );
}

#[test]
fn bad_input_takes_bounded_stack_and_memory() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Chain {
        End,
        Link(Box<Chain>),
    }
    #[derive(Deserialize)]
    struct Endless(#[expect(dead_code)] Option<Box<Endless>>);
    fn refused<V: DeserializeOwned>(bytes: Vec<u8>, words: &'static str) {
        let send = move |world: &Communicator| world.send(&bytes, 1, 0);
        travel(send, move |got: Result<V>| assert_fails(got, ErrorKind::Value, words));
    }
    survives((0..500).fold(Chain::End, |chain, _| Chain::Link(Box::new(chain))));
    refused::<Chain>(b"\x81\xa4Link".repeat(1 << 18), "512 levels");
    refused::<serde_json::Value>(vec![0x91; 1 << 20], "512 levels");
    refused::<IgnoredAny>(vec![0x91; 1 << 20], "512 levels");
    refused::<Endless>(vec![1], "512 levels");
    // An array and a string that claim 4 Gi members.
    refused::<Vec<[u128; 32]>>(vec![0xdd, 0xff, 0xff, 0xff, 0xff], "ends before the value");
    refused::<String>(vec![0xdb, 0xff, 0xff, 0xff, 0xff], "ends before the value");
    refused::<u8>(vec![1, 2], "the value ends after 1 bytes");
}
