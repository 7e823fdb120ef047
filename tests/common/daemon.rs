//! A broker or a name server, with a directory and ports that last across its restarts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::ports::Ports;
use super::process::{Process, keelmq};
use super::wire::{Peer, Request};
use super::{scratch_dir, wait_for, wait_until};

/// Keeps a nearly full disk from refusing sends or deleting messages.
pub const ANY_DISK: &str = "diskSpaceWarningLevelRatio=100 cleanFileForciblyEnable=false";

pub struct Daemon {
    process: Option<Process>,
    role: &'static str,
    /// Another program than `keelmq`, which takes the settings file alone.
    program: Option<PathBuf>,
    /// A command that runs the server in its own place.
    wrapper: Vec<String>,
    settings: BTreeMap<String, String>,
    runs: usize,
    dir: TempDir,
    pub ports: Ports,
}

impl Daemon {
    pub fn name_server() -> Self {
        Self::new("namesrv")
    }

    /// Its store is `store` in its directory.
    pub fn broker() -> Self {
        let mut broker = Self::new("broker");
        broker.set("brokerName=broker-a storePathRootDir=store shutdownGraceMillis=0");
        broker.set(ANY_DISK);
        broker
    }

    fn new(role: &'static str) -> Self {
        let mut daemon = Self {
            process: None,
            role,
            program: None,
            wrapper: Vec::new(),
            settings: BTreeMap::new(),
            runs: 0,
            dir: scratch_dir(),
            ports: Ports::claim(),
        };
        let port = daemon.ports.main();
        daemon.set(&format!("listenPort={port} bindAddress=127.0.0.1"));
        daemon
    }

    /// Takes `key=value` words, which apply from the next start.
    pub fn set(&mut self, settings: &str) -> &mut Self {
        for word in settings.split_whitespace() {
            let (key, value) = word.split_once('=').unwrap();
            self.settings.insert(key.into(), value.into());
        }
        self
    }

    pub fn run_as(&mut self, program: PathBuf) -> &mut Self {
        self.program = Some(program);
        self
    }

    pub fn run_under(&mut self, wrapper: &[&str]) -> &mut Self {
        self.wrapper = wrapper.iter().map(|&word| word.into()).collect();
        self
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().child.id()
    }

    pub fn unset(&mut self, key: &str) -> &mut Self {
        self.settings.remove(key).unwrap();
        self
    }

    /// Runs `keelmq store <action>` with the settings of the last start, and returns its output.
    #[track_caller]
    pub fn store_command(&self, action: &str) -> String {
        let ran = keelmq()
            .args(["store", action, "-c", "settings"])
            .current_dir(&self.dir)
            .output()
            .unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    }

    #[track_caller]
    pub fn wait_for_failure(&mut self) {
        assert_eq!(self.process.take().unwrap().wait().code(), Some(1));
    }

    pub fn setting(&self, key: &str) -> &str {
        &self.settings[key]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn addr(&self) -> SocketAddr {
        let ip = self.setting("bindAddress").parse::<IpAddr>().unwrap();
        SocketAddr::new(ip, self.ports.main())
    }

    pub fn peer_addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.peer()).into()
    }

    #[track_caller]
    pub fn connect(&self) -> Peer {
        Peer::connect(self.addr()).unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn write_settings(&self) {
        let lines = self.settings.iter();
        let lines = lines.map(|(key, value)| format!("{key}={value}\n"));
        fs::write(self.path("settings"), lines.collect::<String>()).unwrap();
    }

    /// Returns once it answers, or with its log if it exits instead.
    pub fn try_start(&mut self) -> Result<(), String> {
        assert!(!self.is_running());
        self.write_settings();
        self.runs += 1;
        let log = File::create(self.log_path(self.runs)).unwrap();
        let (mut command, args) = match &self.program {
            Some(program) => (Command::new(program), vec!["settings"]),
            None => (keelmq(), vec![self.role, "-c", "settings"]),
        };
        if let [wrapper, words @ ..] = &self.wrapper[..] {
            let inner = std::mem::replace(&mut command, Command::new(wrapper));
            command.args(words).arg(inner.get_program());
            for (name, value) in inner.get_envs() {
                match value {
                    Some(value) => command.env(name, value),
                    None => command.env_remove(name),
                };
            }
        }
        let mut process = Process::spawn(
            command
                .args(args)
                .current_dir(&self.dir)
                .env("HOME", self.dir.path())
                .stdout(log.try_clone().unwrap())
                .stderr(log),
        );
        wait_for("the server to answer or exit", || {
            if let Some(status) = process.child.try_wait().unwrap() {
                assert_eq!(status.code(), Some(1));
                return Some(Err(self.log()));
            }
            let mut peer = Peer::connect(self.addr()).ok()?;
            peer.try_call(&Request::new(28, json!({}))).ok()?;
            Some(Ok(()))
        })?;
        self.process = Some(process);
        Ok(())
    }

    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.try_start().is_ok(), "it did not start");
    }

    #[track_caller]
    pub fn refuses_to_start(&mut self, cause: &str) {
        let log = self.try_start().expect_err("it started");
        assert!(log.contains(cause), "its log lacks {cause:?}");
    }

    pub fn kill(&mut self) {
        let mut process = self.process.take().unwrap();
        assert_eq!(process.child.try_wait().unwrap(), None, "it had exited");
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.ask_to_stop();
        self.wait_for_clean_exit();
    }

    pub fn ask_to_stop(&self) {
        self.process.as_ref().unwrap().signal(Signal::TERM);
    }

    #[track_caller]
    pub fn press_ctrl_c(&self) {
        self.process.as_ref().unwrap().press_ctrl_c();
    }

    pub fn wait_for_clean_exit(&mut self) {
        assert!(self.process.take().unwrap().wait().success());
    }

    pub fn pause(&self) {
        self.process.as_ref().unwrap().pause();
    }

    pub fn resume(&self) {
        self.process.as_ref().unwrap().signal(Signal::CONT);
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        self.log_of(self.runs)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }

    fn log_of(&self, run: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(run)).unwrap_or_default()).into()
    }

    fn log_path(&self, run: usize) -> PathBuf {
        self.path(&format!("run-{run}.txt"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process = None;
        let heading = |run| format!("---- {} at {}, run {run}\n", self.role, self.addr());
        let logs = (1..=self.runs).map(|run| heading(run) + &self.log_of(run));
        let logs: String = logs.collect();
        if std::thread::panicking() {
            eprint!("{logs}");
        } else {
            assert!(!logs.contains("panicked"), "{logs}");
        }
    }
}
