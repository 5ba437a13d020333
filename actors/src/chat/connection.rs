//! Which agents share a connection, and with which tokens.

use std::sync::Arc;

use drover_config::{Agent, AgentName, Bot, ChatService, Environment, Fleet};

use crate::store::ChatScope;

/// One bot token, with the agents that use it.
pub(crate) struct Connection {
    pub fleet: Arc<Fleet>,
    pub service: ChatService,
    /// In the order of the config. The first one's keys decide what concerns the whole bot.
    pub agents: Vec<Arc<Agent>>,
    /// Those that a reload has taken off the service. What their jobs do is still shown.
    former: Vec<Arc<Agent>>,
    /// Or why there can be no connection.
    pub credentials: Result<Credentials, String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Credentials {
    pub service: ChatService,
    /// The address of the API.
    pub api: String,
    pub bot: Token,
    pub app: Option<Token>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Token {
    pub variable: String,
    pub value: String,
}

impl Connection {
    /// All that the config asks for.
    pub fn all(fleet: &Arc<Fleet>) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (agent, bot) in
            fleet.agents.values().flat_map(|agent| agent.written_bots().map(move |bot| (agent, bot)))
        {
            let mut credentials = match agent.bot(bot.service) {
                Some(_) => Credentials::of(bot, &fleet.environment),
                None => Err("`chat` has a mistake; `drover config validate` says where".into()),
            };
            if let Ok(own) = &credentials
                && let Some(rival) = all
                    .iter()
                    .find(|other| other.credentials.as_ref().is_ok_and(|other| own.clashes_with(other)))
            {
                let rival = &rival.agents[0].name;
                credentials = Err(format!(
                    "{rival} has the same app token and another bot token, so each would get the other's events; \
                     give both the same tokens, or each an app of its own"
                ));
            }
            let is_shared = |other: &&mut Self| match (&other.credentials, &credentials) {
                (Ok(other), Ok(own)) => other.service == own.service && other.bot.value == own.bot.value,
                (Err(theirs), Err(own)) => other.service == bot.service && theirs == own,
                _ => false,
            };
            match all.iter_mut().find(is_shared) {
                Some(shared) => shared.agents.push(agent.clone()),
                None => all.push(Self {
                    fleet: fleet.clone(),
                    service: bot.service,
                    agents: vec![agent.clone()],
                    former: Vec::new(),
                    credentials,
                }),
            }
        }
        all
    }

    pub fn bots(&self) -> impl Iterator<Item = (&Arc<Agent>, &Bot)> {
        self.agents.iter().filter_map(|agent| Some((agent, agent.bot(self.service)?)))
    }

    /// As [`Self::bots`], with the agents that have its token and cannot connect. No other takes over their messages.
    pub fn written_bots(&self) -> impl Iterator<Item = (&Arc<Agent>, &Bot)> {
        let has_token = |bot: &&Bot| {
            let token = self.fleet.environment.get(&bot.bot_token_env).map(str::trim);
            bot.service == self.service
                && self.credentials.as_ref().is_ok_and(|own| token == Some(&own.bot.value))
        };
        self.fleet
            .agents
            .values()
            .filter_map(move |agent| Some((agent, agent.written_bots().find(has_token)?)))
    }

    pub fn serves(&self, agent: &AgentName) -> bool {
        self.agents.iter().any(|own| own.name == *agent)
    }

    pub fn bot_of(&self, agent: &str) -> Option<&Bot> {
        let former = self.former.iter().find(|former| *former.name == *agent);
        former.or(self.fleet.agents.get(agent))?.bot(self.service)
    }

    /// Takes over the agents of the connection before it that are now on no other.
    pub fn keep_former_agents_of(&mut self, earlier: &Self) {
        let has_left = |agent: &&Arc<Agent>| {
            self.fleet.agents.get(&agent.name).is_none_or(|now| now.bot(self.service).is_none())
        };
        self.former = earlier.agents.iter().chain(&earlier.former).filter(has_left).cloned().collect();
    }

    pub fn has_token_of(&self, other: &Self) -> bool {
        matches!((&self.credentials, &other.credentials), (Ok(own), Ok(other)) if own.bot.value == other.bot.value)
    }

    pub fn agent_names(&self) -> Vec<AgentName> {
        self.agents.iter().map(|agent| agent.name.clone()).collect()
    }

    pub fn scope(&self) -> ChatScope {
        ChatScope {
            service: self.service,
            agents: self.agents.iter().chain(&self.former).map(|agent| agent.name.clone()).collect(),
        }
    }

    /// Whether an actor for this one can go on as `other`'s, on the socket that it has.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let of_bot = |one: &Self| {
            one.bots().next().map(|(_, bot)| (bot.presence.clone(), bot.command_registration.clone()))
        };
        self.credentials == other.credentials && of_bot(self) == of_bot(other)
    }

    /// A warning for each channel that two of its agents list.
    pub fn shared_channels(&self) -> Vec<String> {
        let mut owners = std::collections::HashMap::new();
        let listed = self
            .written_bots()
            .flat_map(|(agent, bot)| bot.access.channels().map(move |channel| (channel, &agent.name)));
        let warning = |(channel, agent)| {
            let first = *owners.entry(channel).or_insert(agent);
            (first != agent).then(|| {
                format!("{first} and {agent} both list the channel {channel}, and its messages go only to {first}; give each a channel or a bot of its own")
            })
        };
        listed.filter_map(warning).collect()
    }
}

impl Credentials {
    pub fn of(bot: &Bot, environment: &Environment) -> Result<Self, String> {
        let token = |variable: &String| match environment.get(variable).map(str::trim) {
            None | Some("") => Err(format!("{variable} is not set; set it in the environment or in .env")),
            Some(value) if !value.chars().all(|c| c.is_ascii_graphic()) => Err(format!(
                "{variable} holds a space, or another character that no token has; copy it again"
            )),
            Some(value) => Ok(Token { variable: variable.clone(), value: value.to_owned() }),
        };
        Ok(Self {
            service: bot.service,
            api: Self::api(bot.service, environment).into(),
            bot: token(&bot.bot_token_env)?,
            app: bot.app_token_env.as_ref().map(token).transpose()?,
        })
    }

    /// The address of the service's API.
    pub fn api(service: ChatService, environment: &Environment) -> &str {
        let (variable, usual) = match service {
            ChatService::Slack => ("DROVER_SLACK_API", "https://slack.com/api"),
            _ => ("DROVER_DISCORD_API", "https://discord.com/api/v10"),
        };
        environment.get(variable).unwrap_or(usual).trim_end_matches('/')
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let is_same_app =
            self.app.as_ref().zip(other.app.as_ref()).is_some_and(|(own, other)| own.value == other.value);
        is_same_app && self.bot.value != other.bot.value
    }
}
