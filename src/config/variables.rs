//! Settings from the environment: `KEELMQ_LISTEN_PORT=10921` is the line `listenPort=10921`.
//!
//! A variable names its key in any letter case and with any underscores, so no table of names is
//! kept. Every other `KEELMQ_` variable is judged as an unknown key in a file would be.

use std::collections::BTreeMap;

use super::keys::fold;
use super::report::{Place, Report};
use super::syntax::Entry;

const PREFIX: &str = "KEELMQ_";

/// These belong to the command line, and may be exported in the shell that starts a server.
const NOT_SETTINGS: [&str; 8] = [
    "KEELMQ_ACCESS_KEY",
    "KEELMQ_LOG_FORMAT",
    "KEELMQ_PLANTED_BUG",
    "KEELMQ_SECRET_KEY",
    "KEELMQ_SECRET_KEY_FILE",
    "KEELMQ_TLS_CA",
    "KEELMQ_TLS_CERT",
    "KEELMQ_TLS_KEY",
];

/// The variable that sets `key`, if there is one.
pub fn variable_for(key: &str) -> Option<String> {
    let entry = read(&mut Report::new(None)).remove(&fold(key))?;
    Some(format!("{PREFIX}{}", entry.key))
}

/// The entries that the environment gives, by folded key.
pub fn read(report: &mut Report) -> BTreeMap<String, Entry> {
    let mut entries = BTreeMap::<_, Entry>::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let Some(key) = name.strip_prefix(PREFIX) else {
            continue;
        };
        if NOT_SETTINGS.contains(&&*name) || describes_service(&name, &value) {
            continue;
        }
        let entry = Entry::verbatim(Place::Variable(name.to_string()), key, &value);
        if value.contains(char::REPLACEMENT_CHARACTER) {
            report.fault(entry.place.clone(), key, "holds bytes that are not UTF-8");
        }
        // Unlike lines, variables have no order, so neither can win.
        let twin = entries.get(&fold(key));
        if let Some(twin) = twin.filter(|twin| twin.value != entry.value) {
            let message = format!("differs from {}; unset one of them", twin.place);
            report.fault(entry.place.clone(), key, message);
        }
        entries.insert(fold(key), entry);
    }
    entries
}

/// Kubernetes describes each Service to every pod of its namespace, in variables that start with
/// the Service's name. One named `keelmq-http` even brings `KEELMQ_HTTP_PORT=tcp://10.0.0.1:80`.
fn describes_service(name: &str, value: &str) -> bool {
    let is_url = ["tcp://", "udp://", "sctp://"]
        .iter()
        .any(|scheme| value.starts_with(scheme));
    let mut after_port = name.split("_PORT_").skip(1);
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.ends_with("_PORT") && is_url
        || after_port.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
