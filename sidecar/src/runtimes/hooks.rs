//! Writes the files for those runtimes that the CA and proxy variables do not reach.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tracekeep_protocol::pod::{
    CA_FILE, NO_PROXY_VARIABLES, NODE_PROXY_VARIABLE, PROXY_VARIABLES, TRUST_VARIABLES,
};
use tracekeep_service::files::{self, FileAccess, FileError};
use tracekeep_service::tls::Roots;

use super::agent_settings::AgentSettings;
use super::environment::VariableEdit;
use super::{ca_files, java};

/// The hooks for Python and Node use the proxy that this variable names, and none without it.
const PROXY_VARIABLE: &str = "TRACEKEEP_PROXY";

pub struct HookSettings<'a> {
    /// The folder for the files, which the agent must see at the same path.
    pub dir: &'a Path,
    /// The certificate of the CA that signs what the agent is shown, as PEM.
    pub ca: &'a str,
    /// The company's CAs from the sidecar's options.
    pub extra_roots: &'a Roots,
    /// This is `None` if the agent's connections are redirected.
    pub proxy: Option<ProxyEndpoint<'a>>,
}

#[derive(Clone, Copy)]
pub struct ProxyEndpoint<'a> {
    pub address: SocketAddr,
    /// The hosts that the agent reaches with no proxy, separated by commas.
    pub direct_hosts: &'a str,
}

impl HookSettings<'_> {
    /// Writes the hooks, and returns the edits with which the agent finds them.
    pub fn install(&self, agent: &AgentSettings) -> Result<Vec<VariableEdit>> {
        let python_dir = self.dir.join("python");
        fs::create_dir_all(&python_dir).map_err(FileError::on("create", &python_dir))?;

        let mut hooks = vec![self.hook_python(&python_dir)?];
        if self.proxy.is_some() {
            hooks.push(self.hook_node()?);
        }
        self.write_child_variables(&hooks)?;

        let mut edits = hooks;
        let added = self.ca.to_owned() + &self.extra_roots.to_pem();
        edits.extend(ca_files::write(agent, self.dir, &added)?);
        edits.extend(self.write_java_trust_store(agent)?);
        if let Some(proxy) = self.proxy {
            let url = format!("http://{}", proxy.address);
            edits.push(VariableEdit::set(PROXY_VARIABLE, url));
            if agent.has_jvm() {
                edits.extend(java::use_proxy(
                    &agent.report,
                    proxy.address,
                    proxy.direct_hosts,
                ));
            }
        }
        Ok(edits)
    }

    /// Lists what the hooks give to a child process that is started with an environment of its own, as
    /// an MCP server over stdio is. The agent's other variables may be secret, so they are not passed on.
    fn write_child_variables(&self, hooks: &[VariableEdit]) -> Result<()> {
        let mut copied = TRUST_VARIABLES.to_vec();
        if self.proxy.is_some() {
            copied.extend(PROXY_VARIABLES.into_iter().chain(NO_PROXY_VARIABLES));
            copied.extend([PROXY_VARIABLE, NODE_PROXY_VARIABLE]);
        }
        let value =
            |hook: &VariableEdit| hook.apply(OsString::new()).to_string_lossy().into_owned();
        let fixed: BTreeMap<_, _> = hooks
            .iter()
            .map(|hook| (hook.name(), value(hook)))
            .collect();
        let listing = json!({"copied": copied, "fixed": fixed}).to_string();
        let path = self.dir.join("child-variables.json");
        Ok(files::write(&path, listing, FileAccess::Everyone)?)
    }

    fn hook_python(&self, dir: &Path) -> Result<VariableEdit> {
        let script = include_str!("sitecustomize.py");
        files::write(&dir.join("sitecustomize.py"), script, FileAccess::Everyone)?;
        files::write(&dir.join(CA_FILE), self.ca, FileAccess::Everyone)?;
        Ok(VariableEdit::prepend(
            "PYTHONPATH",
            ':',
            dir.to_string_lossy(),
        ))
    }

    fn hook_node(&self) -> Result<VariableEdit> {
        let script = self.dir.join("node-proxy.cjs");
        files::write(
            &script,
            include_str!("node-proxy.cjs"),
            FileAccess::Everyone,
        )?;
        let escaped = script
            .to_string_lossy()
            .replace('\\', "\\\\")
            .replace('"', "\\\"");
        let option = format!("--require \"{escaped}\"");
        Ok(VariableEdit::prepend("NODE_OPTIONS", ' ', option))
    }

    fn write_java_trust_store(&self, agent: &AgentSettings) -> Result<Option<VariableEdit>> {
        let Some(own) = &agent.java_roots else {
            return Ok(None);
        };
        let store = java::trust_store(own, self.ca, self.extra_roots)?;
        let path = self.dir.join("truststore.p12");
        files::write(&path, store, FileAccess::Everyone)?;
        Ok(Some(java::use_trust_store(&agent.report, &path)))
    }
}
