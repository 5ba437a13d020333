//! The client against stand-ins for a worker: some that answer, and some that send damaged or hostile bytes.

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;
use crate::protocol::{Counters, Refusal};

const PIPE_BYTES: usize = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(600);

async fn client_on(connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Client {
    let (client, traffic) = Client::connect(connection).await.unwrap();
    tokio::spawn(traffic);
    client
}

/// A connection to a worker that hands each stream to `serve`, once it has read the request.
fn worker<F: Future<Output = io::Result<()>> + Send + 'static>(
    serve: impl Fn(Request, Reader, Writer) -> F + Clone + Send + Sync + 'static,
) -> DuplexStream {
    let (near, far) = duplex(PIPE_BYTES);
    tokio::spawn(channel::listen(far, move |mut reader, writer| {
        let serve = serve.clone();
        tokio::spawn(async move { serve(receive(&mut reader, u32::MAX).await?, reader, writer).await });
    }));
    near
}

/// Its processes print a little, and its connections echo.
async fn well_behaved(request: Request, mut reader: Reader, mut writer: Writer) -> io::Result<()> {
    let done = Reply::Ok(());
    match request {
        Request::Prepare(_) => {
            send(
                &mut writer,
                &Reply::Ok(Ready { port: Some(7), outer_uid: None, limits: Default::default() }),
            )
            .await
        }
        Request::Spawn(_) => {
            send(&mut writer, &done).await?;
            send(&mut writer, &Output::Stdout("out".into())).await?;
            send(&mut writer, &Output::Stderr("err".into())).await?;
            send(&mut writer, &Output::Exit(3)).await
        }
        Request::Accept => {
            send(&mut writer, &done).await?;
            tokio::io::copy(&mut reader, &mut writer).await.map(drop)
        }
        Request::EndJob => {
            let cleanup =
                Cleanup { leftovers: vec!["tail".into()], is_complete: true, counters: Counters::default() };
            send(&mut writer, &Reply::Ok(cleanup)).await
        }
        _ => {
            send(&mut writer, &Reply::<()>::Err(Refusal::from(io::Error::from(io::ErrorKind::NotFound))))
                .await
        }
    }
}

/// The calls of one job, and the output that it got.
async fn one_job(client: &Client) -> io::Result<Vec<Output>> {
    client.prepare(Setup::default()).await?;
    let (_stdin, mut process) = client.spawn(Spawn::default()).await?;
    let mut outputs = Vec::new();
    while !matches!(outputs.last(), Some(Output::Exit(_))) {
        outputs.push(process.next().await?);
    }
    client.end_job().await?;
    Ok(outputs)
}

