use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{entry, file, server_json};
use crate::adding::{Draft, Reach, Server};

fn read_in(folder: &Path, server: &Value) -> anyhow::Result<Draft> {
    entry::read("x", server, Some(folder), &Reach { mount: vec![folder.into()], ..Reach::default() })
}

fn read(server: Value) -> Draft {
    read_in(Path::new("/nowhere"), &server).unwrap()
}

/// The manifest, which must load, and must hold no `tiger`.
fn manifest(draft: &Draft) -> Value {
    let text = draft.recipe.manifest(None).unwrap();
    let report = capmesh_manifest::load(text.as_bytes(), capmesh_manifest::Trust::Operator);
    assert!(report.manifest.is_some() && !text.contains("tiger"), "{text}");
    serde_yaml::from_str(&text).unwrap()
}

/// What is installed, the program if one is named, and the arguments.
fn summary(draft: &Draft) -> String {
    let (source, program) = match &draft.recipe.server {
        Server::Package { package, bin, .. } => (package.to_string(), bin),
        Server::Container(container) => (container.image.to_string(), &container.entrypoint),
        Server::Remote { url, .. } => (url.clone(), &None),
        Server::OpenApi(_) => unreachable!(),
    };
    let args =
        draft.recipe.args.iter().map(|arg| format!(" {}{}", arg.text, arg.secret.as_deref().unwrap_or_default()));
    format!("{source} [{}]{}", program.as_deref().unwrap_or_default(), args.collect::<String>())
}

#[test]
fn each_way_to_start_a_server_gives_its_source_program_and_arguments() {
    for (line, expected) in [
        ("npx -y @a/b@1 --port 80", "npm:@a/b@1 [] --port 80"),
        ("cmd /c npx --package=b -p c@2 run", "npm:b --with 'c@2' [run]"),
        (r"C:\Program Files\nodejs\npx.cmd|b", "npm:b []"),
        ("pnpm dlx b", "npm:b []"),
        ("bash -c 'env A=1 npx -y b \"c d\"'", "npm:b [] c d"),
        ("pnpm --silent dlx b", "npm:b []"),
        ("cmd /d /s /c wsl.exe -d Debian -- bash -l -c 'npx b'", "npm:b []"),
        ("python3 -m uv tool run b", "pypi:b []"),
        ("uv run --with git+https://example.com/b@v1 b", "pypi:git+https://example.com/b@v1 [b]"),
        ("sudo docker run -iP --cpu-shares 2 mcp/time", "docker.io/mcp/time:latest []"),
        ("npx mcp-remote --resource https://a.example --ignore-tool x https://example.com/", "https://example.com/ []"),
        ("npx github:a/b#v1", "npm:git+https://github.com/a/b.git@v1 []"),
        ("npx a/b", "npm:git+https://github.com/a/b.git []"),
        ("/opt/bin/uvx|b@latest", "pypi:b []"),
        ("uvx --from b==1 run -v", "pypi:b==1 [run] -v"),
        ("uvx -q --with 'c < 2' --with=d,e -p 3.99 b", "pypi:b --with 'c<2' --with 'd' --with 'e' []"),
        ("uvx --from git+https://tiger@example.com/a@v1 b", "pypi:git+https://example.com/a@v1 [b]"),
        ("uv --quiet tool run --from b@latest c.exe x", "pypi:b [c] x"),
        ("uv run --with c --with b[d] b", "pypi:b[d] --with 'c' [b]"),
        ("uv run --with b -m b.main x", "pypi:b [python] -m b.main x"),
        ("pipx run --spec b c", "pypi:b [c]"),
        ("docker run -it --rm --pull=always --name n mcp/time -t stdio", "docker.io/mcp/time:latest [] -t stdio"),
        ("podman container run -i --entrypoint /b example.com/a:1 c", "example.com/a:1 [/b] c"),
        ("npx -y mcp-remote@latest https://example.com/mcp 3334 --transport http-only", "https://example.com/mcp []"),
    ] {
        let (command, args) = line.split_once('|').map_or((line, vec![]), |(command, arg)| (command, vec![arg]));
        let draft = read(json!({"command": command, "args": args}));
        assert_eq!(summary(&draft), expected);
        assert_eq!(manifest(&draft)["transport"]["timeout_s"], 60);
    }
}

