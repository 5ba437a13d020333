//! What stands at the top of a page: a fleet that launches nothing, and the calls that wait for approval.

use askama::Template;
use drover_actors::{Approval, Status};

use super::paging::{Pager, Paging};
use super::show::*;
use crate::web::query::Parameters;
use crate::web::role::Role;

const APPROVALS_ON_A_PAGE: usize = 2;

#[derive(Template)]
#[template(path = "alerts.html")]
pub(super) struct Alerts {
    role: Role,
    outage: Option<String>,
    is_stopping: bool,
    approvals: Vec<Approval>,
    pager: Pager,
    pub waiting: usize,
}

impl Alerts {
    /// It shows the approvals that `concerns` the page at `path`.
    pub fn new(
        status: Option<&Status>,
        concerns: impl Fn(&Approval) -> bool,
        role: Role,
        (path, query): (&str, &Parameters),
    ) -> Self {
        let all: Vec<_> =
            status.iter().flat_map(|status| &status.approvals).filter(|call| concerns(call)).collect();
        let paging = Paging::new(path, query, "approvals", APPROVALS_ON_A_PAGE);
        Self {
            role,
            outage: status.and_then(|status| status.fleet.last_error.clone()),
            is_stopping: status.is_some_and(|status| status.fleet.stopping),
            approvals: all
                .iter()
                .copied()
                .skip(paging.places().start)
                .take(APPROVALS_ON_A_PAGE)
                .cloned()
                .collect(),
            pager: paging.pager(all.len()),
            waiting: all.len(),
        }
    }
}
