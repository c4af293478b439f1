//! Named commands, each in a sandbox of its own, on a frozen copy of its files.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::Desk;
use crate::harness::{Project, Server, eventually, ruling};
use crate::proxy::OPEN;
use crate::wire::{SECRET, mock};

const ASK: &str = r#"
allow contains "open" if true
ask contains "writes" if { input.action.kind == "command"; input.action.harm != "none" }
"#;

/// `table` continues the target `tool`. The gate's own `TOKEN` is [`SECRET`].
fn desk(table: &str, policy: &str) -> Desk {
    let project = Project::new(&format!("[command.tool]\nharm = 'restorable'\n{table}"), policy);
    let mut serve = project.command(&["serve", "--listen", "127.0.0.1:0"]);
    serve.env("TOKEN", SECRET).env("OTHER", "not-for-commands");
    for (name, _) in std::env::vars().filter(|(name, _)| name.to_lowercase().ends_with("_proxy")) {
        serve.env_remove(name);
    }
    let token = project.ok(&["token", "create", "--agent", "bot", "--target", "tool"]);
    Desk { token, server: Server::start(serve), project }
}

/// An operation that runs a script with bash.
fn bash(name: &str, script: &str) -> String {
    format!("operations.{name}.run = ['bash', '-c', {}]\n", json!(script))
}

fn call(desk: &Desk, operation: &str, args: Value) -> Value {
    desk.server.propose(&desk.token, "tool", operation, args)
}

fn text(reply: &Value, part: usize) -> &str {
    let text = reply["result"]["content"][part]["text"].as_str();
    assert!(text.is_some(), "{reply}");
    text.unwrap()
}

fn copies(project: &Project) -> usize {
    project.database().with_file_name("homes/calls").read_dir().unwrap().count()
}

#[test]
fn a_parameter_is_one_plain_word_and_never_an_option() {
    let table = r#"
        [command.tool.operations.say]
        description = "Says it."
        run = ["printf", "[%s]", "{word}", "--note={note}", "{count}", "{mode}{loud}"]
        parameters.word = {}
        parameters.note = { pattern = "[a-z-]+", default = "none" }
        parameters.count = { type = "integer", maximum = 9, default = 1 }
        parameters.mode = { enum = ["a", "b"], default = "a" }
        parameters.loud = { type = "boolean", default = false }
    "#;
    let desk = desk(
        table,
        &format!(
            "{OPEN}\ndeny contains \"default\" if [input.action.args.word, input.action.args.count] == [\"no\", 1]"
        ),
    );
    let said = call(
        &desk,
        "say",
        json!({ "word": "a -b; $(id) ${TOKEN} {note} *", "note": "-x", "count": 2.0 }),
    );
    assert_eq!(text(&said, 0), "[a -b; $(id) ${TOKEN} {note} *][--note=-x][2][afalse]");
    assert_eq!((&said["outcome"], &said["result"]["content"][1]), (&json!("done"), &Value::Null));
    assert_eq!(ruling(&call(&desk, "say", json!({ "word": "no" }))), "deny:policy");
    assert_eq!(ruling(&call(&desk, "say", json!({ "word": "a..b/.c@d" }))), "allow:policy");

    let words =
        ["-rf", "--", "+x", "@file", "", "a\nb", "a\0b", "a\u{85}", "..", "a/../b", "/etc/passwd"];
    let others = [
        ("note", json!("a1")),
        ("note", json!("a\n")),
        ("count", json!(-1)),
        ("count", json!(10)),
        ("count", json!("1")),
        ("mode", json!("c")),
        ("extra", json!(1)),
        ("word", json!("a".repeat(4_097))),
        ("word", json!(["a"])),
    ];
    for (name, value) in words.map(|word| ("word", json!(word))).into_iter().chain(others) {
        let mut args = json!({ "word": "a" });
        args[name] = value;
        assert_eq!(ruling(&call(&desk, "say", args.clone())), "deny:invalid_args", "{args}");
    }
    assert!(call(&desk, "say", json!({ "word": "-rf" }))["next"].to_string().contains("option"));

    let mut mcp = desk.project.mcp();
    let tool = &mcp.request("tools/list", json!({}))["tools"][0];
    assert_eq!((&tool["name"], &tool["description"]), (&json!("say"), &json!("Says it.")));
    let schema = &tool["inputSchema"];
    assert_eq!(
        (&schema["required"], &schema["properties"]["word"]),
        (&json!(["word"]), &json!({ "type": "string" }))
    );
    assert_eq!(schema["properties"].as_object().unwrap().len(), 5);
    assert_eq!(
        mcp.call("say", json!({ "word": "w" }))["content"][0]["text"],
        "[w][--note=none][1][afalse]"
    );
    assert_eq!(ruling(&mcp.call("say", json!({ "word": "w", "files": {} }))), "deny:malformed");
    desk.project.verified(&[]);
}

