//! A job on a cluster has what it would have in a local container.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_job_runs_hardened_and_its_key_and_its_ticket_stay_out_of_reach() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.settings += "\nlimits: {memory: 128m}";
    world.agent("a", "docker: {memory: 1g, cpus: 1.5}");
    let (_supervisor, address, token) = world.start_web();
    let probe = "whoami; grep -E '^(CapBnd|CapEff|NoNewPrivs)' /proc/self/status /proc/1/status; kill -STOP 1; touch /usr/x /opt/drover/programs/x; \
                 cat /run/secrets/*; cat /proc/*/environ | tr '\\0' '\\n' | grep API_KEY | sort -u";
    let job = world.begin_on_node("a", &format!("{HOLD_ON_NODE}\nRUN: ({probe}) 2>&1\nSAY: {{output}}"));
    let (id, node) = (text(&job["id"]), text(&job["node"]));

    let service: Value = world
        .swarm()
        .docker(&["service", "inspect", "--format={{json .Spec}}", text(&job["containerId"])])
        .parse()
        .unwrap();
    let task = &service["TaskTemplate"];
    assert_eq!(
        (&service["Mode"], &task["RestartPolicy"]["Condition"]),
        (&json!({"Replicated": {"Replicas": 1}}), &json!("none"))
    );
    assert_eq!(
        task["Resources"]["Limits"],
        json!({"NanoCPUs": 1_500_000_000, "MemoryBytes": 1 << 30, "Pids": 1024})
    );
    assert_eq!(task["Resources"]["Reservations"], json!({"MemoryBytes": 1 << 30}));
    assert_lacks(&service, KEY);
    assert_eq!(world.status("a")["running"][0]["node"], node);
    let by_api = http(&address, "GET /api/nodes", &[&format!("Authorization: Bearer {token}")], "").json();
    for listed in [world.json(&["nodes"]), by_api] {
        let nodes = listed["nodes"].as_array().unwrap();
        assert_eq!(
            nodes.iter().map(|node| text(&node["name"])).collect::<Vec<_>>(),
            ["node1", "node2", "node3"]
        );
        let own = nodes.iter().find(|listed| listed["name"] == node).unwrap();
        assert_eq!(own["jobs"], json!([{"jobId": id, "agent": "a"}]));
        assert!(own["freeMemoryBytes"].as_u64().unwrap() <= own["memoryBytes"].as_u64().unwrap() - (1 << 30));
    }
    assert_has(world.run(&["nodes"]).stdout, "1 (a)");
    until("the log is live", || world.log(&job).iter().any(|line| line["type"] == "tool_use").then_some(()));

    world.release_on_node(&job);
    let job = world.ended(id);
    assert_ended(&job, "completed", "success");
    let said = text(&job["summary"]);
    assert!(said.starts_with("claude\n"), "{said}");
    for fact in [
        "self/status:CapBnd:\t0000000000000000",
        "self/status:NoNewPrivs:\t1",
        "1/status:CapEff:\t00000000000000e0",
        "(1) - Operation not permitted",
        "'/usr/x': Read-only",
        "programs/x': Read-only",
        "drover-ticket: Permission denied",
        "API_KEY=drover-placeholder-",
    ] {
        assert_has(said, fact);
    }
    assert_each(&world.requests(), |request| request.credentials == [KEY]);
    assert!(job["peakMemoryBytes"].as_u64().unwrap() > 10 << 20 && job["costUsd"].as_f64().unwrap() > 0.0);
    assert_eq!(job["sandbox"], "docker");
    let has_swap = std::fs::read_to_string("/proc/swaps").unwrap().lines().count() > 1;
    assert_eq!(job["warnings"].to_string().contains("does not limit"), has_swap, "{job:#}");
    world.until_nothing_is_on_swarm();
}

#[test]
fn a_node_is_sent_the_programs_once() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let _victim = world.swarm().victim();
    world.agent("a", &format!("docker: {{constraints: [node.hostname=={VICTIM}]}}"));
    assert_eq!(world.output_of("a", "echo $DROVER_NODE"), VICTIM);

    let before = world.swarm().bytes_to(VICTIM);
    assert_eq!(world.output_of("a", "echo again"), "again");
    let sent = world.swarm().bytes_to(VICTIM) - before;
    assert!(sent < 300_000, "{sent} bytes were sent");
    assert_eq!(world.on_swarm(), [""; 0]);
}

