//! What `drover demo` is made of. `doctor` and the tests use the same scripted model.

pub mod fleet;
mod model;
pub mod repository;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use drover_config::Environment;

/// Starts the scripted model. Nothing of the `user`'s credentials or Claude settings gets into the result. The rest
/// stays, since a wrapper or a shim in the place of `claude` may need any of it.
pub async fn environment(user: &Environment, folder: &Path) -> Result<Environment> {
    let config = folder.join("claude");
    std::fs::create_dir(&config)?;
    let unproxied =
        user.get("no_proxy").or(user.get("NO_PROXY")).map(|hosts| format!("{hosts},")).unwrap_or_default();
    let unproxied = OsString::from(format!("{unproxied}127.0.0.1"));
    let own: [(&str, OsString); 7] = [
        ("HOME", user.home().unwrap_or(folder).into()),
        ("CLAUDE_CONFIG_DIR", config.into()),
        ("ANTHROPIC_BASE_URL", model::serve(|_, _| jiff::Timestamp::now()).await?.into()),
        ("ANTHROPIC_API_KEY", "scripted-demo-key".into()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ("no_proxy", unproxied.clone()),
        ("NO_PROXY", unproxied),
    ];
    let is_claudes =
        |name: &str| ["ANTHROPIC_", "CLAUDE_", "OTEL_"].iter().any(|start| name.starts_with(start));
    let kept = user.iter().filter(|(name, _)| !is_claudes(&name.to_string_lossy()));
    Ok(kept.chain(own.iter().map(|(name, value)| (name.as_ref(), value.as_os_str()))).collect())
}
