//! `drover image`

use anyhow::{Result, anyhow};
use drover_actors::build_default_image;
use drover_config::ImageName;
use serde_json::json;

use crate::location::Location;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the image for agents that name none
    Build {
        /// A Debian or Ubuntu image to build on [default: debian:bookworm-slim]
        #[arg(long, value_name = "IMAGE", value_parser = name)]
        base: Option<ImageName>,
    },
}

pub(super) fn name(text: &str) -> Result<ImageName, &'static str> {
    ImageName::new(text).ok_or("not an image name")
}

pub async fn run(Command::Build { base }: Command, location: &Location, json: bool) -> Result<()> {
    let built =
        build_default_image(&location.environment(), base.as_ref(), &|progress| output::note(progress)).await;
    let image = built.map_err(|why| anyhow!(why))?;
    if json {
        output::json(&json!({"success": true, "image": image}))
    } else {
        output::line(format_args!("Built {image}."))
    }
}
