//! What a running job reports for its record.

use drover_config::{Billing, SealedText};

use super::approval::ApprovalRecord;
use super::changes::{JobChanges, Verification};
use super::credential::CredentialProblem;
use super::pull_request::OpenPullRequest;
use super::record::Place;
use super::session::Session;
use crate::usage::Usage;

/// What becomes known about a job while it runs.
#[derive(Clone, Debug)]
pub(crate) enum Progress {
    Container(String),
    Node(String),
    Launching { place: Place, billing: Option<Billing>, credential: String },
    CredentialProblem(CredentialProblem),
    Metered(Usage),
    Blocked(String),
    Session(Session),
    PeakMemory(u64),
    Warning(String),
    Changes(JobChanges),
    Verification(Verification),
    PullRequest(Box<OpenPullRequest>),
    Message(SealedText),
    Approval(ApprovalRecord),
}
