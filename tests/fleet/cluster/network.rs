//! What a job on a node can reach, and what reaches drover.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::support::*;

/// A server that the nodes reach, with its address. It answers each request.
fn reachable(world: &World) -> String {
    let listener = TcpListener::bind((world.swarm().supervisor(), 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = connection
                .read(&mut [0; 999])
                .and_then(|_| connection.write_all(b"HTTP/1.0 200 OK\r\n\r\ndirect"));
        }
    });
    address
}

#[test]
fn with_egress_only_the_listed_hosts_are_reached_even_by_root() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let (open, closed, direct) =
        (Server::new(|_, _| "welcome"), Server::new(|_, _| "private"), reachable(&world));
    world.agent("a", &format!("docker: {{user: 0, egress: ['{}']}}", open.address));
    let around = format!(
        "curl -sv --noproxy '*' {direct} 2>&1 | grep -o 'Permission denied' | sort -u; grep CapEff /proc/self/status"
    );

    let said = world.output_of("a", &format!("{around}; curl -s {} {}", open.url(), closed.url()));

    assert!(
        said.starts_with("Permission denied\nCapEff:\t0000000000000000\nwelcomedrover: blocked"),
        "{said}"
    );
    assert_eq!(world.jobs()[0]["blockedHosts"], json!([closed.address]));
    assert!(closed.visits().is_empty());
}

#[test]
fn on_the_bridge_a_job_reaches_other_hosts_but_not_its_neighbours() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let (keys, direct) =
        ("docker: {network: bridge, constraints: [node.hostname==node2]}", reachable(&world));
    let _supervisor = world.agent("server", keys).agent("client", keys).start();
    let server = world.begin_on_node(
        "server",
        &HOLD_ON_NODE.replace("RUN:", "RUN: socat TCP-LISTEN:8000,fork 'EXEC:echo hello' &"),
    );
    let address = world.in_container(&server, "hostname -i");
    until("it listens", || {
        (world.in_container(&server, "socat -u TCP:127.0.0.1:8000 -") == "hello").then_some(())
    });

    let said = world.output_of("client", &format!("curl -s {direct}; socat -u TCP:{address}:8000 -"));

    assert!(said.starts_with("direct") && said.ends_with("Permission denied"), "{said}");
}

#[test]
fn the_port_is_open_only_with_a_cluster_and_tells_a_stranger_nothing() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let (address, with_cluster) =
        (format!("{}:{}", world.swarm().supervisor(), free_port()), world.settings.clone());
    world.settings.clear();
    let _supervisor = world.agent("a", "docker: {placement: local}").start();
    assert!(TcpStream::connect(&address).is_err());
    assert_eq!(world.json(&["nodes"])["nodes"], json!([]));

    world.settings = with_cluster.replace(&format!("{}:0", world.swarm().supervisor()), &address);
    world.save().json(&["reload"]);
    let mut stranger = until("the port is open", || TcpStream::connect(&address).ok());
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    let _ = stranger.read_to_end(&mut answer);
    assert!(answer.len() <= 7, "it is more than an alert of TLS: {answer:?}");

    world.settings.clear();
    world.save().json(&["reload"]);
    until("the port is closed", || TcpStream::connect(&address).err());
}

#[test]
fn a_reload_can_move_the_port_to_another_address_while_a_job_has_it() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let (address, port) = (world.swarm().supervisor(), free_port());
    world.fake_claude("init; touch /tmp/began; until [ -e /tmp/released ]; do sleep 0.05; done; result");
    world.settings = world.settings.replace(":0'", &format!(":{port}', advertise: {address}"));
    let _supervisor = world.agent("a", "").agent("b", "").start();
    let first = world.begin_on_node("a", "hi");

    world.settings = world.settings.replace(&format!("'{address}:"), "'0.0.0.0:");
    world.save().json(&["reload"]);

    until("it has moved", || TcpStream::connect(("127.0.0.1", port)).ok());
    for job in [world.begin_on_node("b", "hi"), first] {
        world.release_on_node(&job);
        assert_ended(&world.ended(text(&job["id"])), "completed", "success");
    }
}

#[test]
fn nodes_that_cannot_reach_drover_fail_the_job_with_the_address() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let (manager, wrong) = (world.swarm().socket("node1"), reachable(&world));
    let job = world
        .set_cluster(&format!("manager: '{manager}', advertise: '{wrong}', lease: 5s"))
        .agent("a", "docker: {constraints: [node.hostname==node2]}")
        .trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "sandbox");
    assert_has(&job["error"], &format!("cannot reach drover ({wrong}: "));
    assert_has(&job["error"], "`cluster.advertise`");
    assert_eq!(world.on_swarm(), [""; 0]);
}
