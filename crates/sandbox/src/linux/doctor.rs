//! Trying each layer for real.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::{io, thread};

use miette::Diagnostic;

use super::failure::{During, Failure};
use super::kernel::Kernel;
use super::{inside, start, view};
use crate::{Check, Layer, SandboxError, Spec, Stdio};

/// Starts a sandbox and reports on each layer, with the cause and the fix where one fails.
pub fn doctor() -> Vec<Check> {
    let kernel = Kernel::running();
    let trial = trial();
    let stopped_at = match &trial {
        Err(SandboxError::Layer { layer, .. }) => Some(*layer),
        Ok(()) | Err(_) => None,
    };
    let in_order = [
        (Layer::Namespaces, "user, mount, PID, IPC, UTS and network namespaces can be made"),
        (Layer::Network, "only loopback exists inside, and its ports can be handed to the gate"),
        (Layer::Files, "a fresh root with its own /proc and /dev can be built"),
        (Layer::Privileges, "every capability can be dropped, and processes limited"),
    ];
    let mut checks = Vec::from(in_order.map(|(layer, works)| match stopped_at {
        Some(failed) if failed == layer => check(layer.name(), &trial, works),
        Some(failed) if failed < layer => not_tried(layer.name(), failed),
        Some(_) | None => check(layer.name(), &Ok(()), works),
    }));

    // These two bind only the thread that applies them, so they can be tried whatever else failed.
    let landlock =
        on_spare_thread(Layer::Landlock, move || inside::confine_files(kernel, &[], &[]));
    let works = format!("version {} is enforced", kernel.landlock);
    checks.push(check(Layer::Landlock.name(), &landlock, &works));
    let seccomp = on_spare_thread(Layer::Seccomp, inside::filter_calls);
    checks.push(check(Layer::Seccomp.name(), &seccomp, "the system call filter is enforced"));

    let open =
        kernel.exclusions().into_iter().map(|gap| format!("; {}", gap.what)).collect::<String>();
    checks.push(match stopped_at {
        Some(failed) if checks.iter().any(|check| check.fix.is_some()) => {
            not_tried("sandbox", failed)
        }
        Some(_) | None => {
            check("sandbox", &trial, &format!("a command ran under every layer{open}"))
        }
    });
    checks
}

fn trial() -> Result<(), SandboxError> {
    let stderr =
        File::options().write(true).open("/dev/null").during(Layer::Launch, "open /dev/null")?;
    let sandbox = start(Spec {
        command: ["/bin/sh", "-c", ":"].map(Into::into).into(),
        folder: "/".into(),
        env: BTreeMap::new(),
        mounts: view::system_only(),
        listen: vec![(Ipv4Addr::LOCALHOST, 443).into()],
        processes_max: 16,
        stdio: Stdio::Piped { stderr },
    })?;
    let ended = sandbox.handle.wait().and_then(|status| {
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    });
    Ok(ended.during(Layer::Launch, "run /bin/sh")?)
}

fn on_spare_thread(
    layer: Layer,
    apply: impl FnOnce() -> Result<(), Failure> + Send + 'static,
) -> Result<(), SandboxError> {
    let spare = thread::Builder::new().spawn(move || {
        rustix::thread::set_no_new_privs(true).during(layer, "give up new privileges")?;
        apply()
    });
    let applied = spare.and_then(|spare| spare.join().map_err(|_| io::Error::other("it crashed")));
    Ok(applied.during(layer, "try it on a thread")??)
}

fn check(name: &'static str, result: &Result<(), SandboxError>, works: &str) -> Check {
    let Err(error) = result else {
        return Check { name, passed: true, detail: works.to_owned(), fix: None };
    };
    let detail = match error {
        SandboxError::Layer { step, cause, .. } => format!("cannot {step}: {cause}"),
        other => other.to_string(),
    };
    Check { name, passed: false, detail, fix: error.help().map(|fix| fix.to_string()) }
}

fn not_tried(name: &'static str, failed: Layer) -> Check {
    Check { name, passed: false, detail: format!("not tried, since {failed} failed"), fix: None }
}