#[test]
fn uv_run_finds_its_project_or_its_script() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("app/src")).unwrap();
    ["app/pyproject.toml", "app/src/main.py", "alone.py"]
        .iter()
        .for_each(|file| fs::write(root.join(file), "").unwrap());
    for (line, expected) in [
        ("uv --directory app run serve -v", "/app [serve] -v"),
        ("uv run --directory app src/main.py", "/app [python] src/main.py"),
        ("uv run --directory app/src main.py", "/app [python] src/main.py"),
        ("uv run --directory . alone.py", " [python] alone.py"),
        ("uv run --project app python app/src/main.py", "/app [python] src/main.py"),
        ("uv run --with fastmcp fastmcp run alone.py:mcp", "/alone.py --with 'fastmcp' [fastmcp] run alone.py:mcp"),
    ] {
        let draft = read_in(&root, &json!({"command": line})).unwrap();
        assert_eq!(summary(&draft), format!("a copy of {}{expected}", root.display()));
    }
}

#[test]
fn a_key_in_an_argument_becomes_a_secret_and_a_placeholder_has_no_value() {
    let line = "npx b --api-key tiger1 --token=tiger2 postgres://ann:tiger3@db.example.com/shop \
                --password PASSWORD_HERE --secret API_KEY --team <team> --max-tokens 9 --auth-mode token";
    let draft = read(json!({"command": line, "env": {"SITE": "https://your-site.example", "AUTH_TYPE": "token"}}));
    let expected = "npm:b [] --api-key ARG_API_KEY --token=ARG_TOKEN ARG_4 --password ARG_PASSWORD --secret ARG_SECRET \
                    --team ARG_TEAM --max-tokens 9 --auth-mode token";
    assert_eq!(summary(&draft), expected);
    let url = "postgres://ann:tiger3@db.example.com/shop";
    let tokens = json!({"ARG_API_KEY": "tiger1", "ARG_TOKEN": "tiger2", "ARG_4": url, "AUTH_TYPE": "token"});
    assert_eq!(json!(draft.tokens), tokens);
    let manifest = manifest(&draft);
    assert_eq!(manifest["transport"]["sandbox"]["egress"], json!(["tcp://db.example.com:5432"]));
    let personal: Vec<_> = manifest["code_config"].as_array().unwrap().iter().map(|it| &it["key"]).collect();
    assert_eq!(personal, ["arg_api_key", "arg_password", "arg_secret", "arg_token", "auth_type"]);
}

#[test]
fn a_remote_server_s_keys_become_secrets_with_or_without_a_bridge() {
    let url = "https://example.com/mcp?apiKey=tiger%2B1&profile=x&team=${TEAM}";
    let headers = json!({"Authorization": "Bearer tiger2", "X-Team": "blue"});
    let args = ["mcp-remote", url, "--header", "Authorization:${SIGN_IN}", "--header", "X-Team: blue"];
    let bridged = json!({"command": "npx", "args": args, "env": {"SIGN_IN": "Bearer tiger2"}});
    let nested = json!({"url": url, "requestInit": {"headers": headers}});
    for draft in [json!({"httpUrl": url, "headers": headers}), nested, bridged].map(read) {
        assert_eq!(json!(draft.tokens), json!({"?apiKey": "tiger+1", "Authorization": "tiger2"}));
        let transport = &manifest(&draft)["transport"];
        assert_eq!(transport["url"], "https://example.com/mcp?profile=x");
        assert_eq!(transport["headers"], json!({"X-Team": "blue"}));
        let secrets = json!({"?apiKey": "{apikey}", "?team": "{team}", "Authorization": "Bearer {authorization}"});
        assert_eq!(transport["secrets"], secrets);
    }
}

