//! `drover doctor`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::doctor::{self, Check, CheckStatus};
use crate::location::Location;
use crate::output::{self, DIM, ERROR, SUCCESS, WARNING, count, plain, styled};
use crate::signals::{INTERRUPTED, Signals};

pub async fn run(location: &Location, json: bool) -> Result<ExitCode> {
    let mut checks = Vec::new();
    let mut signals = Signals::listen()?;
    let mut report = |check: Check| {
        if !json {
            print(&check);
        }
        checks.push(check);
    };
    tokio::select! {
        checked = doctor::run_checks(location, &mut report) => checked?,
        _ = signals.next() => return Ok(ExitCode::from(INTERRUPTED)),
    }
    let [failures, warnings] = [CheckStatus::Fail, CheckStatus::Warn]
        .map(|status| checks.iter().filter(|check| check.status == status).count());
    if json {
        output::json(&json!({"success": failures == 0, "checks": checks}))?;
    } else {
        output::line(format_args!("\n{}, {}.", count(failures, "failure"), count(warnings, "warning")))?;
    }
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(check: &Check) {
    let mark = match check.status {
        CheckStatus::Ok => styled(SUCCESS, "✓"),
        CheckStatus::Warn => styled(WARNING, "!"),
        CheckStatus::Fail => styled(ERROR, "✗"),
    };
    let fix = check
        .fix
        .as_ref()
        .map(|fix| format!("\n  {} {}", styled(DIM, "fix:"), plain(fix)))
        .unwrap_or_default();
    let _ = output::line(format_args!("{mark} {}: {}{fix}", check.name, plain(&check.detail)));
}
