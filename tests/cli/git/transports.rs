use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use super::{local, outcome};
use crate::harness::forge::Forge;
use crate::harness::ruling;
use crate::proxy::OPEN;
use crate::wire::Wire;

const PASSWORD: &str = "canary-password";
/// `dev:` and the password.
const LOGIN: &str = "ZGV2OmNhbmFyeS1wYXNzd29yZA==";

#[test]
fn a_local_remote_serves_everyday_work_by_any_spelling() {
    let forge = Forge::new();
    forge.register("../app.git");
    forge.assert_serves(&forge.path);
    forge.ok("git clone -q ../app.git /tmp/a; git clone -q \"file://$REMOTE\" /tmp/b; cd /tmp/a; git pull -q");
}

#[test]
fn a_remote_in_the_home_claims_no_neighbour_and_is_never_cloned_empty() {
    let mut forge = Forge::new();
    forge.outside("mv \"$REMOTE\" ~/app.git; git clone -q --bare . ../café.git");
    forge.path = forge.project.outside("person/app.git");
    forge.register(&forge.path);
    forge.amend("lychgate.toml", "[git.neighbour]\nurl = '../café.git'");
    forge.ok("git clone -q ~/app.git /tmp/a; git clone -q \"$PWD\" /tmp/b; git ls-remote ../café");
    let said = forge.stopped("cd; git clone ./app.git /tmp/a");
    assert!(said.contains("lychgate-needs-the-absolute-path"), "{said}");
}

#[test]
fn a_submodule_is_pulled_and_pushed_with_no_more_setup() {
    let forge = Forge::new();
    forge.outside(
        "git clone -q --bare \"$REMOTE\" ../lib.git; git config --global protocol.file.allow always
        git submodule -q add ../lib.git lib; git commit -qm Library",
    );
    forge.register(&forge.path);
    forge.ok("git pull -q --recurse-submodules; cd lib; git switch -qc fix; commit fix; git push -qu origin fix");
    assert_eq!(forge.last()["target"], "lib");
    assert_eq!(forge.outside("git -C lib rev-parse --abbrev-ref @{u}"), "origin/fix\n");
    assert!(forge.project.list(&["pending"]).is_empty());
}

#[test]
fn a_web_remote_serves_everyday_work_with_a_login_that_only_the_gate_has() {
    let forge = Forge::new();
    let host = serve(&forge);
    forge.register(&format!("http://dev:{PASSWORD}@{host}/app.git"));
    let url = format!("http://{host}/app.git");
    forge.assert_serves(&url);
    let seen = forge.ok("git remote -v; git config --list; env");
    assert!(seen.contains(&format!("origin\t{url} (push)")), "{seen}");
    let kept = forge.project.read("lychgate.toml") + &forge.project.ok(&["export", "-o", "-"]);
    assert!(![PASSWORD, LOGIN].iter().any(|leak| seen.contains(leak) || kept.contains(leak)));
}

#[test]
fn an_https_remote_is_reached_by_the_persons_own_config_and_helper() {
    let forge = Forge::new();
    let (host, url) = (serve(&forge), "https://forge.test/app.git");
    forge.register(url);
    forge.outside(&format!(
        "git config --global url.http://{PASSWORD}@{host}/.insteadOf https://forge.test/"
    ));
    let said = forge.stopped("git fetch");
    assert!(said.contains("terminal prompts disabled") && !said.contains(PASSWORD), "{said}");

    let helper = forge.script("helper", &format!("echo username=dev; echo password={PASSWORD}"));
    forge.outside(&format!(
        "git config --global --rename-section url.http://{PASSWORD}@{host}/ url.http://{host}/
        git config --global credential.helper '{helper}'"
    ));
    forge.assert_serves(url);
    assert_eq!(forge.ok("git remote get-url --push origin").trim(), url);
    forge.ok("git ls-remote git@forge.test:app");

    forge.outside("git -C \"$REMOTE\" config http.receivepack false");
    assert!(forge.stopped("git push origin topic:refs/heads/new").contains("403"));
    assert_eq!(outcome(&forge), "failed");
}

#[test]
fn the_remotes_own_words_are_shown_and_a_lost_connection_is_unknown() {
    let (forge, url) = (Forge::new(), "git@forge.test:app.git");
    let ssh =
        forge.script("ssh", "for last; do :; done; cd \"$(dirname \"$0\")\"; exec sh -c \"$last\"");
    forge.outside(&format!("git config --global core.sshCommand '{ssh}'"));
    forge.register(url);
    forge.assert_serves("ssh://git@forge.test/app.git");
    assert_eq!(forge.ok("git remote get-url --push origin").trim(), url);

    forge.script("app.git/hooks/pre-receive", "printf 'Not today\\033[2J\\n'; exit 1");
    let said = forge.stopped("git push origin topic:refs/heads/a");
    assert!(
        said.contains("remote: Not today\\u{1b}") && said.contains("(pre-receive hook declined)"),
        "{said}"
    );
    assert_eq!(outcome(&forge), "failed");

    forge.outside(
        "rm \"$REMOTE/hooks/pre-receive\"; git -C \"$REMOTE\" config receive.advertiseAtomic false",
    );
    let two = "origin topic:refs/heads/a topic:refs/heads/b";
    assert!(forge.stopped(&format!("git push --atomic {two}")).contains("--atomic"));
    forge.ok(&format!("git push {two}"));

    // The hook's parent is this remote's own `receive-pack`.
    forge.script("app.git/hooks/pre-receive", "kill -9 $PPID");
    assert!(forge.stopped("git push origin topic:refs/heads/c").contains("outcome is unknown"));
    assert_eq!(outcome(&forge), "unknown");
    forge.stopped("git push origin topic:refs/heads/c");
    assert_eq!(ruling(&forge.last()), "hold:needs_approval");
    forge.project.verified(&[]);
}

