//! A stand-in for GitHub, with the repository `team/app`. Each request and each answer is checked against GitHub's
//! published schemas.

mod issues;
mod pulls;
mod schema;

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::{Value, json};

use self::issues::Issues;
use self::schema::{PUBLISHED, Schemas};
use super::server::{Server, Visit};
use super::skip;

pub const GITHUB_TOKEN: &str = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";

pub struct GitHub {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub pulls: Vec<Value>,
    pub issues: Issues,
    /// The known fields of what a test has put at a path below the repository's, such as `pulls/1/reviews`.
    pub documents: HashMap<String, Value>,
    /// Where the logs of Actions are.
    pub log_url: String,
    /// What becomes of the next calls that write.
    pub faults: VecDeque<Fault>,
    /// What becomes of every call whose method and address hold this text.
    pub outage: Option<(&'static str, Fault)>,
    /// The status of each answer, in the order of the server's visits.
    pub statuses: Vec<u16>,
    schemas: Schemas,
}

#[derive(Clone)]
pub struct Fault {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Whether the call is carried out all the same, so that only its answer is lost.
    pub takes_effect: bool,
}

struct Call<'a> {
    visit: &'a Visit,
    query: HashMap<String, String>,
    body: Value,
}

impl GitHub {
    pub fn start() -> Option<Self> {
        if PUBLISHED.is_none() {
            skip("it needs GitHub's schemas, which scripts/github-schemas fetches");
            return None;
        }
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let server = Server::new(move |visit, _| {
            let mut state = shared.lock().unwrap();
            let answer = state.answer(visit);
            state.statuses.push(answer.status().as_u16());
            answer
        });
        Some(Self { server, state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.state().schemas.violations, [""; 0]);
        }
    }
}

impl Fault {
    pub fn new(status: u16, headers: &[(&'static str, &str)], takes_effect: bool) -> Self {
        Self {
            status,
            headers: headers.iter().map(|&(name, value)| (name, value.into())).collect(),
            takes_effect,
        }
    }
}

impl State {
    fn answer(&mut self, visit: &Visit) -> Response {
        let sent = ["accept", "x-github-api-version"].map(|name| visit.header(name));
        if sent != ["application/vnd.github+json", "2022-11-28"] || visit.header("user-agent").is_empty() {
            self.schemas.violations.push(format!("the headers {:?}", visit.headers));
        }
        if visit.header("authorization") != format!("Bearer {GITHUB_TOKEN}") {
            return self.error(401, "Bad credentials");
        }
        let outage =
            self.outage.clone().filter(|(part, _)| format!("{} {}", visit.method, visit.uri).contains(part));
        match outage.map(|(_, fault)| fault).or_else(|| self.faults.pop_front_if(|_| visit.method != "GET")) {
            None => self.route(visit),
            Some(Fault { status, headers, takes_effect }) => {
                takes_effect.then(|| self.route(visit));
                (AppendHeaders(headers), self.error(status, "As the test asks")).into_response()
            }
        }
    }

    fn route(&mut self, visit: &Visit) -> Response {
        let (uri, method): (axum::http::Uri, _) = (visit.uri.parse().unwrap(), visit.method.as_str());
        let query = Query::try_from_uri(&uri).unwrap().0;
        let call = Call { visit, query, body: visit.body.parse().unwrap_or_default() };
        if uri.path().starts_with("/repos/") {
            self.schemas.check_route(method, uri.path(), &call.query);
        }
        let answer = match (method, &uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
            (_, ["repos", "former", "app"]) => {
                Some((StatusCode::MOVED_PERMANENTLY, [("location", "/repositories/1")]).into_response())
            }
            ("GET", ["repos", "team", "app"] | ["repositories", "1"]) => {
                Some(self.one(&call, "FullRepository", json!({"full_name": "team/app"})))
            }
            ("POST", ["graphql"]) => Some(Json(self.issues.last_edit(&call.body)).into_response()),
            (_, ["repos", "team", "app", path @ ..]) => {
                self.route_issues(&call, method, path).or_else(|| self.route_pulls(&call, method, path))
            }
            _ => None,
        };
        answer.unwrap_or_else(|| self.error(404, "Not Found"))
    }

    fn one(&mut self, call: &Call, schema: &str, known: Value) -> Response {
        call.unless_unchanged(&known.clone(), || Json(self.schemas.whole(schema, known)).into_response())
    }

    /// One page of a list, whose items each have the schema that `schema` names.
    fn page(&mut self, call: &Call, schema: fn(&Value) -> &str, all: Vec<Value>) -> Response {
        let number = |name: &str, default| call.query.get(name).map_or(default, |text| text.parse().unwrap());
        let (size, page): (usize, usize) = (number("per_page", 30).min(100), number("page", 1));
        let items: Vec<_> = all.iter().skip(size * (page - 1)).take(size).cloned().collect();
        call.unless_unchanged(&items.clone().into(), || {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(
                call.query
                    .iter()
                    .filter(|(name, _)| *name != "page")
                    .collect::<std::collections::BTreeMap<_, _>>(),
            );
            let next = query.append_pair("page", &(page + 1).to_string()).finish();
            let link =
                ("link", format!(r#"<https://api.github.invalid/repositories/1/list?{next}>; rel="next""#));
            let items: Vec<_> =
                items.iter().map(|item| self.schemas.whole(schema(item), item.clone())).collect();
            (AppendHeaders((all.len() > size * page).then_some(link)), Json(items)).into_response()
        })
    }

    fn error(&mut self, status: u16, message: &str) -> Response {
        let answer = self.schemas.whole("BasicError", json!({"message": message}));
        (StatusCode::from_u16(status).unwrap(), Json(answer)).into_response()
    }
}

impl Call<'_> {
    /// As on GitHub, the tag stands for the body alone.
    fn unless_unchanged(&self, content: &Value, answer: impl FnOnce() -> Response) -> Response {
        let etag = format!(
            "W/\"{:x}\"",
            BuildHasherDefault::<DefaultHasher>::default().hash_one(content.to_string())
        );
        match self.visit.header("if-none-match") == etag {
            true => StatusCode::NOT_MODIFIED.into_response(),
            false => ([("etag", etag)], answer()).into_response(),
        }
    }
}