#[test]
fn a_mistake_in_a_command_is_an_error_with_its_line() {
    let project = Project::new("", OPEN);
    for (first, second, line, cause) in [
        ("run = ['ls', '{a}']", "", 2, "no parameter `a`"),
        ("run = ['ls']", "parameters.a = {}", 3, "never used"),
        ("run = ['bin/{a}']", "parameters.a = {}", 2, "choose the program"),
        ("run = ['ls', '-l{a}']", "parameters.a = {}", 2, "choose an option"),
        ("run = ['ls', '--{a}']", "parameters.a = {}", 2, "choose an option"),
        ("run = ['ls', '{a}']", "parameters.a = { enum = ['-l'] }", 3, "cannot be \"-l\""),
        ("run = ['ls', '{a}']", "parameters.a = { default = 1 }", 3, "cannot be 1"),
        ("run = ['ls', '{a}']", "parameters.a = { pattern = 'a)|(b' }", 3, "a)|(b"),
        ("run = ['ls', '{a}']", "parameters.a = { minimum = 1 }", 3, "its type"),
        ("run = ['ls', '{files}']", "parameters.files = {}", 3, "writes `files`"),
        ("run = ['./deploy']", "files = ['other']", 2, "agent can change"),
        ("run = ['ls']", "files = ['../up']", 3, "outside the project"),
        ("harm = 'none'", "", 1, "no `run`"),
        ("run = ['ls']", "[adapter.b.operations.c]\nrun = ['ls']", 3, "only a command"),
    ] {
        project.write("lychgate.toml", &format!("[command.a.operations.b]\n{first}\n{second}"));
        let error = project.fails(&["ratify", "--yes"]);
        assert!(
            error.contains(&format!("lychgate.toml:{line}:")) && error.contains(cause),
            "{cause}: {error}"
        );
    }
    project.write("lychgate.toml", "[command.a.operations.b]\nrun = ['./deploy', '--to={a}']\nfiles = ['.']\nparameters.a = {}");
    assert!(project.ok(&["ratify", "--yes"]).contains("b runs ./deploy"));
    project.verified(&[]);
}

