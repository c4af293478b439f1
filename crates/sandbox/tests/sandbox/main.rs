//! The sandbox, tried for real. Arguments that do not start with `--` select cases by name.

#[cfg(target_os = "linux")]
mod suite;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    lychgate_sandbox::enter_if_child();
    suite::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    assert!(lychgate_sandbox::doctor().iter().all(|check| !check.passed));
    println!("1 passed, 0 failed");
}
