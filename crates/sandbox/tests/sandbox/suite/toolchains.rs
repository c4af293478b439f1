//! Installations in the layouts that their managers make, with shell scripts as the programs.

use std::env;

use lychgate_sandbox::find_program;

use super::project::Project;

cases![
    managers_are_usable_and_their_credentials_hidden,
    links_in_local_bin_bring_their_installations,
    a_virtualenv_brings_its_base_interpreter,
    a_named_program_brings_its_package,
    the_workspace_cannot_steer_what_is_shown,
];

const PROGRAM: &str = "#!/bin/sh\necho ran\n";

fn put_on_path(project: &Project, folders: &[&str]) {
    let folders = folders.iter().map(|folder| project.home.join(folder));
    let path =
        env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    #[expect(unsafe_code, reason = "the view is made from this process's environment")]
    // SAFETY: the only other thread is asleep, and reads no variable.
    unsafe {
        env::set_var("PATH", path)
    };
}

fn python(project: &Project, prefix: &str) {
    project.file(
        &format!("{prefix}/bin/python3"),
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")\"/../lib/*/os.py\n",
    );
    project.file(&format!("{prefix}/lib/python3.13/os.py"), "ran\n");
}

fn managers_are_usable_and_their_credentials_hidden() {
    let project = Project::new();
    for program in [
        ".nvm/versions/node/v22/bin/node",
        ".cargo/bin/cargo",
        ".rustup/toolchains/a/bin/rustc",
        "conda/bin/conda",
    ] {
        project.file(program, PROGRAM);
    }
    project.file("conda/conda-meta/history", "");
    project.file(".pyenv/shims/pip", "#!/bin/sh -e\n$PYENV_ROOT/libexec/pyenv-rehash\necho ran\n");
    project.file(".pyenv/libexec/pyenv-rehash", "#!/bin/sh\ntouch $PYENV_ROOT/shims/lock\n");
    python(&project, ".local/share/uv/python/cpython-3.13");
    let credentials = [
        ".cargo/credentials.toml",
        ".nvm/versions/node/v22/etc/npmrc",
        ".pyenv/versions/3.13/pip.conf",
        "conda/.condarc",
        ".local/share/uv/credentials/credentials.toml",
        "notes/todo",
    ];
    for path in credentials {
        project.file(path, "canary");
    }
    put_on_path(
        &project,
        &[".nvm/versions/node/v22/bin", ".cargo/bin", ".pyenv/shims", "conda/bin", "notes", ""],
    );
    let ran = project.inside("node; cargo; pip; conda; $RUSTUP_HOME/toolchains/a/bin/rustc; ~/.local/share/uv/python/*/bin/python3");
    assert_eq!(ran, ["ran"; 6].join("\n"));
    assert_eq!(project.inside("grep -rl canary ~ || true"), "");
    project
        .inside("mkdir $CARGO_HOME/registry ~/.local/share/uv/python/new $CARGO_INSTALL_ROOT/bin");
    project.refuses(&[
        "touch ~/.cargo/bin/a",
        "touch $RUSTUP_HOME/a",
        "touch $NVM_DIR/a",
        "touch ~/conda/a",
    ]);
}

fn links_in_local_bin_bring_their_installations() {
    let project = Project::new();
    python(&project, "pythons/3.13");
    let tool = project.home.join(".local/share/pipx/venvs/tool");
    let base = project.home.join("pythons/3.13/bin");
    project
        .file(".local/share/pipx/venvs/tool/pyvenv.cfg", &format!("home = {}\n", base.display()));
    project.file(
        ".local/share/pipx/venvs/tool/bin/tool",
        &format!("#!{}/bin/python\n", tool.display()),
    );
    project.file(".local/share/agent/versions/1", PROGRAM);
    project.file(".local/bin/plain", PROGRAM);
    project.file("project/bin/script", PROGRAM);
    for path in
        [".local/share/keyrings/login", ".local/share/agent/token", "project/notes", "private"]
    {
        project.file(path, "canary");
    }
    project.outside(
        "cd ~/.local/bin; ln -s ../share/pipx/venvs/tool/bin/tool ~/project/bin/script ~/private .
         ln -s ~/.local/share/agent/versions/1 agent; ln -s ~/pythons/3.13/bin/python3 ../share/pipx/venvs/tool/bin/python",
    );
    project.file("pythons/3.13/bin/python3", "#!/bin/sh\ncat ~/pythons/3.13/lib/*/os.py\n");
    put_on_path(&project, &[".local/bin"]);
    assert_eq!(
        project.inside("tool; agent; plain; script; grep -rl canary ~ || true"),
        ["ran"; 4].join("\n")
    );
}

fn a_virtualenv_brings_its_base_interpreter() {
    let project = Project::new();
    python(&project, "pythons/3.13.1");
    project.file("pythons/notes", "canary");
    project.outside(
        "ln -s 3.13.1 ~/pythons/3.13; mkdir -p .venv/bin; ln -s ~/pythons/3.13/bin/python3 .venv/bin/python
         echo home = ~/pythons/3.13/bin > .venv/pyvenv.cfg",
    );
    assert_eq!(project.inside(".venv/bin/python"), "ran");
    project.refuses(&["cat ~/pythons/notes"]);

    python(&project, "pythons/3.13.2");
    project.outside("rm -r ~/pythons/3.13 ~/pythons/3.13.1; ln -s 3.13.2 ~/pythons/3.13");
    assert_eq!(project.inside(".venv/bin/python"), "ran");
}

fn a_named_program_brings_its_package() {
    let mut project = Project::new();
    project.file(
        "tools/node_modules/agent/cli.js",
        "#!/bin/sh\ncat ~/tools/node_modules/library/index.js\n",
    );
    project.file("tools/node_modules/library/index.js", "ran\n");
    project.outside(
        "mkdir ~/tools/node_modules/.bin; ln -s ../agent/cli.js ~/tools/node_modules/.bin/agent",
    );
    project.file("server/pyproject.toml", "");
    project.file("server/src/helper.py", "ran\n");
    for path in ["tools/notes", "server/.env", "loose/notes"] {
        project.file(path, "canary");
    }
    let agent =
        find_program("../tools/node_modules/.bin/agent", &project.layout.workspace).unwrap();
    assert_eq!(find_program("./absent", &project.home), None);
    project.layout.programs =
        vec![agent, project.file("server/src/main.py", ""), project.file("loose/run", PROGRAM)];
    let ran = project.inside("../tools/node_modules/.bin/agent; cat ~/server/src/helper.py; ~/loose/run; grep -rl canary ~ || true");
    assert_eq!(ran, ["ran"; 3].join("\n"));
}

fn the_workspace_cannot_steer_what_is_shown() {
    let mut project = Project::new();
    project.file("private/bin/run", "#!/bin/sh\n# canary\n");
    project.file("private/lib/key", "canary");
    project.inside(
        "mkdir -p .venv/bin; echo home = ~/private/bin > .venv/pyvenv.cfg; ln -s ~/private/bin/run .venv/bin/python
         ln -s ~/private/bin bin; ln -s ~/private venv; ln -s ~/private/bin/run linked; echo \"#!$HOME/private/bin/run\" > script",
    );
    put_on_path(&project, &["work/bin", "work/.venv/bin"]);
    project.layout.programs = vec!["linked".into(), "script".into(), "bin/run".into()];
    assert_eq!(project.inside("grep -rl canary ~ || true"), "");
}
