//! A real Gitea on loopback, with the private repository `team/app`.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use serde_json::{Value, json};

use super::{Repository, Running, World, http, script, skip, until};

static PROGRAM: LazyLock<Option<String>> = LazyLock::new(|| script("find-gitea", &[]));

pub struct Gitea {
    pub address: String,
    /// A token of `team`, who owns the repository.
    pub token: String,
    /// One of the same user's that can only read.
    pub read_token: String,
    /// A token of `alice`, who can read the repository.
    pub other_token: String,
    /// A token of `bob`, who can write to it.
    pub writer_token: String,
    _server: Running,
}

/// A database with the users and their tokens. It takes seconds to make, so each Gitea starts with a copy.
struct Seed {
    database: Vec<u8>,
    tokens: [String; 4],
}

impl Seed {
    fn new(program: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let run =
            |args: &str| Running::new(&mut command(program, folder.path(), 1, args)).wait().succeeds().stdout;
        run("migrate");
        for name in ["team", "alice", "bob"] {
            run(&format!(
                "admin user create --username {name} --email {name}@example.invalid --random-password --must-change-password=false"
            ));
        }
        let tokens = [("team", "all"), ("team", "read:repository"), ("alice", "all"), ("bob", "all")].map(
            |(name, scope)| {
                let said = run(&format!(
                    "admin user generate-access-token --raw -u {name} -t {scope} --scopes {scope}"
                ));
                // Gitea may log a warning before or after it.
                said.lines().find(|line| line.len() == 40 && !line.contains(' ')).unwrap().to_owned()
            },
        );
        let database = folder.path().join("data/gitea.db");
        rusqlite::Connection::open(&database)
            .unwrap()
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            .unwrap();
        Self { database: std::fs::read(database).unwrap(), tokens }
    }
}

/// Writes the config of a Gitea in `folder`, and returns its command. By default it would first make an RSA key.
fn command(program: &str, folder: &Path, port: u16, args: &str) -> Command {
    let config = format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {}\n\
         [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
         DISABLE_SSH = true\nOFFLINE_MODE = true\n\
         [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 30000\n\
         [security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n\
         [oauth2]\nJWT_SIGNING_ALGORITHM = HS256\n[api]\nMAX_RESPONSE_ITEMS = 2\n[log]\nLEVEL = warn\n",
        folder.display()
    );
    std::fs::write(folder.join("app.ini"), config).unwrap();
    let mut command = Command::new(program);
    command.args(args.split(' ')).arg("--config").arg(folder.join("app.ini")).env_clear();
    command.env("PATH", "/usr/bin:/bin").env("HOME", folder).env("USER", "git");
    command
}

impl Gitea {
    pub fn start(world: &World) -> Option<Self> {
        let Some(program) = &*PROGRAM else {
            skip("it needs Gitea, which scripts/find-gitea fetches");
            return None;
        };
        static SEED: OnceLock<Seed> = OnceLock::new();
        let (Seed { database, tokens }, port) = (SEED.get_or_init(|| Seed::new(program)), free_port());
        world.write("gitea/data/gitea.db", database);
        let [token, read_token, other_token, writer_token] = tokens.clone();
        let _server = Running::new(&mut command(program, &world.path("gitea"), port, "web"));
        let address = format!("127.0.0.1:{port}");
        until("Gitea listens", || TcpStream::connect(&address).ok());
        let gitea = Self { address, token, read_token, other_token, writer_token, _server };
        gitea.call("POST /user/repos", json!({"name": "app", "private": true, "default_branch": "main"}));
        gitea.call("PUT /repos/team/app/collaborators/alice", json!({"permission": "read"}));
        gitea.call("PUT /repos/team/app/collaborators/bob", json!({"permission": "write"}));
        Some(gitea)
    }

    pub fn url(&self) -> String {
        format!("http://{}/team/app.git", self.address)
    }

    pub fn repository(&self, world: &World) -> Repository {
        Repository::at(world, &self.url().replace("://", &format!("://team:{}@", self.token)))
    }

    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> Value {
        self.call_as(&self.token, request, body)
    }

    #[track_caller]
    pub fn call_as(&self, token: &str, request: &str, body: Value) -> Value {
        let headers = [&format!("authorization: Bearer {token}"), "content-type: application/json"];
        let reply = http(&self.address, &request.replacen(' ', " /api/v1", 1), &headers, &body.to_string());
        assert!(reply.status < 300, "{request}: {reply:?}");
        reply.body.parse().unwrap_or_default()
    }

    /// All pull requests, oldest first.
    pub fn pulls(&self) -> Vec<Value> {
        let page = |page| {
            self.call(&format!("GET /repos/team/app/pulls?state=all&sort=oldest&page={page}"), json!({}))
        };
        let pages =
            (1..).map(page).map_while(|page| page.as_array().filter(|pulls| !pulls.is_empty()).cloned());
        let mut pulls: Vec<_> = pages.flatten().collect();
        pulls.sort_by_key(|pull| pull["number"].as_u64());
        pulls
    }
}

/// A port for a program that cannot be handed a socket. It is below those that the system hands out.
pub fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
