//! The databases that a server's arguments and variables name, as `tcp://` egress.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use url::Host;

use super::placeholders::is_placeholder;

/// By a URL's scheme, or by a word of a variable's name.
const PORTS: [(&[&str], u16); 9] = [
    (&["postgres", "postgresql", "pg"], 5432),
    (&["mysql", "mariadb"], 3306),
    (&["mongodb", "mongo"], 27017),
    (&["redis", "rediss", "valkey"], 6379),
    (&["bolt", "neo4j"], 7687),
    (&["mssql", "sqlserver"], 1433),
    (&["oracle"], 1521),
    (&["amqp"], 5672),
    (&["amqps"], 5671),
];

/// Not `Url`, which refuses the lists of hosts that PostgreSQL and MongoDB take.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<scheme>[a-z0-9]+)(?<driver>\+\w+)?://(?:[^?\s]*@)?(?<hosts>[^/?;\s"']+)"#)
        .expect("a literal pattern")
});

/// `mongodb+srv://` gives none, since only DNS knows its hosts.
pub fn in_urls(text: &str) -> Vec<String> {
    let mut rules = Vec::new();
    for url in URL.captures_iter(text).filter(|url| url.name("driver").is_none_or(|driver| driver.as_str() != "+srv")) {
        let Some(usual) = usual_port(&url["scheme"]) else { continue };
        for address in url["hosts"].split(',') {
            rules.extend(match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
                Some((host, port)) => port.parse().ok().and_then(|port| rule(host, port)),
                None => rule(address, usual),
            });
        }
    }
    rules
}

/// From pairs such as `MYSQL_HOST` and `MYSQL_PORT`, `PGHOST` alone, or `DB_HOST` and `DB_PORT`.
pub fn in_variables(variables: &BTreeMap<String, String>) -> Vec<String> {
    let found = |(name, host): (&String, &String)| {
        let start = name.strip_suffix("HOST")?;
        let words = start.to_lowercase();
        let usual = words.split('_').find_map(usual_port);
        let is_database = usual.is_some() || words.split('_').any(|word| ["db", "database"].contains(&word));
        let port = variables.get(&format!("{start}PORT")).map_or(usual, |port| port.parse().ok());
        rule(host, port.filter(|_| is_database)?)
    };
    variables.iter().filter_map(found).collect()
}

fn usual_port(kind: &str) -> Option<u16> {
    PORTS.iter().find(|(names, _)| names.contains(&kind)).map(|(_, port)| *port)
}

fn rule(host: &str, port: u16) -> Option<String> {
    let is_sound = port != 0 && !is_placeholder(host) && super::package::is_made_of(host, "._-:[]");
    Host::parse(host).ok().filter(|_| is_sound).map(|host| format!("tcp://{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_gives_its_host_and_port_and_nothing_of_its_login() {
        for (text, expected) in [
            ("postgresql+asyncpg://ann:p@ss/1@db.example.com/shop", "tcp://db.example.com:5432"),
            ("--url=jdbc:mysql://10.0.0.5:3307/shop?user=a@b", "tcp://10.0.0.5:3307"),
            ("mongodb://a:1,b/shop", "tcp://a:1 tcp://b:27017"),
            ("redis://:${PASSWORD}@[::1]", "tcp://[::1]:6379"),
            ("mongodb+srv://cluster.example.com postgres://<host>/x postgres:///x https://example.com", ""),
        ] {
            assert_eq!(in_urls(text).join(" "), expected);
        }
        let pairs = [("PGHOST", "a"), ("DB_HOST", "b"), ("DB_PORT", "7"), ("MCP_HOST", "c"), ("MCP_PORT", "80")];
        assert_eq!(
            in_variables(&pairs.map(|(name, value)| (name.into(), value.into())).into()),
            ["tcp://b:7", "tcp://a:5432"]
        );
    }
}