#[test]
fn a_container_gets_only_the_variables_and_folders_that_its_command_names() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("vars"), "\u{feff}LEVEL=info\r\n# A note\r\n\r\nPASSWORD=tiger 1\r\n").unwrap();
    let line = "docker run -e LEVEL=debug --env-file vars -ie TOKEN -e ZONE -e API_KEY -v data:/data -v .:/src:ro \
                --env=DB=mysql://host.docker.internal/shop mcp/a";
    let server = json!({"command": line, "env": {"TOKEN": "tiger2", "DOCKER_HOST": "other"}});
    let draft = read_in(dir.path(), &server).unwrap();
    assert_eq!(json!(draft.tokens), json!({"PASSWORD": "tiger 1", "TOKEN": "tiger2"}));
    let transport = &manifest(&draft)["transport"];
    assert_eq!(transport["env"], json!({"LEVEL": "debug", "DB": "mysql://localhost/shop"}));
    assert_eq!(transport["secrets"], json!({"API_KEY": "{api_key}", "PASSWORD": "{password}", "TOKEN": "{token}"}));
    let (egress, mounts) = (["tcp://localhost:3306"], [dir.path()]);
    let sandbox = json!({"plugin_dir": "package", "root": true, "state": true, "egress": egress, "mounts": mounts});
    assert_eq!(transport["sandbox"], sandbox);
}

#[test]
fn playwright_gets_the_system_s_chromium_unless_its_arguments_say_otherwise() {
    let env = |line: &str| manifest(&read(json!({"command": line})))["transport"]["env"].clone();
    let usual = env("npx @playwright/mcp@latest");
    assert_eq!(usual["PLAYWRIGHT_MCP_EXECUTABLE_PATH"], "/usr/bin/chromium");
    assert_eq!(usual["PLAYWRIGHT_MCP_ISOLATED"], "true");
    let own = env("npx @playwright/mcp --browser firefox --user-data-dir=/state/profile --output-dir=/state");
    assert_eq!(own, json!({"PLAYWRIGHT_MCP_HEADLESS": "true", "PLAYWRIGHT_MCP_SANDBOX": "false"}));
}

#[test]
fn what_cannot_be_imported_says_why_without_its_token() {
    let line = |line: &str| json!({"command": line});
    for (server, why) in [
        (line("node server.js --key tiger"), "installed on its own machine"),
        (line("python -m docker run tiger"), "installed on its own machine"),
        (line("uvx --with-editable / b"), "--with-editable can name only"),
        (line("npx mcp-remote --other https://tiger.example https://example.com"), "put the URL first"),
        (line("npx b ${workspaceFolder}"), "placeholder for a path"),
        (line("npx b /home/me"), "give --mount"),
        (line("npx --registry=https://tiger@example.com b"), "another registry"),
        (line("uvx --constraints=tiger b"), "--constraints has no counterpart"),
        (line("uv --directory /path/to/app run b"), "placeholder for a path"),
        (line("uv run b"), "give its folder with --directory"),
        (line("sh -c 'npx b | tee tiger'"), "more than one command"),
        (line("docker exec -i tiger b"), "only `run`"),
        (line("docker run --privileged b"), "--privileged has no counterpart"),
        (line("docker run -v /etc:/data b"), "give --mount"),
        (line("docker run -v /nowhere/../etc:/data b"), "with `..`"),
        (line("docker run -e -e KEY=tiger b"), "no image's name"),
        (json!({"url": "https://me:tiger@example.com/mcp"}), "send it in `headers`"),
        (json!({"url": "https://<team>.example.com/mcp"}), "placeholder"),
        (json!({"url": "https://example.com", "headers": {"A": "Bearer\u{a0}tiger"}}), "no-break space"),
        (json!({}), "either `command` or `url`"),
    ] {
        let error = format!("{:#}", read_in(Path::new("/nowhere"), &server).err().expect(why));
        assert!(error.contains(why) && !error.contains("tiger"), "{error}");
    }
}

