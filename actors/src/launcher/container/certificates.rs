//! Spares `claude` the reading of an image's certificates one by one, which is a good part of its start on some
//! storage drivers. It trusts the same ones.

use drover_config::{Docker, Network};

use super::paths::JOB_FILES;

pub(in crate::launcher) const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Succeeds if the bundle `$1` holds every certificate of its folder, and the image names no others.
pub(in crate::launcher) const BUNDLE_IS_WHOLE: &str = r#"LC_ALL=C; [[ -s $1 && -z $SSL_CERT_FILE$SSL_CERT_DIR ]] || exit
declare -A known
while IFS= read -r line; do known[-$line]=1; done < "$1"
for file in "${1%/*}"/*; do
    [[ -f $file ]] || continue
    while IFS= read -r line || [[ $line ]]; do [[ ${known[-$line]} ]] || exit; done < "$file"
done
true"#;

const STORE: &str = "CLAUDE_CODE_CERT_STORE";
const FILE: &str = "SSL_CERT_FILE";
const FOLDER: &str = "SSL_CERT_DIR";

/// The folders that an image keeps its certificates in.
pub(in crate::launcher) const FOLDERS: [&str; 3] =
    ["/etc/ssl", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"];

/// The variables to that end. `is_mounted` is set if a mount could add a certificate.
pub(in crate::launcher) fn variables(
    docker: &Docker,
    is_mounted: bool,
    bundle_is_whole: bool,
) -> &'static [(&'static str, &'static str)] {
    if !docker.host_config.is_empty() {
        &[]
    } else if reaches_no_host(docker) {
        &[(STORE, "bundled")]
    } else if bundle_is_whole
        && docker.read_only
        && !is_mounted
        && [FILE, FOLDER].iter().all(|name| !docker.env.contains_key(*name))
    {
        // That folder has no files of its own.
        &[(FILE, BUNDLE), (FOLDER, JOB_FILES)]
    } else {
        &[]
    }
}

pub(in crate::launcher) fn reaches_no_host(docker: &Docker) -> bool {
    docker.network == Network::None && docker.egress.as_ref().is_none_or(Vec::is_empty)
}
