//! Walks from the root fleet file to every agent: a fleet's own first, then its sub-fleets.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::{layer, stages};
use crate::environment::Environment;
use crate::paths;
use crate::problem::{Position, Report, diagnostic};
use crate::read::{Field, Section};
use crate::spec::{Agent, AgentContext, AgentName, FleetSettings, Name, Zone};
use crate::spec::{Login, SecretKind};
use crate::tree::{Node, Nulls};
use crate::{Size, schema_parts, text, yaml};

const MAX_DEPTH: usize = 16;
const MAX_AGENTS: usize = 20_000;

#[derive(Default)]
pub(super) struct WalkResult {
    /// The root fleet's settings, or `None` if its file could not be parsed.
    pub settings: Option<FleetSettings>,
    pub agents: IndexMap<AgentName, Arc<Agent>>,
    pub files: BTreeSet<PathBuf>,
}

struct Walk<'a> {
    environment: &'a Environment,
    report: &'a Report,
    found: WalkResult,
    fleet_files: HashSet<PathBuf>,
    /// The agent files that have been named twice, as many agents can share one and differ in their overrides. The
    /// others are not kept: their trees would be left as gaps between the agents, which stay in memory.
    shared_files: HashMap<PathBuf, Option<Node>>,
    agent_references: usize,
    /// The agents that have stages, each with its merged tree.
    with_stages: Vec<(AgentName, Node)>,
    memory_limit: Option<Size>,
}

/// What a fleet hands down to its agents and sub-fleets.
#[derive(Clone)]
struct Scope {
    fleet_path: Vec<String>,
    defaults: Option<Node>,
    zone: Zone,
    has_subscription: bool,
}

/// An entry of `agents` or `fleets`.
struct Reference<'a> {
    field: Field<'a>,
    path: PathBuf,
    overrides: Option<Field<'a>>,
}

pub(super) fn from_root(file: &Path, environment: &Environment, report: &Report) -> WalkResult {
    let mut walk = Walk::new(environment, report);
    walk.fleet_files.insert(paths::real(file));
    let has_subscription = environment.get(SecretKind::SubscriptionToken.variable()).is_some()
        || Login::read(environment).is_some();
    let scope =
        Scope { fleet_path: Vec::new(), defaults: None, zone: Zone(TimeZone::system()), has_subscription };
    walk.found.settings = walk.parse(file, Position::file(file, None)).map(|root| walk.fleet(&root, scope));
    for (name, merged) in &walk.with_stages {
        stages::link(&mut walk.found.agents, name, merged, report);
    }
    walk.found
}

pub(crate) fn record_fleet_schema(field: Field) {
    let scope =
        Scope { fleet_path: Vec::new(), defaults: None, zone: Zone(TimeZone::UTC), has_subscription: false };
    Walk::new(field.environment, field.report).fleet(field.node, scope);
}

impl<'a> Walk<'a> {
    fn new(environment: &'a Environment, report: &'a Report) -> Self {
        Self {
            environment,
            report,
            found: WalkResult::default(),
            fleet_files: HashSet::new(),
            shared_files: HashMap::new(),
            agent_references: 0,
            with_stages: Vec::new(),
            memory_limit: None,
        }
    }

    fn parse(&mut self, file: &Path, named_at: Position) -> Option<Node> {
        if self.report.is_full() {
            return None;
        }
        self.found.files.insert(file.to_owned());
        match text::read(file) {
            Ok(text) => yaml::parse(file, text, self.environment, self.report),
            Err(why) => {
                let help = "check the file and its path, which is relative to the file that names it";
                self.report
                    .error(named_at, diagnostic(format!("cannot read {}: {why}", file.display()), help));
                None
            }
        }
    }

    fn fleet(&mut self, node: &Node, mut scope: Scope) -> FleetSettings {
        Field { node, report: self.report, environment: self.environment }.section(|file| {
            let settings = FleetSettings::read(file, &scope.zone);
            if scope.fleet_path.is_empty() {
                self.memory_limit = settings.limits.memory;
            } else {
                for key in FleetSettings::ROOT_KEYS {
                    file.ignore(key, "only the root fleet's counts");
                }
            }
            scope.zone = settings.timezone.clone();
            scope.add_defaults(file, node.origin.file());

            let agents = file
                .field_with_schema("agents", || {
                    Reference::schema(json!({"overrides": schema_parts::reference("layer")}))
                })
                .and_then(|agents| agents.list(Some))
                .unwrap_or_default();
            if self.has_room_for(&agents) {
                for field in agents.into_iter().take_while(|field| !field.report.is_full()) {
                    field.section(|entry| {
                        if let Some(reference) = Reference::read(field, entry) {
                            self.agent(reference, &scope);
                        }
                    });
                }
            }
            let mut siblings = HashSet::new();
            for field in file
                .field_with_schema("fleets", || {
                    Reference::schema(json!({"name": schema_parts::text(), "overrides": {}}))
                })
                .and_then(|fleets| fleets.list(Some))
                .unwrap_or_default()
            {
                field.section(|entry| {
                    let name = entry.field("name");
                    if let Some(reference) = Reference::read(field, entry) {
                        self.sub_fleet(reference, name, &scope, &mut siblings);
                    }
                });
            }
            settings
        })
    }

    fn has_room_for(&mut self, agents: &[Field]) -> bool {
        let one_too_many = MAX_AGENTS.checked_sub(self.agent_references).and_then(|room| agents.get(room));
        if let Some(field) = one_too_many {
            field.error(diagnostic(
                "the fleet is over the limit of 20,000 agents",
                "split it between supervisors",
            ));
        }
        self.agent_references += agents.len();
        self.agent_references <= MAX_AGENTS
    }

