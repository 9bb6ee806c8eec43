use capmesh_sdk::{Call, Result, Server, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
struct Person {
    /// Whom to greet.
    name: String,
}

#[derive(Serialize)]
struct Greeting {
    greeting: String,
}

async fn greet(_: Call, person: Person) -> Result<Greeting> {
    Ok(Greeting { greeting: format!("Hello, {}!", person.name) })
}

fn main() -> std::io::Result<()> {
    let tool = Tool::new("greet", "Greet someone by name.", greet);
    Server::new("@ID@", env!("CARGO_PKG_VERSION")).tool(tool).run()
}