#[tokio::test]
async fn replies_outputs_and_refusals_arrive() {
    let client = client_on(worker(well_behaved)).await;
    let expected = [Output::Stdout("out".into()), Output::Stderr("err".into()), Output::Exit(3)];
    assert_eq!(one_job(&client).await.unwrap(), expected);
    assert_eq!(client.signal(Signal::Interrupt).await.unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[tokio::test]
async fn a_stream_carries_much_both_ways_and_can_be_half_closed() {
    let client = client_on(worker(well_behaved)).await;
    let (mut reader, mut writer) = client.accept().await.unwrap().into_inner();
    let sent: Vec<u8> = (0..3_000_000u32).map(|number| (number % 251) as u8).collect();
    let mut echoed = Vec::new();
    let write = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    tokio::try_join!(write, reader.read_to_end(&mut echoed)).unwrap();
    assert!(echoed == sent);
}

#[tokio::test(start_paused = true)]
async fn streams_that_nobody_reads_hold_up_no_other() {
    let client = client_on(worker(well_behaved)).await;
    let mut stalled = Vec::new();
    for _ in 0..20 {
        let mut stream = client.accept().await.unwrap();
        assert!(tokio::time::timeout(DEADLINE, stream.write_all(&vec![0; 4 << 20])).await.is_err());
        stalled.push(stream);
    }
    assert!(one_job(&client).await.is_ok());
}

#[tokio::test]
async fn what_was_written_before_a_drop_still_arrives() {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let client = client_on(worker(move |_, mut reader: Reader, mut writer| {
        let sender = sender.clone();
        async move {
            send(&mut writer, &Reply::Ok(())).await?;
            sender
                .send(tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.ok())
                .map_err(io::Error::other)
        }
    }))
    .await;
    client.accept().await.unwrap().write_all(&vec![0; 1_000_000]).await.unwrap();
    assert_eq!(received.recv().await, Some(Some(1_000_000)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_dropped_is_given_up_at_the_other_end_too() {
    let (sender, mut abandoned) = tokio::sync::mpsc::unbounded_channel();
    let client = client_on(worker(move |_, _, mut writer: Writer| {
        let sender = sender.clone();
        async move {
            send(&mut writer, &Reply::Ok(())).await?;
            writer.abandoned().await;
            sender.send(()).map_err(io::Error::other)
        }
    }))
    .await;
    let mut stream = client.accept().await.unwrap();
    stream.shutdown().await.unwrap();
    assert!(tokio::time::timeout(DEADLINE, abandoned.recv()).await.is_err(), "a half-close gave it up");
    drop(stream);
    assert_eq!(tokio::time::timeout(DEADLINE, abandoned.recv()).await, Ok(Some(())));
}

#[tokio::test]
async fn a_message_that_is_too_long_is_refused_unread() {
    let client = client_on(worker(|_, _, mut writer: Writer| async move {
        writer.write_u32(MAX_REPLY_BYTES + 1).await?;
        std::future::pending().await
    }))
    .await;
    assert!(client.end_job().await.unwrap_err().to_string().contains("too long"));
}

#[tokio::test]
async fn output_that_ends_without_an_exit_is_an_error() {
    let client =
        client_on(worker(|_, _, mut writer| async move { send(&mut writer, &Reply::Ok(())).await })).await;
    assert!(client.spawn(Spawn::default()).await.unwrap().1.next().await.is_err());
}

/// A change to the bytes that a worker sends, at some offset.
#[derive(Clone, Debug)]
enum Damage {
    Replace(u8),
    Insert(Vec<u8>),
    Remove,
    HangUp,
}

fn damage() -> impl Strategy<Value = (usize, Damage)> {
    let byte = || prop_oneof![any::<u8>(), 0..10u8, Just(0xff)];
    let kind = prop_oneof![
        6 => byte().prop_map(Damage::Replace),
        2 => prop::collection::vec(byte(), 1..40).prop_map(Damage::Insert),
        2 => Just(Damage::Remove),
        1 => Just(Damage::HangUp),
    ];
    // About as much as a worker sends for `one_job`.
    (0..260usize, kind)
}

/// The connection, with the damage done to what comes from its far end.
fn damaged(connection: DuplexStream, damages: Vec<(usize, Damage)>) -> DuplexStream {
    let (near, far) = duplex(PIPE_BYTES);
    let ((mut from_client, mut to_client), (mut from_worker, mut to_worker)) =
        (tokio::io::split(far), tokio::io::split(connection));
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_worker).await });
    tokio::spawn(async move {
        for offset in 0.. {
            let byte = from_worker.read_u8().await?;
            match damages.iter().find(|(at, _)| *at == offset).map(|(_, damage)| damage) {
                None => to_client.write_u8(byte).await?,
                Some(Damage::Replace(other)) => to_client.write_u8(*other).await?,
                Some(Damage::Insert(more)) => to_client.write_all(&[&more[..], &[byte]].concat()).await?,
                Some(Damage::Remove) => {}
                Some(Damage::HangUp) => break,
            }
        }
        to_client.shutdown().await
    });
    near
}

/// Runs `case` on a clock that jumps whenever all tasks wait, so one that spins would hang the test.
fn simulate<T>(case: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(case)
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn fuzz_config() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(7), ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(fuzz_config())]

    #[test]
    fn fuzz_a_damaged_channel_causes_no_panic(damages in prop::collection::vec(damage(), 1..4)) {
        let traffic = simulate(async {
            let (client, traffic) = Client::connect(damaged(worker(well_behaved), damages)).await.unwrap();
            let traffic = tokio::spawn(traffic);
            let _ = tokio::time::timeout(DEADLINE, one_job(&client)).await;
            traffic.abort();
            traffic.await
        });
        prop_assert!(!traffic.is_err_and(|error| error.is_panic()));
    }

    #[test]
    fn fuzz_any_bytes_are_a_message_or_an_error(
        bytes in prop::collection::vec(prop_oneof![0..3u8, any::<u8>()], 0..60),
        stated in prop::option::of(any::<u32>()),
    ) {
        let frame = [&stated.unwrap_or(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
        simulate(async {
            let _ = receive::<Reply<Ready>>(&mut &frame[..], MAX_REPLY_BYTES).await;
            if let Ok(Ok(cleanup)) = receive::<Reply<Cleanup>>(&mut &frame[..], MAX_REPLY_BYTES).await {
                assert!(cleanup.leftovers.len() <= bytes.len());
            }
            if let Ok(Output::Stdout(text) | Output::Stderr(text)) = receive(&mut &frame[..], MAX_REPLY_BYTES).await {
                assert!(text.len() <= bytes.len());
            }
        });
    }

    #[test]
    fn fuzz_a_message_arrives_whole_or_not_at_all(bytes in any::<Vec<u8>>(), cut in any::<Index>()) {
        simulate(async {
            let (message, mut frame) = (Output::Stdout(Bytes::from(bytes)), Vec::new());
            send(&mut frame, &message).await.unwrap();
            assert_eq!(receive::<Output>(&mut &frame[..], MAX_REPLY_BYTES).await.unwrap(), message);
            assert!(receive::<Output>(&mut &frame[..cut.index(frame.len())], MAX_REPLY_BYTES).await.is_err());
        });
    }
}