    fn agent(&mut self, reference: Reference, scope: &Scope) {
        let context = scope.context(&reference.path);
        let overrides = reference.overrides.map(|overrides| layer::prepare(overrides, &context));
        let Some(own) = self.agent_file(&reference, &context) else { return };
        let mut merged = scope.over_defaults(&own);
        if let Some(overrides) = overrides.filter(|overrides| overrides.entries().is_some()) {
            merged.merge(&overrides, Nulls::Replace);
            merged.origin = own.origin;
        }
        let Some(agent) = Agent::read(reference.field.at(&merged), &context) else { return };

        if let Some((docker, limit)) = agent.sandbox().zip(self.memory_limit)
            && !docker.is_on_cluster()
            && docker.memory > limit
        {
            let message =
                format!("`{}` needs {} of memory, but `limits.memory` is {limit}", agent.name, docker.memory);
            reference
                .field
                .error(diagnostic(message, "raise `limits.memory`, or lower the agent's `docker.memory`"));
        }
        self.found.files.extend(agent.output_schema.as_ref().and_then(|schema| schema.file.clone()));
        if agent.schedules.values().any(|schedule| !schedule.then.is_empty()) {
            self.with_stages.push((agent.name.clone(), merged));
        }
        match self.found.agents.entry(agent.name.clone()) {
            Entry::Vacant(entry) => drop(entry.insert(Arc::new(agent))),
            Entry::Occupied(first) => {
                let (first, second) = (first.get().file.display(), agent.file.display());
                let message = format!("duplicate agent name `{}`, in {first} and {second}", agent.name);
                let help = "change one `name`, in the agent's file or with `overrides: {name: …}`";
                reference.field.error(diagnostic(message, help));
            }
        }
    }

    fn agent_file(&mut self, reference: &Reference, context: &AgentContext) -> Option<Node> {
        if let Some(known) = self.shared_files.get(&reference.path) {
            return known.clone();
        }
        let is_shared = self.found.files.contains(&reference.path);
        let own = self.parse(&reference.path, (&reference.field.node.origin).into()).map(|file| {
            layer::refuse_fleet_only_keys(&file, self.report);
            layer::prepare(reference.field.at(&file), context)
        });
        if is_shared {
            self.shared_files.insert(reference.path.clone(), own.clone());
        }
        own
    }

    fn sub_fleet(
        &mut self,
        reference: Reference,
        name: Option<Field>,
        scope: &Scope,
        siblings: &mut HashSet<String>,
    ) {
        let Reference { field, path, overrides } = reference;
        if scope.fleet_path.len() >= MAX_DEPTH {
            let message = format!("sub-fleets are nested past the limit of {MAX_DEPTH}");
            return field.error(diagnostic(message, "flatten them"));
        }
        if !self.fleet_files.insert(paths::real(&path)) {
            let message = format!("cycle of fleets: {} is already part of this fleet", path.display());
            return field.error(diagnostic(message, "include each fleet file once"));
        }
        let Some(mut file) = self.parse(&path, (&field.node.origin).into()) else { return };
        if let Some(overrides) = overrides {
            file.merge(overrides.node, Nulls::Replace);
        }
        let own_name = || Some(field.at(&file.entries()?.get("fleet")?.node.entries()?.get("name")?.node));
        let name = match name.or_else(own_name).filter(|name| !name.node.is_null()) {
            Some(name) => name.read(),
            None => {
                let Some(folder) = path.parent() else { return };
                field.check(Name::parse(&folder.file_name().unwrap_or_default().to_string_lossy()))
            }
        };
        // The load fails with a bad name, but the sub-fleet's other mistakes are still worth finding.
        let name = name.map_or_else(|| path.display().to_string(), |Name(name)| name);
        if !siblings.insert(name.clone()) {
            let help = "give this entry a `name` of its own";
            return field.error(diagnostic(format!("duplicate sub-fleet name `{name}`"), help));
        }
        let mut scope = scope.clone();
        scope.fleet_path.push(name);
        self.fleet(&file, scope);
    }
}

impl Scope {
    fn context<'a>(&'a self, file: &'a Path) -> AgentContext<'a> {
        AgentContext {
            file,
            fleet_path: &self.fleet_path,
            zone: &self.zone,
            has_subscription: self.has_subscription,
        }
    }

    /// Takes in a fleet file's top-level `docker`, and its `defaults` above that.
    fn add_defaults(&mut self, file: &mut Section, path: &Path) {
        if let Some(docker) =
            file.field_with_schema("docker", || schema_parts::reference("layer/properties/docker"))
        {
            self.add_layer(docker.at(&layer::of_one_key("docker", docker.node)), path);
        }
        if let Some(defaults) = file.field_with_schema("defaults", || schema_parts::reference("layer")) {
            layer::refuse_name(defaults.node, defaults.report);
            self.add_layer(defaults, path);
        }
    }

    fn add_layer(&mut self, field: Field, path: &Path) {
        self.defaults = Some(self.over_defaults(&layer::prepare(field, &self.context(path))));
    }

    fn over_defaults(&self, layer: &Node) -> Node {
        let Some(mut merged) = self.defaults.clone() else { return layer.clone() };
        merged.merge(layer, Nulls::Ignore);
        merged
    }
}

impl<'a> Reference<'a> {
    fn schema(mut keys: Value) -> Value {
        keys["path"] = schema_parts::text();
        schema_parts::list(
            json!({"type": "object", "properties": keys, "required": ["path"], "additionalProperties": false}),
        )
    }

    fn read(field: Field<'a>, entry: &mut Section<'a>) -> Option<Self> {
        let overrides = entry.field("overrides");
        Some(Self { field, path: entry.require("path", "agents/my-agent.yaml")?, overrides })
    }
}
