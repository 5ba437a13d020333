//! `drover costs`

use std::collections::BTreeMap;

use anyhow::Result;
use clap::ValueEnum;
use drover_actors::{Cost, CostFilter, History};

use crate::location::Location;
use crate::output::{self, ACTIVE, BOLD, Cell, DIM, Table, payloads, styled};

const BAR_WIDTH: f64 = 24.0;

#[derive(clap::Args)]
pub struct Args {
    /// Only this grouping [default: all three]
    #[arg(long, value_enum)]
    by: Option<Grouping>,

    /// Only this agent's costs
    #[arg(short, long)]
    agent: Option<String>,

    /// How many days to cover, today included
    #[arg(short, long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Grouping {
    Agent,
    Day,
    Model,
}

pub fn run(Args { by, agent, days }: Args, location: &Location, json: bool) -> Result<()> {
    let zone = location
        .load()
        .map_or_else(|_| jiff::tz::TimeZone::system(), |loaded| loaded.fleet.settings.timezone.0);
    let filter = CostFilter::last_days(days, zone, agent);
    let costs = History::open(&location.state()?)?.costs(&filter)?;
    if let Some(agent) = &filter.agent {
        location.check_agent(agent, !costs.by_agent.is_empty())?;
    }
    if json {
        return output::json(&payloads::costs(&costs, &filter));
    }
    let Cost { cost_usd, estimated_usd, subscription_usd, .. } = costs.total;
    output::line(format_args!("{} since {}", styled(BOLD, output::dollars(cost_usd)), filter.since))?;
    for (part, meaning) in [
        (subscription_usd, "was covered by a subscription, and not charged"),
        (estimated_usd, "is an estimate (~), for jobs whose cost claude has not stated"),
    ] {
        if part > 0.0 {
            output::line(styled(DIM, format_args!("{} of that {meaning}", output::dollars(part))))?;
        }
    }
    let groups = [
        (Grouping::Agent, "AGENT", &costs.by_agent),
        (Grouping::Model, "MODEL", &costs.by_model),
        (Grouping::Day, "DAY", &costs.by_day),
    ];
    for (grouping, title, group) in groups {
        if !group.is_empty() && by.is_none_or(|by| by == grouping) {
            print(title, group, grouping != Grouping::Day)?;
        }
    }
    Ok(())
}

fn print(title: &str, group: &BTreeMap<String, Cost>, highest_first: bool) -> Result<()> {
    let mut rows: Vec<_> = group.iter().collect();
    if highest_first {
        rows.sort_by(|(_, one), (_, other)| other.cost_usd.total_cmp(&one.cost_usd));
    }
    let highest = group.values().map(|cost| cost.cost_usd).fold(f64::MIN_POSITIVE, f64::max);
    let mut table = Table::with_header(&[title, "COST", "TOKENS IN", "OUT", ""]);
    for (name, cost) in rows {
        table.row([
            Cell::new(name),
            Cell::new(output::cost(cost.cost_usd, cost.estimated_usd > 0.0)),
            Cell::new(rounded(cost.input_tokens)),
            Cell::new(rounded(cost.output_tokens)),
            Cell::styled(ACTIVE, bar(cost.cost_usd / highest)),
        ]);
    }
    output::line("")?;
    table.print()
}

fn bar(share: f64) -> String {
    let eighths = (share * BAR_WIDTH * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn rounded(tokens: u64) -> String {
    match tokens {
        ..10_000 => tokens.to_string(),
        10_000..1_000_000 => format!("{}k", tokens / 1000),
        _ => format!("{:.1}M", tokens as f64 / 1e6),
    }
}