#[test]
fn approvals_budgets_and_cancels_work() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world
        .agent("asks", "approvals: ask\npermission_mode: default\nallowed_tools: []")
        .agent("frugal", "budget: {per_job_usd: 0.0001}")
        .agent("a", "");
    let _supervisor = world.start();

    let asks = world.detach("asks", "RUN: touch /tmp/yes && echo made\nSAY: {output}", &[]);
    let approval = until("a call waits", || world.json(&["approvals"])["approvals"].get(0).cloned());
    world.json(&["approve", text(&approval["id"])]);
    assert_eq!(world.ended(&asks)["summary"], "made");

    assert_ended(&world.trigger("frugal", &"RUN: true\n".repeat(20), &[]), "failed", "budget");

    for flags in [&[][..], &["--force"]] {
        let job = world.begin_on_node("a", HOLD_ON_NODE);
        world.json(&[&["cancel", text(&job["id"])], flags].concat());
        assert_ended(&world.ended(text(&job["id"])), "cancelled", "cancelled");
        assert_eq!((world.processes(), world.on_swarm()), (Vec::new(), Vec::new()));
    }
}

#[test]
fn a_job_that_meets_its_memory_limit_says_so() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.fake_claude("init; exec tail /dev/zero");
    let job = world.agent("a", "docker: {memory: 256m}").trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "out_of_memory");
    assert!((200 << 20..300 << 20).contains(&job["peakMemoryBytes"].as_u64().unwrap()), "{job:#}");
    assert_eq!(world.on_swarm(), [""; 0]);
}

#[test]
fn a_job_waits_for_room_and_says_so() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let _victim = world.swarm().victim();
    world.fake_claude("init; touch /tmp/began; until [ -e /tmp/released ]; do sleep 0.05; done; result");
    let most = world.agent("a", "").json(&["nodes"])["nodes"][2]["memoryBytes"].as_u64().unwrap() / 3 * 2;
    let large = format!("docker: {{memory: {most}, constraints: [node.hostname=={VICTIM}]}}");
    world.agent("a", &large).agent("b", &large).agent("hasty", &format!("timeout: 3s\n{large}"));
    let _supervisor = world.start();
    let first = world.begin_on_node("a", "hi");
    let second = world.detach("b", "hi", &[]);

    let reason = until("it waits", || {
        world.status("b")["waiting"][0]["reason"]
            .as_str()
            .filter(|why| why.contains("room"))
            .map(str::to_owned)
    });
    assert_has(&reason, "no node has room, or meets the constraints (Swarm says: no suitable node (");
    assert_has(world.run(&["status"]).stdout, "no node has room");
    let hasty = world.trigger("hasty", "hi", &[]);
    assert_ended(&hasty, "failed", "timeout");
    assert_has(&hasty["error"], "no node has room");

    world.release_on_node(&first);
    let second = until("it runs", || Some(world.job(&second)).filter(|job| job["node"].is_string()));
    assert_eq!(world.status("b")["waiting"], json!([]));
    world.release_on_node(&second);
    assert_ended(&world.ended(text(&second["id"])), "completed", "success");
    world.until_nothing_is_on_swarm();
}

#[test]
fn a_job_that_waits_for_room_goes_back_to_the_queue_at_a_stop_and_is_cancelled_with_its_agent() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.fake_claude("init; result");
    let supervisor = world.agent("a", "docker: {memory: 100t}").agent("b", "docker: {memory: 100t}").start();
    let [kept, dropped] = ["a", "b"].map(|agent| {
        let id = world.detach(agent, "hi", &[]);
        until("it waits", || {
            world.status(agent)["waiting"][0]["reason"]
                .to_string()
                .contains("it holds a slot")
                .then_some(id.clone())
        })
    });

    world.remove_agent("b").json(&["reload"]);
    assert_has(&world.ended(&dropped)["error"], "its agent was removed");
    world.json(&["stop"]);
    supervisor.wait();
    assert_eq!((world.job(&kept)["status"].take(), world.on_swarm()), ("pending".into(), Vec::new()));

    let _supervisor = world.agent("a", "").start();
    assert_ended(&world.ended(&kept), "completed", "success");
}

#[test]
fn a_bad_image_fails_with_its_name() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let image = world.swarm().image.replace("agent", "misspelt");
    let job = world.agent("a", &format!("docker: {{image: '{image}'}}")).trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "sandbox");
    assert_has(&job["error"], &format!("cannot start the image {image}"));
    assert_has(&job["error"], "manifest unknown");
    assert_eq!(world.on_swarm(), [""; 0]);
}

#[test]
fn doctor_proves_the_cluster_beside_a_supervisor_and_without_a_local_engine() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.settings = world.settings.replace(":0'", &format!(":{}'", free_port()));
    world.variables.insert("DOCKER_HOST", format!("unix://{}", world.path("none.sock").display()));
    let supervisor = world.agent("a", "").start();

    let said = world.run(&["doctor"]).succeeds().stdout;

    for fact in [
        "of 3 nodes",
        "on node",
        "no capabilities",
        "a read-only root",
        "no network of its own",
        "only a placeholder",
    ] {
        assert_has(&said, fact);
    }
    assert_lacks(supervisor.stderr(), "WARN");
    assert_eq!(world.on_swarm(), [""; 0]);
}