#[test]
fn two_runs_push_at_once_through_one_empty_mirror() {
    let forge = Forge::new();
    forge.register(&format!("http://dev:{PASSWORD}@{}/app.git", serve(&forge)));
    let agents = ["a", "b"].map(|name| {
        let script = format!(
            "git clone -q $(git remote get-url origin) /tmp/own; cd /tmp/own; git switch -qc {name}
            for _ in 1 2 3; do commit {name}; git push -q origin {name}; done"
        );
        forge.agent(&script).spawn().unwrap()
    });
    assert!(agents.map(|mut agent| agent.wait().unwrap().success()) == [true; 2]);
    assert_eq!([forge.tip("a~3"), forge.tip("b~3")], [forge.tip("main"), forge.tip("main")]);
    forge.project.verified(&[]);
}

#[test]
fn the_http_surface_carries_no_push() {
    let wire =
        Wire::new("[http.forge]\nurl = 'http://MOCK'\nharm = 'none'\n[http.web]\nurl = '*'", OPEN);
    let base = wire.project.read("lychgate.toml").split('\'').nth(1).unwrap().to_owned();
    for head in [
        "GET BASE/app.git/info/refs?service=git-receive-pack",
        "GET BASE/app.git/info/refs?a=b&%73ervice=git%2Dreceive-pack",
        "POST BASE/app.git/git-receive-pack",
        "POST BASE/app.git//x/../Git-Receive%2dPack/;a",
        "POST BASE/app.git%2Fgit%252Dreceive-pack",
        "POST BASE/rpc\ncontent-type: application/x-git-receive-pack-request",
        "POST http://elsewhere.test/app.git/git-receive-pack",
    ] {
        let reply = wire.reply(&head.replace("BASE", &base), "");
        assert!(
            reply.contains("lychgate-verdict: deny") && reply.contains("register the remote"),
            "{head}"
        );
    }
    assert!(wire.seen().is_empty());
    for head in ["POST BASE/app.git/git-upload-pack", "GET BASE/docs/git-receive-pack"] {
        assert_eq!(wire.result(&head.replace("BASE", &base), ""), "200");
    }
    let said = local().stopped("git push https://elsewhere.test/app.git topic");
    assert!(
        said.contains("remote: Lychgate: deny") && said.contains("register the remote"),
        "{said}"
    );
}

#[test]
fn init_imports_each_repository_once_under_a_free_name() {
    let forge = Forge::new();
    forge.outside(
        "git remote add github https://forge.test/a.git; git remote set-url --push github git@forge.test:a.git
        git remote add my.fork/x https://me@forge.test/b; git remote add again \"file://$REMOTE/\"
        git remote add inner ./inner; git remote add helper 'ext::sh -c x'",
    );
    forge.register(&forge.path);
    let config: toml::Table = forge.project.read("lychgate.toml").parse().unwrap();
    let expected = format!(
        "origin.url = '{}'\ngithub-git.url = 'git@forge.test:a.git'\nmy_fork_x.url = 'https://forge.test/b'",
        forge.path
    );
    assert_eq!(config["git"].as_table(), Some(&expected.parse().unwrap()));

    let sound = forge.project.read("lychgate.toml");
    for (table, why) in [
        ("url = 'https://forge.test/a'", "the same server"),
        ("url = 'https://me:word@forge.test/c'", "a password"),
        ("url = 'git@forge.test:c'\nsecret = { env = 'A', basic = 'me' }", "HTTPS"),
        ("url = '../c'\noperations.pull = {}", "it offers fetch, push"),
    ] {
        forge.project.write("lychgate.toml", &format!("{sound}[git.more]\n{table}"));
        let said = forge.project.fails(&["ratify", "--yes"]);
        assert!(said.contains(why), "{said}");
    }
}

/// Serves the forge by `git http-backend` to whoever has the login, and gives the address.
fn serve(forge: &Forge) -> String {
    let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), forge.project.outside(""));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (stream, root) in listener.incoming().flatten().zip(std::iter::repeat(root)) {
            std::thread::spawn(move || answer(&stream, &root));
        }
    });
    address
}

fn answer(mut stream: &TcpStream, root: &str) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head =
        Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|l| !l.is_empty()));
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    };
    let mut body = Vec::new();
    reader.by_ref().take(header("content-length").parse().unwrap_or(0)).read_to_end(&mut body)?;
    while header("transfer-encoding") == "chunked" {
        let size = u64::from_str_radix(&reader.by_ref().lines().next().unwrap()?, 16).unwrap();
        reader.by_ref().take(size).read_to_end(&mut body)?;
        reader.read_exact(&mut [0; 2])?;
        if size == 0 {
            break;
        }
    }
    if header("authorization") != format!("Basic {LOGIN}") {
        return stream.write_all(
            b"HTTP/1.1 401 Who\r\nconnection: close\r\nwww-authenticate: Basic realm=\"a\"\r\n\r\n",
        );
    }
    let words = Vec::from_iter(head[0].split(' '));
    let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("GIT_PROJECT_ROOT", root),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "dev"),
        ("REQUEST_METHOD", words[0]),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut backend = backend.spawn()?;
    let written = backend.stdin.take().unwrap().write_all(&body);
    let reply = backend.wait_with_output()?.stdout;
    let status =
        reply.windows(11).take(300).find_map(|at| at.strip_prefix(b"Status: ")).unwrap_or(b"200");
    written.and(
        stream.write_all(&[b"HTTP/1.1 ", status, b" -\r\nconnection: close\r\n", &reply].concat()),
    )
}
