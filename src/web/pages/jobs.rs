//! `/jobs`: the history, searched and filtered.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Html;
use drover_actors::{FleetHandle, History, Job, JobList};

use super::html::{PageError, render};
use super::show::*;
use crate::search::JobSearch;
use crate::web::history::{find_jobs, read};
use crate::web::query::Parameters;
use crate::web::role::Role;

const MAX_ROWS: u32 = 200;

/// How many agents the form suggests.
const SUGGESTED_AGENTS: usize = 200;

/// The filters that have no field in the form, since links set them, with their words.
const LINKED_FILTERS: [(&str, &str); 4] = [
    ("unresolved", "Unresolved failures"),
    ("cause", "The same cause"),
    ("warned", "Completed with a warning"),
    ("changed", "Changed files"),
];

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage {
    role: Role,
    query: Parameters,
    agents: Vec<String>,
    /// A search that cannot be made is shown with its form, so that it can be mended.
    found: Result<(JobList, Vec<Job>), String>,
}

pub(super) async fn page(
    State(fleet): State<FleetHandle>,
    Extension(role): Extension<Role>,
    query: Parameters,
) -> Result<(StatusCode, Html<String>), PageError> {
    let find = async {
        let search: JobSearch = query.parse()?;
        let list = find_jobs(&fleet, search.limit().clamp(1, MAX_ROWS), search).await?;
        read(&fleet, |history: &History| Ok(history.brief_jobs(&list.ids).map(|jobs| (list, jobs))?)).await
    };
    let found = find.await;
    let status = found.as_ref().map_or_else(|error| error.status, |_| StatusCode::OK);
    let agents =
        fleet.config().await?.agents.keys().take(SUGGESTED_AGENTS).map(ToString::to_string).collect();
    Ok((status, render(JobsPage { role, query, agents, found: found.map_err(|error| error.message) })?))
}

impl JobsPage {
    fn value(&self, name: &str) -> &str {
        self.query.get(name).unwrap_or_default()
    }

    /// Whether a field is set that is folded away otherwise.
    fn has_rare_filter(&self) -> bool {
        ["until", "subject", "run"].iter().any(|name| self.query.get(name).is_some())
    }

    /// The address of the first page, without this filter.
    fn link_without(&self, name: &str) -> String {
        self.query.without(name).without("before").link("/jobs")
    }
}
