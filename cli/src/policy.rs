//! `tracekeep policy`.

use std::path::PathBuf;
use std::process::ExitCode;

use tracekeep_policy::{EffectivePolicy, Manifest};
use tracekeep_sidecar::read_policy_file;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check policy files as `kubectl apply` would, with no cluster
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub(crate) fn run(Command::Check { files }: &Command) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for file in files {
        match read_policy_file(file) {
            Ok(manifests) => {
                for manifest in manifests {
                    let hash = matches!(manifest, Manifest::Policy(_))
                        .then(|| format!(" (hash {})", EffectivePolicy::from_iter([manifest.clone()]).hash()));
                    println!("{}: {} is valid{}", file.display(), manifest.title(), hash.unwrap_or_default());
                }
            }
            Err(error) => {
                eprintln!("{error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}