#[test]
fn it_sees_only_its_own_files_and_secrets_and_gives_none_away() {
    let script = "env; find . -type f | sort; cat sql/a.sql; echo $KEY >&2; printf $KEY | base64; ls ~/note; touch ~/note sql/made; mkdir ~/shut; touch ~/shut/a; chmod 0 ~/shut";
    let table = format!(
        "env.KEY = '${{TOKEN}}'\n{}operations.look.files = ['sql']\n\
         operations.show = {{ run = ['cat', '{{path}}'], files = ['{{path}}'], parameters.path = {{}} }}\n\
         [http.api]\nurl = 'https://a.test'\nsecret = {{ file = 'sql/token', header = 'a' }}",
        bash("look", script)
    );
    let desk = desk(&table, OPEN);
    let project = &desk.project;
    project.write("sql/a.sql", &format!("first {SECRET}\n"));
    for name in ["sql/.env", "sql/token", "sql/.git/config", "undeclared"] {
        project.write(name, "hidden-value");
    }
    for _ in 0..2 {
        let reply = call(&desk, "look", json!({}));
        let (out, errors) = (text(&reply, 0), text(&reply, 1));
        assert!(
            out.contains("KEY=******")
                && out.contains("first ******")
                && out.matches("\n./").count() == 1,
            "{out}"
        );
        assert!(
            !["canary", "Y2FuYXJ5", "not-for-commands", "LYCHGATE", "PROXY"]
                .iter()
                .any(|leak| reply.to_string().contains(leak)),
            "{reply}"
        );
        assert!(errors.contains("******") && errors.contains("No such file"), "{errors}");
    }
    assert!(!project.folder.join("sql/made").exists() && copies(project) == 0);
    let args = &project.list(&["log", "--where", "operation=look"])[0]["args"];
    assert_eq!(
        (&args["sandbox"]["env"], args["files"].as_object().unwrap().len()),
        (&json!(["KEY"]), 1)
    );

    std::fs::write(project.outside("private"), "hidden-value").unwrap();
    symlink(project.outside("private"), project.folder.join("link")).unwrap();
    symlink(project.outside(""), project.folder.join("up")).unwrap();
    project.write("dev.txt", "hidden-value");
    symlink("dev.txt", project.folder.join(".env")).unwrap();
    project.write("git.inc", "[http]\nextraheader = Authorization: Bearer hidden-value\n");
    project.write(".git/config", "[include]\npath = ../git.inc\n");
    std::fs::File::create(project.folder.join("large")).unwrap().set_len(65 << 20).unwrap();
    for (path, cause) in [
        ("link", "a link"),
        ("up/private", "a link"),
        ("sql/.env", "hidden"),
        ("sql/token", "hidden"),
        ("dev.txt", "hidden"),
        ("git.inc", "hidden"),
        ("gone", "missing"),
        ("large", "64 MiB"),
        (SECRET, "secret"),
    ] {
        let intent = json!({ "target": "tool", "operation": "show", "args": { "path": path } });
        let (_, reply) = desk.server.call("POST", "/v1/intents", &desk.token, &intent);
        assert!(
            ruling(&reply) == "deny:malformed" && reply["next"].to_string().contains(cause),
            "{reply}"
        );
    }
    assert!(text(&call(&desk, "show", json!({ "path": "sql/a.sql" })), 0).starts_with("first"));
    let stranger = project.ok(&["token", "create", "--agent", "other", "--target", "api"]);
    let probed = desk.server.propose(&stranger, "tool", "show", json!({ "path": "gone" }));
    assert_eq!(ruling(&probed), "deny:no_authority");
    let unset = project.mcp().call("look", json!({}));
    assert!(unset.to_string().contains("`TOKEN` is not set"), "{unset}");
    let export = project.ok(&["export", "-o", "-"]);
    assert!(
        export.contains("first ***")
            && !export.contains("canary")
            && !export.contains("hidden-value")
    );
    project.verified(&[]);
}

#[test]
fn the_outcome_says_only_what_is_known() {
    let table = [
        "timeout = '3s'\noutput = '1KiB'\nstorage = true\nenv.KEY = '${TOKEN}'\n".into(),
        bash(
            "loud",
            "printf %1020s; echo $KEY; head -c 3000000 /dev/zero; echo whole > /run/lychgate/storage/a",
        ),
        bash("stored", "cat /run/lychgate/storage/a"),
        bash("half", "echo begun; exit 3"),
        bash("clean", "exit 4") + "operations.clean.atomic = true\n",
        bash("slow", "echo begun; setsid sleep 600 & sleep 600"),
        "operations.absent.run = ['no-such-program']".into(),
    ];
    let desk = desk(&table.concat(), OPEN);
    let loud = call(&desk, "loud", json!({}));
    assert!(
        text(&loud, 0).ends_with(" ****\n[lychgate: cut after 1024 of 3001039 bytes]"),
        "{loud}"
    );
    assert_eq!(
        (&loud["outcome"], text(&call(&desk, "stored", json!({})), 0)),
        (&json!("done"), "whole\n")
    );
    for (operation, outcome, words, again) in [
        ("half", "unknown", "status 3", "hold:needs_approval"),
        ("clean", "failed", "status 4", "allow:policy"),
        // Its output would not end if anything inside were left.
        ("slow", "unknown", "time limit", "hold:needs_approval"),
        ("absent", "failed", "no-such-program", "allow:policy"),
    ] {
        let reply = call(&desk, operation, json!({}));
        assert!(reply["outcome"] == outcome && reply.to_string().contains(words), "{reply}");
        assert!(
            outcome == "failed"
                || (text(&reply, 0) == "begun\n" && reply["result"]["isError"] == true)
        );
        eventually(|| {
            (desk.became(&reply["decision"].to_string())["outcome"] == outcome).then_some(())
        });
        assert_eq!(ruling(&call(&desk, operation, json!({}))), again, "{operation}");
    }
    desk.project.verified(&[]);
}

