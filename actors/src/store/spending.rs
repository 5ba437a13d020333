//! The `spending` table.

use std::collections::{BTreeMap, HashMap};

use drover_config::{AgentName, Billing};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rusqlite::{Result, params};
use serde::Serialize;

use super::columns::{Word, word};
use super::error::StoreError;
use super::history::History;
use super::tables::Tables;
use crate::policy::budget::Spent;
use crate::support::clock::now;
use crate::usage::{Spending, Usage};

/// What has been spent, with the running jobs' estimates, in the shape of the `spending` table.
const ALL_SPENDING: &str = "
    SELECT day, agent, model, billing, estimated, input_tokens, output_tokens, cost_usd FROM spending
    UNION ALL
    SELECT day, agent, key, coalesce(billing, 'auto'), 1,
           (value ->> 'inputTokens') + (value ->> 'cacheReadInputTokens') + (value ->> 'cacheCreationInputTokens'),
           value ->> 'outputTokens', value ->> 'costUsd'
    FROM jobs, json_each(metered, '$.perModel') WHERE status = 'running'";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CostFilter {
    pub since: Date,
    pub agent: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Costs {
    pub total: Cost,
    pub by_agent: BTreeMap<String, Cost>,
    pub by_day: BTreeMap<String, Cost>,
    pub by_model: BTreeMap<String, Cost>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cost {
    pub cost_usd: f64,
    /// The part of it that is an estimate.
    pub estimated_usd: f64,
    /// The part of it that a subscription covered.
    pub subscription_usd: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl CostFilter {
    /// A filter for the last `days`, of which today is one.
    pub fn last_days(days: u16, zone: TimeZone, agent: Option<String>) -> Self {
        let today = now().to_zoned_datetime(zone).date();
        Self { since: today.saturating_sub(i64::from(days.saturating_sub(1)).days()), agent }
    }
}

impl History {
    /// Each agent's total cost, without the estimates of running jobs, so that no figure ever falls.
    pub fn booked_costs(&self) -> Result<BTreeMap<String, f64>, StoreError> {
        let sql = "SELECT agent, total(cost_usd) FROM spending GROUP BY agent";
        self.read(|tables| {
            tables.sql.prepare(sql)?.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    pub fn costs(&self, filter: &CostFilter) -> Result<Costs, StoreError> {
        self.read(|tables| {
            let sql =
                format!("SELECT * FROM ({ALL_SPENDING}) WHERE day >= ?1 AND (?2 IS NULL OR agent = ?2)");
            let (mut statement, mut costs) = (tables.sql.prepare(&sql)?, Costs::default());
            let mut rows = statement.query(params![Word(filter.since), filter.agent])?;
            while let Some(row) = rows.next()? {
                let (usd, estimated): (f64, bool) = (row.get("cost_usd")?, row.get("estimated")?);
                let covered = word::<Billing>(row, "billing")? == Billing::Subscription;
                let (input, output): (f64, f64) = (row.get("input_tokens")?, row.get("output_tokens")?);
                for cost in [
                    &mut costs.total,
                    costs.by_agent.entry(row.get("agent")?).or_default(),
                    costs.by_day.entry(row.get("day")?).or_default(),
                    costs.by_model.entry(row.get("model")?).or_default(),
                ] {
                    cost.cost_usd += usd;
                    cost.estimated_usd += if estimated { usd } else { 0.0 };
                    cost.subscription_usd += if covered { usd } else { 0.0 };
                    cost.input_tokens = cost.input_tokens.saturating_add(input as u64);
                    cost.output_tokens = cost.output_tokens.saturating_add(output as u64);
                }
            }
            Ok(costs)
        })
    }
}

impl Tables<'_> {
    pub(super) fn add_spending(
        &self,
        day: Date,
        agent: &str,
        billing: Option<Billing>,
        usage: &Usage,
    ) -> Result<()> {
        let mut insert = self.sql.prepare_cached(
            "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?6, ?7, ?8) ON CONFLICT DO UPDATE
             SET input_tokens = input_tokens + ?6, output_tokens = output_tokens + ?7, cost_usd = cost_usd + ?8",
        )?;
        let mut models: Vec<_> =
            usage.per_model.iter().map(|(model, spending)| (model.as_str(), *spending)).collect();
        let mut unassigned = Spending { cost_usd: usage.total.cost_usd, ..Default::default() };
        models.iter().for_each(|(_, spending)| unassigned.cost_usd -= spending.cost_usd);
        models.extend((unassigned.cost_usd > 1e-9).then_some(("unknown", unassigned)));
        // The figures are the agent's own word, so none may be negative or large enough to overflow a sum.
        let tokens = |count: u64| count.min(1 << 40).cast_signed();
        for (model, spending) in models {
            let input = [
                spending.input_tokens,
                spending.cache_read_input_tokens,
                spending.cache_creation_input_tokens,
            ];
            insert.execute(params![
                Word(day),
                agent,
                model,
                Word(billing.unwrap_or(Billing::Auto)),
                usage.estimated,
                input.map(tokens).iter().sum::<i64>(),
                tokens(spending.output_tokens),
                spending.cost_usd.max(0.0)
            ])?;
        }
        Ok(())
    }

    pub fn spent_by_agent(&self, day: Date) -> Result<SpentByAgent> {
        let sql = format!("SELECT agent, total(cost_usd) FROM ({ALL_SPENDING}) WHERE day = ? GROUP BY agent");
        let mut statement = self.sql.prepare_cached(&sql)?;
        let agents: HashMap<_, f64> = statement
            .query_map([Word(day)], |row| Ok((word(row, "agent")?, row.get(1)?)))?
            .collect::<Result<_>>()?;
        Ok(SpentByAgent { by_fleet: agents.values().fold(0.0, |total, cost| total + cost), agents })
    }
}

/// One day's spending.
pub(crate) struct SpentByAgent {
    agents: HashMap<AgentName, f64>,
    pub by_fleet: f64,
}

impl SpentByAgent {
    pub fn agents(&self) -> impl Iterator<Item = &AgentName> {
        self.agents.keys()
    }

    pub fn of(&self, agent: &str) -> Spent {
        Spent { by_agent: self.agents.get(agent).copied().unwrap_or_default(), by_fleet: self.by_fleet }
    }
}
