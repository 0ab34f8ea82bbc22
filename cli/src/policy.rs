//! `tracekeep policy`.

use std::path::PathBuf;
use std::process::ExitCode;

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
            Ok(policies) => {
                for policy in policies {
                    let (name, effective) =
                        (policy.name.clone(), tracekeep_policy::EffectivePolicy::from(vec![policy]));
                    println!("{}: TracePolicy {name:?} is valid (hash {})", file.display(), effective.hash());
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