#[test]
fn it_reaches_its_own_ports_and_hosts_and_no_others() {
    let [granted, other, api] = [mock(), mock(), mock()];
    let [port, other_port] =
        [&granted.0, &other.0].map(|address| address.rsplit(':').next().unwrap());
    let get = r#"exec 3<>/dev/tcp/$0/$1 && printf 'GET / HTTP/1.1\r\nhost: %s\r\n\r\n' $0 >&3 && head -c 12 <&3"#;
    let operation = format!(
        "operations.get = {{ run = ['bash', '-c', {}, '{{host}}', '{{port}}'], parameters = {{ host = {{}}, port = {{}} }}, harm = 'none' }}",
        json!(get)
    );
    let table = format!(
        "ports = [{port}]\n{operation}\n[command.web]\nprefix = 'web_'\nhosts = ['api']\n{operation}\n\
         [http.api]\nurl = 'http://api.test'\nconnect = '{0}'\nsecret = {{ env = 'TOKEN', header = 'key' }}\n\
         [http.more]\nurl = 'http://more.test'\nconnect = '{0}'",
        api.0
    );
    let desk = desk(&table, OPEN);
    let get = |token: &str, target, host: &str, port: &str| {
        text(&desk.server.propose(token, target, "get", json!({ "host": host, "port": port })), 0)
            .to_owned()
    };
    assert_eq!(
        [port, other_port].map(|port| get(&desk.token, "tool", "localhost", port)),
        ["HTTP/1.1 200", ""]
    );
    let (wide, narrow) = (
        desk.project.token("wide"),
        desk.project.ok(&["token", "create", "--agent", "narrow", "--target", "web"]),
    );
    assert_eq!(get(&wide, "web", "api.test", "80"), "HTTP/1.1 200");
    assert_eq!(get(&wide, "web", "more.test", "80"), "HTTP/1.1 403");
    assert_eq!(get(&narrow, "web", "api.test", "80"), "HTTP/1.1 403");
    assert_eq!(get(&wide, "web", "localhost", port), "");
    let sent = api.1.lock().unwrap().clone();
    assert!(sent.len() == 1 && sent[0].contains(SECRET) && other.1.lock().unwrap().is_empty());
    desk.project.verified(&[]);
}

