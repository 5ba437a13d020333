//! Links over connections that break, and the listener against callers that it has not invited.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, duplex, split};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::dial::dial;
use super::listener::{LinkEnd, Listener, MAX_STRANGERS};
use super::stream::Link;
use super::ticket::Ticket;

const LEASE: Duration = Duration::from_secs(60);

/// Connects two links until `limits` bytes have passed in either direction. The rest is lost on the way.
async fn connect(one: &mut Link, other: &mut Link, limits: (u64, u64)) {
    let ((near, left), (right, far)) = (duplex(1 << 16), duplex(1 << 16));
    let ((from_left, mut to_left), (from_right, mut to_right)) = (split(left), split(right));
    let (mut from_left, mut from_right) = (from_left.take(limits.0), from_right.take(limits.1));
    tokio::select! {
        _ = async { tokio::join!(one.carry(near), other.carry(far)) } => {}
        _ = copy(&mut from_left, &mut to_right) => {}
        _ = copy(&mut from_right, &mut to_left) => {}
    }
}

/// Writes `bytes`, and returns as many as come back.
async fn exchange(stream: &mut DuplexStream, bytes: &[u8]) -> Vec<u8> {
    let ((mut reader, mut writer), mut read) = (split(stream), vec![0; bytes.len()]);
    tokio::try_join!(writer.write_all(bytes), reader.read_exact(&mut read)).unwrap();
    read
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_byte_is_lost_or_repeated_wherever_connections_break(breaks in prop::collection::vec((0..90_000u64, 0..90_000u64), 1..30)) {
        let [there, back] = [251, 241].map(|prime| (0..700_000).map(|index| (index % prime) as u8).collect::<Vec<_>>());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let arrived = runtime.block_on(async {
            let ((mut one, mut near), (mut other, mut far)) = (Link::new(true), Link::new(false));
            let network = async {
                for limits in breaks.into_iter().chain([(u64::MAX, u64::MAX)]) {
                    connect(&mut one, &mut other, limits).await;
                }
            };
            tokio::select! {
                arrived = async { tokio::join!(exchange(&mut near, &there), exchange(&mut far, &back)) } => arrived,
                () = network => panic!("the last connection has ended"),
            }
        });
        prop_assert!(arrived == (back, there));
    }
}

#[tokio::test(start_paused = true)]
async fn the_workers_lease_ends_first_whichever_direction_is_lost() {
    for limits in [(200, u64::MAX), (u64::MAX, 200)] {
        let ((mut worker, _near), (mut supervisor, _far)) = (Link::new(true), Link::new(false));
        let (answered, heard, start) = (worker.answered.clone(), supervisor.heard.clone(), Instant::now());
        connect(&mut worker, &mut supervisor, limits).await;
        assert!(start.elapsed() > Duration::from_secs(10), "pings have kept both leases");
        answered.lapse(LEASE).await;
        let workers_end = Instant::now();
        assert!(workers_end > start + LEASE + Duration::from_secs(10));
        heard.lapse(LEASE).await;
        assert!(workers_end.elapsed() <= Duration::from_secs(1));
    }
}

fn listen() -> (Arc<Listener>, SocketAddr) {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = (Ipv4Addr::LOCALHOST, listener.port()).into();
    (Arc::new(listener), address)
}

/// Why a worker with this ticket gives up, after `change` to it.
async fn refusal(ticket: &[u8], change: impl FnOnce(&mut Ticket)) -> String {
    let mut ticket = Ticket { lease: Duration::from_secs(1), ..postcard::from_bytes(ticket).unwrap() };
    change(&mut ticket);
    let (mut stream, traffic) = dial(&postcard::to_stdvec(&ticket).unwrap()).unwrap();
    let why = traffic.await.unwrap_err().to_string();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0, "it was told something");
    why
}

#[tokio::test]
async fn a_token_is_good_for_one_start_and_only_with_the_pinned_certificate() {
    let (listener, address) = listen();
    let (invitation, ticket) = listener.invite(vec![address], LEASE).unwrap();
    let (mut ours, _, traffic) = invitation.into_link();
    let supervisor = tokio::spawn(traffic);
    ours.write_all(b"a secret").await.unwrap();

    let (other_listener, other_address) = listen();
    let (wrong_token, wrong_server) = tokio::join!(
        refusal(&ticket, |ticket| ticket.token[0] ^= 1),
        refusal(&ticket, |ticket| ticket.addresses = vec![other_address])
    );
    assert!(wrong_token.starts_with("cannot reach drover"), "{wrong_token}");
    assert!(wrong_server.contains("certificate"), "{wrong_server}");
    drop(other_listener);

    let (mut theirs, traffic) = dial(&ticket).unwrap();
    let worker = tokio::spawn(traffic);
    assert_eq!(exchange(&mut theirs, b"a result").await, b"a secret");
    refusal(&ticket, |_| ()).await;
    assert_eq!(exchange(&mut ours, b"the rest").await, b"a result");

    drop((ours, theirs));
    assert_eq!(supervisor.await.unwrap(), LinkEnd::Closed);
    worker.await.unwrap().unwrap();
}

#[tokio::test]
async fn strangers_who_stall_are_dropped_and_do_not_keep_a_worker_out() {
    let (listener, address) = listen();
    let mut strangers = Vec::new();
    for _ in 0..MAX_STRANGERS + 20 {
        strangers.push(TcpStream::connect(address).await.unwrap());
    }
    let (mut invitation, ticket) = listener.invite(vec![address], LEASE).unwrap();
    let (_stream, traffic) = dial(&ticket).unwrap();
    tokio::select! {
        () = invitation.arrival() => {}
        ended = traffic => panic!("{ended:?}"),
    }
    assert_eq!(strangers[20].read(&mut [0]).await.unwrap(), 0);
    assert!(strangers[21].try_read(&mut [0]).is_err(), "it was dropped with room to spare");

    tokio::time::pause();
    for stranger in &mut strangers {
        assert_eq!(stranger.read(&mut [0]).await.unwrap(), 0);
    }
}
