//! The engine's configuration files.

use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};

use crate::database::{NAME, READER, VIEWS, WRITER};

pub(super) const SERVER_FILE: &str = "config.xml";
pub(super) const USERS_FILE: &str = "users.xml";

/// `data` must be absolute.
pub(super) fn server(data: &Path, port: u16) -> String {
    let data = data.display().to_string().replace('&', "&amp;").replace('<', "&lt;");
    format!(
        "<clickhouse>
  <path>{data}/</path>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{port}</http_port>
  <users_config>{USERS_FILE}</users_config>
  <timezone>UTC</timezone>
  <mark_cache_size>268435456</mark_cache_size>
  <merge_tree><old_parts_lifetime>30</old_parts_lifetime></merge_tree>
</clickhouse>\n"
    )
}

/// The engine logs itself in as `default`, with no password, so that user may do nothing but listen.
pub(super) fn users(store_password: &str, reader_password: &str) -> String {
    let password = |text: &str| {
        format!("<password_sha256_hex>{}</password_sha256_hex>", hex::encode(digest(&SHA256, text.as_bytes())))
    };
    let (store_password, reader_password) = (password(store_password), password(reader_password));
    let loopback = "<networks><ip>127.0.0.1</ip></networks>";
    let reader_grants: String =
        VIEWS.iter().map(|view| format!("<query>GRANT SELECT ON {NAME}.{view}</query>")).collect();
    format!(
        "<clickhouse>
  <profiles>
    <default/>
    <reader>
      <readonly>1</readonly>
      <max_execution_time>60</max_execution_time>
      <max_memory_usage>2000000000</max_memory_usage>
    </reader>
  </profiles>
  <users>
    <default><password/>{loopback}<profile>default</profile><grants><query>GRANT SYSTEM LISTEN ON *.*</query></grants></default>
    <{WRITER}>{store_password}{loopback}<profile>default</profile><grants><query>GRANT ALL ON {NAME}.*</query><query>GRANT TABLE ENGINE ON *</query></grants></{WRITER}>
    <{READER}>{reader_password}{loopback}<profile>reader</profile><grants>{reader_grants}</grants></{READER}>
  </users>
</clickhouse>\n"
    )
}
