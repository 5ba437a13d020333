//! What counts as a secret, in which spellings, and what stored text is filled with.

use drover_config::{Credential, Loaded, Secrets};
use serde_json::json;

use crate::support::*;

fn secrets(variables: &[(&str, &str)]) -> Secrets {
    agent("name: a").load_with(variables).unwrap().fleet.secrets
}

#[test]
fn a_secret_is_found_inside_a_value() {
    for (value, secret) in [
        ("https://ghp_0123abcd@example.com/r.git", "ghp_0123abcd"),
        ("https://ghp_0123abcd:x-oauth-basic@example.com", "ghp_0123abcd"),
        ("https://example.com/?page=2&api_key=0123abcd#top", "0123abcd"),
        ("https://example.com/blob?sv=1&sig=0123%2Babcd", "0123+abcd"),
        ("postgres://app:hun/ter22@db/x", "hun/ter22"),
        ("redis://:p%40ssword@cache", "p@ssword"),
        ("amqp://a:first-1@x,amqp://b:second-2@y", "second-2"),
        ("Server=db;Password=hunter22;Encrypt=true", "hunter22"),
        ("X-Team: blue\nAuthorization: Bearer 0123abcd", "0123abcd"),
        ("X-Gateway-Key:0123abcd", "0123abcd"),
        ("team=blue,Authorization=Bearer 0123abcd,x=y", "0123abcd"),
        (r#"{"Authorization": "Bearer 0123abcd", "v": 1}"#, "0123abcd"),
        (r#"{"db":{"private_key":"line one\nline \"two\""}}"#, "line one\nline \"two\""),
        ("postgres://app:$Zq13dollar@db/x", "$Zq13dollar"),
        ("nats://0123abcd@example.com", "0123abcd"),
        ("app:hunter22@tcp(db:3306)/x", "hunter22"),
        ("Name=x;AccountKey=0123/abcd==;Pwd=two words;", "0123/abcd=="),
        ("Name=x;AccountKey=0123/abcd==;Pwd=two words;", "two words"),
        ("https://example.com/?accessKey=0123abcd", "0123abcd"),
        ("curl -u admin:hunter22 example.com", "hunter22"),
        ("deploy --token '0123abcd' now", "0123abcd"),
    ] {
        assert_eq!(secrets(&[("SETTING", value)]).redact(secret), "[redacted]", "{value}");
    }
    for harmless in [
        "https://example.com:8080/users/a@example.com",
        "ssh://deployer@host",
        "https://username@host",
        "https://auth:8443/tokens",
        "Authorization=Bearer $API_TOKEN",
        "echo 'token: expired again'; login --password-stdin example.com -v ssh-key:/root/.ssh",
    ] {
        assert_eq!(secrets(&[("SETTING", harmless)]).redact(harmless), harmless);
    }
}

#[test]
fn secrets_are_found_wherever_the_config_can_hold_one() {
    let shown = agent(
        "name: a\nmcp_servers: {s: {command: x, args: ['postgres://u:secret-1@db', --header, 'X-Api-Key: secret-2']}}\n\
         hooks: {after_run: [{type: shell, command: 'curl \"https://h/?token=secret-3\"'},\n  \
         {type: webhook, url: 'https://example.com/services/T1/secret-4aaaaaaaaaaaaaaaa'}]}",
    )
    .agents();
    assert!(!shown.to_string().contains("secret-"), "{shown}");
}

#[test]
fn no_usual_spelling_hides_a_secret() {
    let secrets = secrets(&[("A_TOKEN", "ghp_0123abcd"), ("B_TOKEN", "pässw/örd&😀")]);
    for spelling in [
        "ghp_\x1b[m\x1b[K0123abcd",
        "ghp_\x1b(B\x1b[0;1m0123\u{200b}ab\0cd",
        r"ghp_\u001b[m\u001b[K0123abcd",
        r"p\u00e4ssw/\u00f6rd&\ud83d\ude00",
        r"p\u00E4ssw/\u00F6rd&\uD83D\uDE00",
        r"p\u00e4ssw\/\u00f6rd&\ud83d\ude00",
        r"pässw/örd\u0026😀",
        "p%C3%A4ssw%2F%C3%B6rd%26%F0%9F%98%80",
    ] {
        assert_eq!(secrets.redact(&format!("<\x1b[31m{spelling}>")), "<\x1b[31m[redacted]>", "{spelling:?}");
    }
    let escaped = r"use p\u00e4ssw/\u00f6rd&\ud83d\ude00";
    assert_eq!(secrets.unseal(&secrets.seal(escaped)).unwrap(), escaped);
}

#[test]
fn plain_settings_stay_readable_and_a_doubtful_one_is_named() {
    let variables = [
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("AUTH_MODE", "disabled"),
        ("SSH_KEY_NAME", "staging"),
        ("SORT_KEY", "priority"),
        ("DB_PASS", "swordfish"),
        ("LICENCE", "1234-5678"),
    ];
    let (folder, all) = (agent("name: a"), variables.map(|(_, value)| value).join(" "));
    let Loaded { fleet, warnings, .. } = folder.load_with(&variables).unwrap();
    assert_eq!(fleet.secrets.redact(&all), "PLATFORM disabled staging [redacted] [redacted] 1234-5678");
    let said = warnings.to_string();
    assert!(
        said.contains("SORT_KEY") && said.contains("redact.never") && !said.contains("swordfish"),
        "{said}"
    );

    folder.write(
        "herdctl.yaml",
        format!("{ONE_AGENT}redact: {{never: [SORT_KEY], always: [DB_PASS, LICENCE]}}"),
    );
    let Loaded { fleet, warnings, .. } = folder.load_with(&variables).unwrap();
    assert_eq!(fleet.secrets.redact(&all), "PLATFORM disabled staging priority [redacted] [redacted]");
    assert_eq!(warnings.listed, []);
}

#[test]
fn a_name_is_read_in_its_usual_spellings() {
    for name in
        ["MYSQL_PWD", "DB_PW", "API_KEYS", "GITHUB_TOKENS", "OPENAI_KEY2", "VAULT_SECRET_ID", "accessKey"]
    {
        assert_eq!(secrets(&[(name, "0123abcd")]).redact("0123abcd"), "[redacted]", "{name}");
    }
    assert_eq!(secrets(&[("API_KEYS", "0123abcd, 4567abcd")]).redact("4567abcd"), "[redacted]");
    for (name, value) in [
        ("PWD", "/srv/app-0123"),
        ("TOKEN_LIMIT", "100000"),
        ("TOKENIZER_MODEL", "bert-base-uncased"),
        ("AUTH_URL", "https://login.example.com"),
        ("SECRET_NAME", "prod/db"),
    ] {
        assert_eq!(secrets(&[(name, value)]).redact(value), value);
    }
    let warnings = agent("name: a").load_with(&[("GIT_CONFIG_KEY_0", "user.name")]).unwrap().warnings;
    assert!(warnings.to_string().contains("GIT_CONFIG_KEY_0"));
}

#[test]
fn a_gateway_with_a_credential_of_its_own_gets_no_other() {
    let folder = agent("name: a");
    folder.write(".env", "ANTHROPIC_BASE_URL=https://example.com\nANTHROPIC_AUTH_TOKEN=gateway-1");
    let refusal = folder.load_with(&[("ANTHROPIC_API_KEY", "personal-1")]).err().unwrap().to_string();
    assert!(refusal.contains("ANTHROPIC_API_KEY") && refusal.contains("address in .env"), "{refusal}");
    assert!(folder.load_with(&[("ANTHROPIC_AUTH_TOKEN", "gateway-1")]).is_ok());
    assert!(
        folder
            .load_with(&[("ANTHROPIC_API_KEY", "other-1"), ("ANTHROPIC_BASE_URL", "https://example.com")])
            .is_ok()
    );

    for (own, billing) in
        [("ANTHROPIC_AUTH_TOKEN: ''", "auto"), ("ANTHROPIC_API_KEY: gateway-1", "subscription")]
    {
        let env = format!("{{ANTHROPIC_BASE_URL: 'https://example.com', {own}}}");
        let folder = agent(format!("name: a\nbilling: {billing}\ndocker: {{enabled: true, env: {env}}}"));
        let host = [("ANTHROPIC_API_KEY", "personal-1"), ("CLAUDE_CODE_OAUTH_TOKEN", "personal-2")];
        let fleet = folder.load_with(&host).unwrap().fleet;
        let chosen =
            Credential::choose(fleet.agents.values().next().unwrap(), true, &fleet.environment, None);
        assert_eq!(chosen.secret(), None);
    }
}

#[test]
fn stored_text_is_filled_only_with_the_value_that_it_held() {
    let sealed = secrets(&[("DB_TOKEN", "staging-1")]).seal("wipe staging-1");
    assert!(!json!(sealed).to_string().contains("staging-1"));
    assert_eq!(secrets(&[("DB_TOKEN", "production-1")]).unseal(&sealed), Err("DB_TOKEN"));
    let renamed = secrets(&[("DB_TOKEN", "production-1"), ("OLD_TOKEN", "staging-1")]);
    assert_eq!(renamed.unseal(&sealed).unwrap(), "wipe staging-1");
}

#[test]
fn text_that_format_1_stored_opens_by_name() {
    let stored = json!([{"text": "wipe "}, {"secret": "SSH_KEY_NAME"}, {"text": ""}]);
    let sealed = serde_json::from_value(stored).unwrap();
    assert_eq!(secrets(&[("SSH_KEY_NAME", "staging")]).unseal(&sealed).unwrap(), "wipe staging");
}