#[test]
fn what_runs_is_the_copy_that_was_approved_and_no_copy_is_left() {
    let mut desk = desk("operations.deploy = { run = ['./deploy'], files = ['deploy'] }", ASK);
    let script = |desk: &Desk, word: &str| {
        desk.project.write("deploy", &format!("#!/bin/sh\necho {word}\n"));
        std::fs::set_permissions(
            desk.project.folder.join("deploy"),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    };
    let intent = json!({ "target": "tool", "operation": "deploy", "wait": 60 });
    script(&desk, "approved");
    std::thread::scope(|scope| {
        let waiting =
            scope.spawn(|| desk.server.call("POST", "/v1/intents", &desk.token, &intent).1);
        let id = eventually(|| desk.project.list(&["pending"]).pop())["id"].to_string();
        script(&desk, "swapped");
        assert!(desk.project.ok(&["explain", &id]).contains("| echo approved"));
        desk.project.ok(&["approve", &id, "--yes"]);
        assert_eq!(text(&waiting.join().unwrap(), 0), "approved\n");
    });
    assert_eq!(
        (ruling(&call(&desk, "deploy", json!({}))).as_str(), copies(&desk.project)),
        ("hold:needs_approval", 0)
    );

    let mut mcp = desk.project.mcp();
    mcp.start(1, "tools/call", json!({ "name": "deploy" }));
    eventually(|| (copies(&desk.project) == 1).then_some(()));
    mcp.child.kill().unwrap();
    drop(mcp);
    assert_eq!(copies(&desk.project), 1);
    desk.restart();
    assert_eq!(copies(&desk.project), 0);
    desk.project.verified(&[]);
}

#[test]
fn calls_queue_for_a_seat_and_read_their_state_meanwhile() {
    let count = "cd /run/lychgate/storage; own=$(mktemp -p .); sleep 0.5; ls | wc -l; rm $own";
    let table = [
        "storage = true\n".into(),
        bash("read", r#"echo warning >&2; echo '{"open": true}'"#)
            + "operations.read.harm = 'none'\n",
        bash("count", count)
            + "operations.count.state = { target = 'tool', operation = 'read', timeout = '1m' }\n",
    ];
    let policy = "allow contains \"open\" if input.state.open\nallow contains \"rest\" if input.action.operation != \"count\"";
    let desk = desk(&table.concat(), policy);
    let at_once = std::thread::scope(|scope| {
        let calls =
            Vec::from_iter((0..20).map(|_| scope.spawn(|| call(&desk, "count", json!({})))));
        calls
            .into_iter()
            .map(|call| text(&call.join().unwrap(), 0).trim().parse::<u32>().unwrap())
            .max()
    });
    assert!(at_once > Some(1) && at_once <= Some(8), "{at_once:?}");
    desk.project.verified(&[]);
}

#[test]
fn the_migration_example_runs_only_the_script_that_was_approved() {
    let (project, example) =
        (Project::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/migration"));
    for name in
        ["lychgate.toml", "policy/policy.rego", "agent.py", "migrations/1.sql", "migrations/2.sql"]
    {
        project.write(name, &std::fs::read_to_string(example.join(name)).unwrap());
    }
    project.ok(&["init", "--yes", "--name", "founder"]);
    let agent = |script: &str| project.ok(&["run", "--", "sh", "-c", script]);
    let approve = |held: String| {
        assert!(held.starts_with("hold (needs_approval)"), "{held}");
        project.ok(&["approve", &crate::id_in(&held), "--yes"])
    };
    let schema = || {
        let result = project.mcp().call("db_version", json!({}));
        serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap()).unwrap()
    };
    assert!(agent("python3 agent.py 2").starts_with("deny (state_conflict)"));
    assert!(approve(agent("python3 agent.py 1")).contains("| CREATE TABLE customers"));
    assert!(agent("python3 agent.py 1").ends_with("now at version 1"));
    assert!(agent("python3 agent.py 1").starts_with("deny (state_conflict)"));
    let database = project.database().with_file_name("homes/storage-db/app.db");
    assert!(database.exists());
    agent(&format!("test ! -e /run/lychgate/storage && test ! -e '{}'", database.display()));

    approve(agent("python3 agent.py 2"));
    let swapped = agent(
        "cp migrations/2.sql ~/kept; echo 'DROP TABLE customers;' > migrations/2.sql; python3 agent.py 2",
    );
    assert!(swapped.starts_with("hold (needs_approval)"), "{swapped}");
    assert_eq!(schema(), json!({ "version": 1, "tables": ["customers"] }));
    assert!(agent("cp ~/kept migrations/2.sql; python3 agent.py 2").ends_with("now at version 2"));
    assert_eq!(schema(), json!({ "version": 2, "tables": ["customers", "orders"] }));
    project.verified(&[]);
}

#[test]
fn a_grant_covers_only_the_files_that_were_approved() {
    let table =
        "operations.go = { run = ['sh', 's/main', '{n}'], files = ['s'], parameters.n = {} }";
    let desk = desk(table, ASK);
    desk.project.write("s/main", "echo approved $1");
    desk.project.write("s/padded", &" ".repeat(40_000));
    let held = call(&desk, "go", json!({ "n": "a" }))["pending"].to_string();
    let shown = desk.project.ok(&["approve", &held, "--times", "5", "--yes"]);
    assert!(
        shown.contains("NOT SHOWN  s/padded") && !shown.contains("NOT SHOWN  s/main"),
        "{shown}"
    );
    assert_eq!(text(&call(&desk, "go", json!({ "n": "b" })), 0), "approved b\n");
    desk.project.write("s/main", "echo swapped $1");
    assert_eq!(ruling(&call(&desk, "go", json!({ "n": "b" }))), "hold:needs_approval");
    desk.project.verified(&[]);
}
