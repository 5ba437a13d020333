//! `cluster`, and `docker.placement`.

use serde_json::{Value, json};

use crate::support::*;

const CLUSTER: &str = "manager: 'ssh://ops@manager', advertise: '10.0.0.5:7000'";
const PLACED: &str = "enabled: true, placement: cluster, image: team/agent";

fn fleet(cluster: &str, docker: &str, keys: &str) -> Folder {
    let fleet = format!("cluster: {{{cluster}}}\ndefaults: {{docker: {{{docker}}}}}\n{ONE_AGENT}");
    Folder::with(&[("herdctl.yaml", fleet), ("a.yaml", format!("name: a\n{keys}"))])
}

fn shown(cluster: &str) -> Value {
    let loaded = fleet(cluster, PLACED, "").load().unwrap();
    assert_eq!(loaded.warnings.listed.len(), 0, "{}", loaded.warnings);
    loaded.fleet.to_json()["fleet"]["cluster"].take()
}

#[test]
fn each_address_follows_from_the_other() {
    let expected = json!({"manager": "ssh://ops@manager", "listen": "0.0.0.0:7000", "advertise": "10.0.0.5:7000", "lease": "1m"});
    assert_eq!(shown(CLUSTER), expected);
    let expected = json!({
        "manager": "tcp://[fd00::1]:2376", "certificates": "/home/me/.docker", "listen": "10.0.0.5:1", "advertise": "10.0.0.5", "lease": "5s",
    });
    assert_eq!(shown("manager: 'tcp://[fd00::1]', listen: '10.0.0.5:1', lease: 5s"), expected);
    assert_eq!(
        shown("manager: 'unix:///run/docker.sock', advertise: drover.internal")["listen"],
        "0.0.0.0:7420"
    );
}

#[test]
fn a_cluster_that_cannot_work_is_refused() {
    for (cluster, message) in [
        ("advertise: a", "`manager` is missing"),
        ("manager: 'ssh://m'", "`advertise` is missing"),
        ("manager: 'ssh://m', listen: '0.0.0.0:7420'", "`advertise` is missing"),
        ("manager: 'ssh://m', listen: '127.0.0.1:7420'", "127.0.0.1 is not this machine"),
        ("manager: 'ssh://m', advertise: 'localhost:1'", "localhost is not this machine"),
        ("manager: 'ssh://m', advertise: 'http://a:1'", "not a host with a port"),
        ("manager: 'ssh://m', advertise: a, listen: 7420", "not an address with a port"),
        ("manager: 'ssh://m', advertise: a, lease: 1s", "outside the range of 5s to 1h"),
    ] {
        fleet(cluster, PLACED, "").is_refused_with(message);
    }
    for manager in [
        "manager",
        "http://m",
        "unix://relative",
        "ssh://-oProxyCommand=x",
        "ssh://me:secret@m",
        "tcp://m:port",
    ] {
        fleet(&format!("manager: '{manager}', advertise: a"), PLACED, "")
            .is_refused_with("not the address of a Docker engine");
    }
    agent(format!("name: a\ndocker: {{{PLACED}}}")).is_refused_with("the fleet has no valid `cluster`");
}

#[test]
fn keys_that_cannot_work_there_are_errors() {
    for (key, value) in [
        ("volumes", "['data:/data']"),
        ("ports", "[80]"),
        ("tmpfs", "[/scratch]"),
        ("network", "host"),
        ("cpus", "0.001"),
        ("privileged", "true"),
        ("host_config", "{ShmSize: 1}"),
        ("oci_runtime", "runsc"),
        ("fallback", "host"),
        ("workspace_mode", "rw"),
        ("user", "65533"),
    ] {
        let docker = format!("{PLACED}, {key}: {value}");
        fleet(CLUSTER, &docker, "").is_refused_with(&format!("`docker.{key}` cannot work on a cluster"));
        assert!(fleet(CLUSTER, &docker, "docker: {placement: local}").load().is_ok(), "{key}");
    }
    fleet(CLUSTER, "enabled: true, placement: cluster", "")
        .is_refused_with("drover's own image is on no node");
    fleet(CLUSTER, PLACED, "standby: true").is_refused_with("no `claude` is started ahead");
    fleet(CLUSTER, PLACED, "plugins: [{type: local, path: /elsewhere}]")
        .is_refused_with("cannot see the plugin");
    let folder = fleet(CLUSTER, PLACED, "");
    let server = folder.0.path().canonicalize().unwrap().join("a.yaml");
    folder.write(
        "a.yaml",
        format!(
            "name: a\nworking_directory: work\nmcp_servers: {{s: {{command: node, args: [{server:?}]}}}}"
        ),
    );
    folder.is_refused_with("a job on a cluster cannot see /");
    for constraint in [
        "size==large",
        "node.labels.size=large",
        "node.labels.==x",
        "node.role==wroker",
        "node.labels.a==b,c",
    ] {
        fleet(CLUSTER, PLACED, &format!("docker: {{constraints: ['{constraint}']}}"))
            .is_refused_with("is not a constraint");
    }
}

#[test]
fn each_job_has_a_container_and_a_read_only_copy_or_a_clone() {
    let settled = |keys: &str| {
        let loaded = fleet(CLUSTER, PLACED, keys).load().unwrap();
        let docker = &loaded.fleet.to_json()["agents"][0]["docker"];
        (json!([docker["ephemeral"], docker["keep"], docker["workspace_mode"]]), loaded.warnings.listed.len())
    };
    assert_eq!(settled("session: {mode: persistent}"), (json!([true, "none", "ro"]), 0));
    assert_eq!(settled("checkout: https://github.com/team/app.git"), (json!([true, "none", "rw"]), 0));
    assert_eq!(settled("docker: {ephemeral: false, keep: all}"), (json!([true, "none", "ro"]), 2));
}
