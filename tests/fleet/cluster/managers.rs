//! The ways to a manager, and one that is away.

use std::path::Path;

use crate::support::*;

fn manager_socket(world: &World) -> String {
    world.swarm().socket("node1").replace("unix://", "")
}

#[test]
fn a_manager_that_is_away_fails_no_local_or_running_job_and_is_waited_for() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.fake_claude("init; read -r line; [ -z \"$DROVER_NODE\" ] || { touch /tmp/began; until [ -e /tmp/released ]; do sleep 0.05; done; }; result");
    let (socket, manager) = (world.path("manager.sock"), manager_socket(&world));
    world.set_cluster(&format!("manager: 'unix://{}'", socket.display()));
    world.agent("a", "").agent("local", "docker: {enabled: false}");
    let _supervisor = world.start();

    let id = world.detach("a", "hi", &[]);
    until("it waits", || {
        world.status("a")["waiting"][0]["reason"].to_string().contains("Swarm manager").then_some(())
    });
    assert_ended(&world.trigger("local", "hi", &[]), "completed", "success");
    assert_has(world.refusal(&["nodes"]), "cannot use the Swarm manager at unix://");
    let relay = Relay::new(&socket, &manager);
    let job = world.began_on_node(&id);

    drop(relay);
    world.release_on_node(&job);
    assert_ended(&world.ended(&id), "completed", "success");
    assert_ne!(world.on_swarm(), [""; 0]);
    let _relay = Relay::new(&socket, &manager);
    world.until_nothing_is_on_swarm();

    let worker = world.swarm().socket("node2");
    world.set_cluster(&format!("manager: '{worker}', lease: 5s")).json(&["reload"]);
    let job = world.trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "sandbox");
    assert_has(&job["error"], "not a swarm manager");
    assert_eq!(job["transient"], true);
}

#[test]
fn a_manager_is_reached_over_tls_with_a_client_certificate() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let tls = Tls::for_known_clients(&world, &manager_socket(&world), "work/tls");
    let manager = format!("manager: 'tcp://{}'", tls.address);

    world.set_cluster(&manager).agent("a", "");
    assert_has(world.refusal(&["nodes"]), "set `cluster.certificates`");
    world.set_cluster(&format!("{manager}, certificates: work/tls"));
    assert_eq!(world.output_of("a", "ls tls"), "ca.pem\ncert.pem");
    assert_eq!(world.on_swarm(), [""; 0]);
}

#[test]
fn a_manager_is_reached_over_ssh() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    if !Path::new("/usr/sbin/sshd").exists() {
        return skip("it needs OpenSSH's sshd");
    }
    let sshd = Sshd::start(&world, &format!("DOCKER_HOST={}", world.swarm().socket("node1")));
    // `ssh` finds its settings by the account, and not by HOME.
    world.write("bin/ssh", format!("#!/bin/sh\nexec /usr/bin/{} \"$@\"", sshd.command));
    world.variables.insert("PATH", format!("{}:/usr/bin:/bin", world.path("bin").display()));
    world.fake_claude("init; result");
    world.set_cluster(&format!("manager: 'ssh://root@127.0.0.1:{}'", sshd.port)).agent("a", "");

    assert_has(world.refusal(&["nodes"]), "Host key verification failed");
    sshd.trust(&world);
    assert_ended(&world.trigger("a", "hi", &[]), "completed", "success");
    assert_eq!(world.on_swarm(), [""; 0]);
}
