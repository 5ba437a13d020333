//! `drover reload`

use anstyle::Style;
use anyhow::Result;
use drover_actors::Changes;
use serde_json::json;

use crate::control::{Client, Request};
use crate::location::Location;
use crate::output::{self, ERROR, SUCCESS, WARNING, styled};

pub async fn run(location: &Location, json: bool) -> Result<()> {
    let changes: Changes = Client::supervisor(location, "`reload`").await?.request(Request::Reload).await?;
    if json {
        return output::json(&json!({"success": true, "changes": changes}));
    }
    output::problems(&changes.warnings);
    output::line("Reloaded:")?;
    changes.lines().iter().try_for_each(|line| {
        let style = match line.chars().next() {
            Some('+') => SUCCESS,
            Some('-') => WARNING,
            Some('!') => ERROR.bold(),
            _ => Style::new(),
        };
        output::line(styled(style, format_args!("  {line}")))
    })
}