#[test]
fn each_client_s_file_gives_its_servers() {
    let entry = json!({"command": "npx", "args": ["b"], "env": {"A": "1"}});
    for root in [
        json!({"notes": entry, "theme": {"dark": true}}),
        json!({"mcp": {"servers": {"notes": entry}, "inputs": []}}),
        json!({"mcp": {"notes": {"type": "local", "command": ["npx", "b"], "environment": {"A": "1"}}}}),
        json!({"context_servers": {"notes": {"command": {"path": "npx", "args": ["b"], "env": {"A": 1}}}}}),
        json!({"mcpServers": [{"name": "notes", "command": "npx b", "env": {"A": "${A:-1}"}}]}),
        json!({"projects": {"/a": {"mcpServers": {"notes": entry}}, "/b": {"mcpServers": {"notes": entry}}}}),
    ] {
        let [(name, server)] = &file::servers(&root.to_string()).unwrap()[..] else { panic!("{root}") };
        assert_eq!((&**name, manifest(&read(server.clone()))), ("notes", manifest(&read(entry.clone()))));
    }
}

#[test]
fn a_piece_copied_from_a_readme_is_read_like_a_whole_file() {
    let entry = r#""notes": {"command": "npx b"}"#;
    for text in [
        format!("// Add this:\n\"mcpServers\": {{{entry}}}, // and save"),
        format!("```json\r\n{entry}\r\n```\r\n"),
        format!(r#""augment.advanced": {{"mcpServers": {{{entry}}}}}"#),
    ] {
        assert_eq!(file::servers(&text).unwrap(), [("notes".into(), json!({"command": "npx b"}))], "{text}");
    }
    let error = file::servers("```\n\"notes\": {\n\"command\": ?}").unwrap_err().to_string();
    assert!(error.contains("line 3"), "{error}");
}

#[test]
fn an_entry_s_timeout_lengthens_the_wait_in_either_unit_and_the_flag_wins() {
    let server = |timeout: Value| json!({"url": "https://example.com", "timeout": timeout});
    for (given, seconds) in [(120, 120), (300_000, 300), (3600, 600), (5000, 60), (30, 60), (-1, 60)] {
        assert_eq!(manifest(&read(server(given.into())))["transport"]["timeout_s"], seconds, "{given}");
    }
    assert_eq!(read(server("long".into())).remarks, ["`timeout` is ignored, since it is no number"]);
    let flag = Reach { timeout: Some(5), ..Reach::default() };
    assert_eq!(entry::read("x", &server(120.into()), None, &flag).unwrap().recipe.reach.timeout, Some(5));
}

#[test]
fn a_name_without_ascii_letters_leaves_the_id_to_the_package() {
    let draft = entry::read("地图", &json!({"command": "npx maps-mcp"}), None, &Reach::default()).unwrap();
    assert_eq!(draft.recipe.id, "maps");
}

#[test]
fn a_scheme_without_a_token_is_no_value() {
    let draft = read(json!({"url": "https://example.com", "headers": {"Authorization": "Bearer"}}));
    assert_eq!(manifest(&draft)["transport"]["secrets"], json!({"Authorization": "Bearer {authorization}"}));
    assert!(draft.tokens.is_empty());
}

#[test]
fn a_relative_path_in_an_argument_gets_a_remark() {
    for (line, expected) in [("npx b .", true), ("uvx b --db=../x.db", true), ("npx b .md a/b", false)] {
        let remarks = read(json!({"command": line})).remarks;
        assert_eq!(remarks.iter().any(|remark| remark.starts_with("a relative path")), expected, "{line}");
    }
}

fn published(server: Value, via: &str) -> anyhow::Result<Draft> {
    let choices = server_json::Choices { via: (!via.is_empty()).then(|| via.into()), ..Default::default() };
    server_json::read(&server, &choices, &Reach::default())
}

#[test]
fn a_server_json_gives_the_first_way_that_works_and_only_the_inputs_that_it_needs() {
    let token = json!({"token": {"isRequired": true, "isSecret": true}});
    let server = json!({
        "name": "com.example/mcp",
        "remotes": [{"type": "streamable-http", "url": "https://{team}.example.com", "variables": {"team": {}}}],
        "packages": [
            {"registryType": "nuget", "identifier": "A"},
            {"registry_type": "oci", "registry_base_url": "https://ghcr.io", "identifier": "a/b", "version": "2",
             "runtime_arguments": [{"type": "named", "name": "-e", "value": "KEY={token}", "variables": token}]},
            {"registryType": "pypi", "identifier": "b", "version": "1.2", "transport": {"type": "stdio"},
             "packageArguments": [
                {"type": "positional", "value": "serve"},
                {"type": "named", "name": "--key", "isRequired": true, "isSecret": true},
                {"type": "named", "name": "--write", "format": "boolean", "default": "false"},
                {"type": "named", "name": "--port", "format": "number"},
             ],
             "environmentVariables": [
                {"name": "DB", "default": "postgres://db.example.com/x"},
                {"name": "SITE", "isRequired": true},
                {"name": "EXTRA_KEY", "isSecret": true},
             ]},
        ],
    });
    let draft = published(server.clone(), "").unwrap();
    assert_eq!((&*draft.recipe.id, &*summary(&draft)), ("example", "pypi:b==1.2 [] serve --key ARG_KEY"));
    let transport = &manifest(&draft)["transport"];
    assert_eq!(transport["secrets"], json!({"ARG_KEY": "{arg_key}", "SITE": "{site}"}));
    assert_eq!(
        (&transport["env"]["DB"], &transport["sandbox"]["egress"]),
        (&json!("postgres://db.example.com/x"), &Value::Null)
    );

    let image = published(server.clone(), "oci").unwrap();
    assert_eq!((&*summary(&image), json!(image.recipe.secrets)), ("ghcr.io/a/b:2 []", json!({"KEY": ""})));
    assert!(published(server.clone(), "remote").err().unwrap().to_string().contains("--env team=VALUE"));
    assert!(published(server, "npm").err().unwrap().to_string().ends_with("remote, pypi, oci, nuget"));
}

#[test]
fn the_package_of_a_server_json_comes_before_whatever_its_runtime_arguments_say() {
    for (words, expected) in [
        ("-p 3.99 start --fast", "pypi:b==1 [] start --fast"),
        ("b", "pypi:b==1 []"),
        ("--from b[c]==1", "pypi:b[c]==1 [b]"),
        ("--from b==1 serve", "pypi:b==1 [serve]"),
    ] {
        let arguments: Vec<_> = words.split(' ').map(|word| json!({"type": "positional", "value": word})).collect();
        let package = json!({"registryType": "pypi", "identifier": "b", "version": "1", "runtimeArguments": arguments});
        assert_eq!(summary(&published(json!({"name": "a/b", "packages": [package]}), "").unwrap()), expected);
    }
}

#[test]
fn a_server_json_gets_nothing_of_this_machine() {
    for (kind, option, value, why) in [
        ("oci", "--env-file", "/nowhere/vars", "names a file of this machine"),
        ("oci", "-v", "/nowhere:/data", "give --mount"),
        ("oci", "--rm", "other", "another package"),
        ("pypi", "--from", "/nowhere", "names a file of this machine"),
        ("pypi", "--from", "git+file:///nowhere", "not installed from the package's own registry"),
    ] {
        let argument = json!({"type": "named", "name": option, "value": value});
        let package = json!({"registryType": kind, "identifier": "b", "runtimeArguments": [argument]});
        let error = published(json!({"name": "a/b", "packages": [package]}), "").err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}
