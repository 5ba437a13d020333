//! A stand-in for GitHub's pull requests, in the repository `team/app`. Each request and each answer is checked
//! against GitHub's published schemas.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::server::{Server, Visit};
use super::{script, skip};

pub const GITHUB_TOKEN: &str = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";

static SCHEMAS: LazyLock<Option<Value>> =
    LazyLock::new(|| std::fs::read_to_string(script("github-schemas", &[])?).ok()?.parse().ok());

pub struct GitHub {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub pulls: Vec<Value>,
    /// What becomes of the next calls that write.
    pub faults: VecDeque<Fault>,
    /// Each way in which a request or an answer did not fit its schema.
    violations: Vec<String>,
}

pub struct Fault {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Whether the call is carried out all the same, so that only its answer is lost.
    pub takes_effect: bool,
}

impl GitHub {
    pub fn start() -> Option<Self> {
        if SCHEMAS.is_none() {
            skip("it needs GitHub's schemas, which scripts/github-schemas fetches");
            return None;
        }
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Some(Self { server: Server::new(move |visit, _| shared.lock().unwrap().answer(visit)), state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.state().violations, [""; 0]);
        }
    }
}

impl State {
    fn answer(&mut self, visit: &Visit) -> Response {
        let sent = ["accept", "x-github-api-version"].map(|name| visit.header(name));
        if sent != ["application/vnd.github+json", "2022-11-28"] || visit.header("user-agent").is_empty() {
            self.violations.push(format!("the headers {:?}", visit.headers));
        }
        if visit.header("authorization") != format!("Bearer {GITHUB_TOKEN}") {
            return self.error(401, "Bad credentials");
        }
        match self.faults.pop_front_if(|_| visit.method != "GET") {
            None => self.route(visit),
            Some(Fault { status, headers, takes_effect }) => {
                takes_effect.then(|| self.route(visit));
                (AppendHeaders(headers), self.error(status, "As the test asks")).into_response()
            }
        }
    }

    fn route(&mut self, visit: &Visit) -> Response {
        let uri: axum::http::Uri = visit.uri.parse().unwrap();
        let body: Value = visit.body.parse().unwrap_or_default();
        match (visit.method.as_str(), &uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
            (_, ["repos", "former", "app"]) => {
                (StatusCode::MOVED_PERMANENTLY, [("location", "/repositories/1")]).into_response()
            }
            ("GET", ["repos", "team", "app"] | ["repositories", "1"]) => {
                Json(self.whole("FullRepository", json!({"full_name": "team/app"}))).into_response()
            }
            ("GET", ["repos", "team", "app", "pulls"]) => self.list(Query::try_from_uri(&uri).unwrap().0),
            ("POST", ["repos", "team", "app", "pulls"]) => self.create(body),
            ("PATCH", ["repos", "team", "app", "pulls", number]) => {
                self.check("ReposOwnerRepoPullsPullNumberPatchBody", &body);
                let pull = &mut self.pulls[number.parse::<usize>().unwrap() - 1];
                pull.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
                let pull = pull.clone();
                Json(self.whole("PullRequest", pull)).into_response()
            }
            _ => self.error(404, "Not Found"),
        }
    }

    fn list(&mut self, query: HashMap<String, String>) -> Response {
        let known = SCHEMAS.as_ref().unwrap()["listParameters"].as_array().unwrap();
        self.violations.extend(query.keys().filter(|name| !known.contains(&json!(name))).cloned());
        let state = query.get("state").map_or("open", String::as_str);
        let mut found = self.pulls.clone();
        found.retain(|pull| {
            pull["state"] == state && query.get("head").is_none_or(|head| pull["head"]["label"] == *head)
        });
        Json(found.into_iter().map(|pull| self.whole("PullRequestSimple", pull)).collect::<Vec<_>>())
            .into_response()
    }

    fn create(&mut self, body: Value) -> Response {
        self.check("ReposOwnerRepoPullsPostBody", &body);
        if self.pulls.iter().any(|pull| pull["head"]["ref"] == body["head"] && pull["state"] == "open") {
            let error = json!({"resource": "PullRequest", "code": "custom", "message": "A pull request already exists"});
            let answer =
                self.whole("ValidationError", json!({"message": "Validation Failed", "errors": [error]}));
            return (StatusCode::UNPROCESSABLE_ENTITY, Json(answer)).into_response();
        }
        let (number, head) = (self.pulls.len() + 1, body["head"].as_str().unwrap_or_default());
        let pull = json!({
            "number": number, "state": "open", "html_url": format!("https://github.invalid/team/app/pull/{number}"),
            "title": body["title"], "body": body["body"], "draft": body["draft"], "base": {"ref": body["base"]},
            "head": {"ref": head, "label": format!("team:{head}"), "repo": {"full_name": "team/app"}},
        });
        self.pulls.push(pull.clone());
        (StatusCode::CREATED, Json(self.whole("PullRequest", pull))).into_response()
    }

    fn error(&mut self, status: u16, message: &str) -> Response {
        let answer = self.whole("BasicError", json!({"message": message}));
        (StatusCode::from_u16(status).unwrap(), Json(answer)).into_response()
    }

    /// `known`, with every other field that the schema requires.
    fn whole(&mut self, name: &str, known: Value) -> Value {
        let schema = &SCHEMAS.as_ref().unwrap()["schemas"][name];
        let value = filled(schema, schema, Some(known));
        self.check(name, &value);
        value
    }

    /// Fields that the schema does not name count as a violation too.
    fn check(&mut self, name: &str, value: &Value) {
        let mut schema = SCHEMAS.as_ref().unwrap()["schemas"][name].clone();
        schema["additionalProperties"] = false.into();
        for part in
            schema.get_mut("$defs").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
        {
            part["additionalProperties"] = false.into();
        }
        self.violations
            .extend(jsonschema::validate(&schema, value).err().map(|error| format!("{name}: {error:.300}")));
    }
}

fn filled(root: &Value, schema: &Value, known: Option<Value>) -> Value {
    if let Some(target) = schema["$ref"].as_str() {
        return filled(root, root.pointer(&target[1..]).unwrap(), known);
    }
    if let Some(choice) =
        schema["anyOf"].as_array().and_then(|all| all.iter().find(|one| one["const"] != "<UNSET>"))
    {
        return filled(root, choice, known);
    }
    match (schema["type"].as_str(), known) {
        (Some("object"), known) => {
            let mut known = known.and_then(|known| known.as_object().cloned()).unwrap_or_default();
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let names: Vec<_> = required.map(String::from).chain(known.keys().cloned()).collect();
            for name in names {
                let value = filled(root, &schema["properties"][&name], known.remove(&name));
                known.insert(name, value);
            }
            known.into()
        }
        (_, Some(known)) => known,
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        (Some("string"), _) if schema["format"] == "date-time" => json!("2027-01-01T00:00:00Z"),
        (Some("string"), _) => json!("any"),
        (Some("integer" | "number"), _) => json!(1),
        (Some("boolean"), _) => json!(false),
        (Some("array"), _) => json!([]),
        _ => Value::Null,
    }
}
