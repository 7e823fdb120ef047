//! Child processes that cannot outlive their test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use super::wait_for;

pub fn keelmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelmq"));
    command.env_remove("RUST_LOG").env_remove("NAMESRV_ADDR");
    command
}

/// It leads a process group of its own. Dropping it is `kill -9`, of its children too.
pub struct Process {
    pub child: Child,
    /// Kills the child once its input closes, for a test that dies without unwinding.
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let script = format!("trap '' INT TERM HUP; read _; kill -9 -{}", child.id());
        let watchdog = Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        Self { child, watchdog }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As a terminal does it: to the whole group.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Returns once every thread has stopped.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let changed = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED);
        assert!(changed.unwrap().unwrap().1.stopped());
    }

    pub fn wait(mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    /// The watchdog goes first, so that it never holds the id of another process.
    fn drop(&mut self) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
