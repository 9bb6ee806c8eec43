//! A session's options, as the query of a URL gives them. That is all that some MCP clients can be told.

use capmesh_platform::error::invalid;
use capmesh_proto::registry::v1::{Dialect, SessionOptions};

use crate::Result;

const NAMES: [&str; 7] =
    ["capabilities", "search", "pinned_tools", "dialect", "max_result_bytes", "omit_hidden_tools", "keep_spent_tools"];

/// `None` if it names no option. Other parameters are left to whoever has added them, unless they are one slip from an option.
pub fn from_query(query: &str) -> Result<Option<SessionOptions>> {
    let mut options = SessionOptions::default();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        let wrong = |wanted: &str| invalid(format!("the parameter `{name}` must be {wanted}"));
        let names = || value.split(',').map(|name| name.trim().to_owned());
        let flag = || match &*value {
            "" | "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(wrong("true or false")),
        };
        match &*name {
            "capabilities" => options.capabilities.extend(names()),
            "search" => options.search = flag()?,
            "pinned_tools" => options.pinned_tools.extend(names()),
            "dialect" => {
                let named = Dialect::from_str_name(&format!("DIALECT_{}", value.to_uppercase()));
                options.set_dialect(named.ok_or_else(|| wrong("openai, anthropic or gemini"))?);
            }
            "max_result_bytes" => options.max_result_bytes = value.parse().map_err(|_| wrong("a whole number"))?,
            "omit_hidden_tools" => options.omit_hidden_tools = flag()?,
            "keep_spent_tools" => options.keep_spent_tools = flag()?,
            _ => {
                if let Some(meant) = NAMES.iter().find(|known| strsim::osa_distance(known, &name) == 1) {
                    return Err(invalid(format!("there is no parameter `{name}`; did you mean `{meant}`?")));
                }
            }
        }
    }
    Ok(Some(options).filter(|options| *options != SessionOptions::default()))
}
