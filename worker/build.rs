//! With the `embedded` feature, builds this crate's own binary as a static Linux program, for the library to include.
//!
//! On Linux it is built for the same target as drover. Elsewhere, or if the C library cannot be linked statically,
//! it is built for musl, whose target needs no C compiler and is added with rustup.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each architecture as Rust names it, and as Docker does.
const ARCHITECTURES: [(&str, &str); 2] = [("x86_64", "amd64"), ("aarch64", "arm64")];

fn main() {
    if !cfg!(feature = "embedded") {
        return println!("cargo::rerun-if-changed=build.rs");
    }
    for path in ["build.rs", "Cargo.toml", "src"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    let mut entries = String::new();
    // Clippy makes no program, and has folders of its own.
    let is_linted = env::var_os("CLIPPY_ARGS").is_some();
    for (rust, docker) in ARCHITECTURES.into_iter().filter(|_| !is_linted) {
        let for_musl = || build_for_musl(&format!("{rust}-unknown-linux-musl"), &out);
        // The engine of another system runs in a VM, which can be of either kind.
        let built = match (is_linux, variable("CARGO_CFG_TARGET_ARCH") == rust) {
            (true, false) => continue,
            (true, true) => build(&variable("TARGET").to_string_lossy(), &[], &out)
                .or_else(|first| for_musl().map_err(|second| format!("{first}\n{second}"))),
            (false, _) => for_musl(),
        };
        match built {
            Ok(path) => {
                let content = fs::read(&path).expect("cargo has built it");
                let id = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(content));
                entries += &format!(
                    "Binary {{ architecture: {docker:?}, id: {id:?}, content: include_bytes!({path:?}) }},"
                );
            }
            // Host jobs need no worker, and a Docker job says what is missing.
            Err(why) => {
                println!("cargo::warning=Docker jobs on {docker} will not run: their worker cannot be built");
                why.lines().for_each(|line| println!("cargo::warning={line}"));
                // No such file exists, so the next build tries again.
                println!("cargo::rerun-if-changed=missing-worker");
            }
        }
    }
    fs::write(out.join("binaries.rs"), format!("&[{entries}]")).expect("OUT_DIR can be written");
}

fn build_for_musl(target: &str, out: &Path) -> Result<PathBuf, String> {
    let folder = run(Command::new(variable("RUSTC")).args(["--print=target-libdir", "--target", target]))?;
    if !Path::new(folder.trim()).exists() {
        run(Command::new("rustup").args(["target", "add", target]))?;
    }
    build(target, &["-Clinker=rust-lld"], out)
}

fn build(target: &str, flags: &[&str], out: &Path) -> Result<PathBuf, String> {
    let folder = out.join("target");
    let profile = [("OPT_LEVEL", "2"), ("LTO", "thin"), ("PANIC", "abort"), ("STRIP", "true")];
    run(Command::new(variable("CARGO"))
        .args(["build", "--quiet", "--locked", "--release", "--bin=drover-worker", "--target", target])
        // The outer cargo holds the lock on its own folders.
        .envs(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name, &folder)))
        .envs(profile.map(|(key, value)| (format!("CARGO_PROFILE_RELEASE_{key}"), value)))
        .env("CARGO_ENCODED_RUSTFLAGS", [&["-Ctarget-feature=+crt-static"], flags].concat().join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(folder.join(target).join("release/drover-worker"))
}

/// What the command prints, or the end of its complaint.
fn run(command: &mut Command) -> Result<String, String> {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {name}: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = stderr.lines().collect();
    Err(lines[lines.len().saturating_sub(20)..].join("\n"))
}

fn variable(name: &str) -> OsString {
    env::var_os(name).expect("cargo sets it for a build script")
}
