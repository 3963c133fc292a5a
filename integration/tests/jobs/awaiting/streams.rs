//! A connection as a byte stream.

use std::convert::Infallible;
use std::io::{ErrorKind, IoSlice};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, client, server, service::service_fn};
use hyper_util::rt::TokioIo;
use ringbell_integration::sim::Fabric;
use ringbell_integration::{Link, argument, on_every_link};
use ringbell_transport::Stream;
use rustix::process::{Signal, getpid, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::{connect, in_process, listen, pair, runtime};

on_every_link!(
    hyper_serves_requests,
    random_writes_and_reads_keep_every_byte,
    a_writer_waits_for_its_reader_and_learns_that_it_has_gone,
    a_dead_peer_is_an_error_and_no_end_of_file,
);

fn streams(link: Link) -> (Stream, Stream) {
    let (near, far) = pair(link);
    (near.stream().unwrap(), far.stream().unwrap())
}

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn hyper_serves_requests(link: Link) {
    async fn reverse(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let body = request.into_body().collect().await.unwrap().to_bytes();
        Ok(Response::new(Vec::from_iter(body.iter().rev().copied()).into()))
    }

    async fn ask(stream: Stream) {
        let (mut sender, connection) =
            client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        let connection = tokio::spawn(connection);
        for len in [0, 5, 70_000, 1 << 20, 5] {
            let body = bytes(len as u64, len);
            sender.ready().await.unwrap();
            let request = Request::post("/").body(Full::new(Bytes::from(body.clone()))).unwrap();
            let response = sender.send_request(request).await.unwrap();
            let reversed = response.into_body().collect().await.unwrap().to_bytes();
            assert!(reversed.iter().rev().eq(&body));
        }
        drop(sender);
        connection.await.unwrap().unwrap();
    }

    in_process(link, |link| {
        for workers in [0, 2] {
            let (node, runtime, mut tasks) = (listen(), runtime(workers), Vec::new());
            for _ in 0..3 {
                let client = connect(node.local_addr().unwrap(), link).stream().unwrap();
                let accepted = TokioIo::new(node.accept().wait().unwrap().stream().unwrap());
                let builder = server::conn::http1::Builder::new();
                let serve = builder.serve_connection(accepted, service_fn(reverse));
                tasks.push(runtime.spawn(async { serve.await.unwrap() }));
                tasks.push(runtime.spawn(ask(client)));
            }
            tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        }
    });
}

/// Writes the bytes of one seed while it reads those of the other, with random lengths and pauses.
async fn converse(stream: Stream, [own, other]: [u64; 2]) {
    let data = |seed| bytes(seed, fastrand::Rng::with_seed(seed).usize(..1 << 20));
    let length = |random: &mut fastrand::Rng| {
        let bits = random.u32(..18);
        random.usize(..=1 << bits)
    };
    let (mut reader, mut writer) = tokio::io::split(stream);
    let writing = tokio::spawn(async move {
        let (data, mut random) = (data(own), fastrand::Rng::with_seed(own));
        let mut rest = &data[..];
        while !rest.is_empty() {
            let part = &rest[..length(&mut random).min(rest.len())];
            let parts =
                <[_; 2]>::from(part.split_at(random.usize(..=part.len()))).map(IoSlice::new);
            // A write that is cancelled has taken nothing.
            let written = timeout(Duration::ZERO, writer.write_vectored(&parts)).await;
            rest = &rest[written.map_or(0, Result::unwrap)..];
            match random.u8(..40) {
                0 => sleep(Duration::from_millis(1)).await,
                1..5 => writer.flush().await.unwrap(),
                _ => {}
            }
        }
        writer.shutdown().await.unwrap();
        assert_eq!(writer.write(b"late").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
    let (mut received, mut random) = (Vec::new(), fastrand::Rng::with_seed(!own));
    loop {
        let mut space = vec![0; 1 + length(&mut random)];
        match timeout(Duration::ZERO, reader.read(&mut space)).await.map(Result::unwrap) {
            Ok(0) => break,
            Ok(len) => received.extend_from_slice(&space[..len]),
            Err(_) => {}
        }
        if random.u8(..40) == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }
    assert!(received == data(other), "seed {}", own / 2);
    assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
    writing.await.unwrap();
}

/// `STREAM_SEEDS` is how many it tries.
fn random_writes_and_reads_keep_every_byte(link: Link) {
    in_process(link, |link| {
        for seed in 0..std::env::var("STREAM_SEEDS").map_or(6, |count| count.parse().unwrap()) {
            let ((near, far), runtime) = (streams(link), runtime([0, 2][seed as usize % 2]));
            let far = runtime.spawn(converse(far, [2 * seed + 1, 2 * seed]));
            runtime.block_on(converse(near, [2 * seed, 2 * seed + 1]));
            runtime.block_on(far).unwrap();
        }
    });
}

fn a_writer_waits_for_its_reader_and_learns_that_it_has_gone(link: Link) {
    in_process(link, |link| {
        let (mut near, mut far) = streams(link);
        let kept = far.peer().clone();
        assert_eq!(kept.stream().unwrap_err().kind(), ErrorKind::AlreadyExists);
        runtime(0).block_on(async {
            far.write_all(b"last words").await.unwrap();
            // This keeps the far side's ring empty, so that only the window holds the writer back.
            let message = tokio::spawn(kept.recv(None, 1));
            let (block, mut written) = ([7; 10_000], 0);
            while let Ok(len) = timeout(Duration::from_millis(50), near.write(&block)).await {
                written += len.unwrap();
                assert!(written < 300_000, "there is no back-pressure");
            }
            // Messages pass a stream that is full.
            near.peer().send(0, [1]).await.unwrap();
            assert_eq!(message.await.unwrap().unwrap().0, [1]);
            far.read_exact(&mut vec![0; written]).await.unwrap();
            near.write_all(&block).await.unwrap();
            drop(far);
            let error = near.write_all(&vec![0; 1 << 20]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BrokenPipe);
            let mut rest = String::new();
            near.read_to_string(&mut rest).await.unwrap();
            assert_eq!(rest, "last words");
        });
    });
}

fn a_dead_peer_is_an_error_and_no_end_of_file(link: Link) {
    let fabric = Fabric::default();
    let process =
        || link.job(1).without_launcher().env("RINGBELL_SECRET", "secret").fabric(&fabric);
    let mut survivor = process().start(|_| {
        let node = listen();
        println!("{} listens", node.local_addr().unwrap());
        runtime(0).block_on(async {
            let mut stream = node.accept().await.unwrap().stream().unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), 1);
            stream.write_u8(2).await.unwrap();
            for _ in 0..2 {
                let error = stream.read(&mut [0]).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            }
            let error = stream.write_all(&vec![0; 1 << 20]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        });
    });
    survivor.wait_for_stdout("listens", 1);
    let address = survivor.stdout().split(' ').next().unwrap().to_owned();
    process().arg(address).fails_with(137).run(|link| {
        let mut stream = connect(argument::<String>(0), link).stream().unwrap();
        runtime(0).block_on(async {
            stream.write_u8(1).await.unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), 2);
        });
        kill_process(getpid(), Signal::KILL).unwrap();
    });
    survivor.finish();
}
