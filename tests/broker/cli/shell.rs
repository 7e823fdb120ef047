//! The commands among terminals, pipes and shells. `script` (util-linux) gives them a terminal.

use std::io::pipe;
use std::process::Command;

use super::Site;
use crate::common::process::{Process, keelmq};
use crate::common::scratch_dir;
use crate::support::command::Running;
use crate::support::requests::*;

const HOSTILE: &str = "<\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\u{7f}\u{8}>";

/// What the command writes to both its streams, if they are a terminal.
fn on_terminal(words: &str) -> String {
    let line = format!("'{}' {words}", env!("CARGO_BIN_EXE_keelmq"));
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    Running::spawn(script.env("TERM", "xterm").env("SHELL", "/bin/sh")).succeeds()
}

#[test]
fn message_text_cannot_drive_a_terminal() {
    let mut site = Site::start("");
    let pairs = [
        ("TAGS", HOSTILE),
        ("KEYS", HOSTILE),
        ("RETRY_TOPIC", HOSTILE),
        (HOSTILE, HOSTILE),
    ];
    let sent = site.a.call(&send_with(HOSTILE, &pairs)).ok();
    let (id, names) = (sent.text("msgId"), site.names.addr());
    let client = |words: &str| format!("{words} -n {names} --timeout 60");
    let check = |words: &str| {
        let shown = on_terminal(words).replace("\r\n", "");
        let is_harmless = shown.chars().all(|c| c.is_ascii() && !c.is_control());
        assert!(
            is_harmless && shown.contains("]0;title"),
            "{words}: {shown:?}"
        );
    };
    for words in [
        "message tail -t T",
        "message find -t T --json",
        &format!("message show {id}"),
        &format!("message show {id} --body"),
        "consume -t T --verbose",
    ] {
        check(&client(words));
    }
    assert_eq!(site.run(&format!("message show {id} --body")), HOSTILE);
    assert_eq!(site.bodies("consume -t T"), [HOSTILE]);
    site.brokers[0].stop();
    check(&format!(
        "store dump -t T --dir {}",
        site.brokers[0].path("store").display()
    ));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let mut site = Site::start("");
    for peer in [&mut site.a, &mut site.b] {
        peer.call(&send("T", 0, "m")).ok();
    }
    site.brokers[1].stop();
    let names = format!(
        "-n {} --timeout 60 --broker-name broker-a",
        site.names.addr()
    );
    let errors = site.names.path("errors");
    for words in [
        format!("message tail -t T --follow {names}"),
        format!("message find -t T --json {names}"),
        format!("topic list {names}"),
        format!(
            "store dump --dir {}",
            site.brokers[1].path("store").display()
        ),
        "completions bash".into(),
    ] {
        let (reader, writer) = pipe().unwrap();
        drop(reader);
        let (mut command, log) = (keelmq(), std::fs::File::create(&errors).unwrap());
        let status =
            Process::spawn(command.args(words.split(' ')).stdout(writer).stderr(log)).wait();
        let errors = std::fs::read_to_string(&errors).unwrap();
        assert_eq!((status.code(), &*errors), (Some(0), ""), "{words}");
    }
}

#[test]
fn progress_is_drawn_only_on_a_terminal() {
    let (site, dir) = (Site::start(""), scratch_dir());
    let create = |name| {
        let (dir, node) = (dir.path().join(name), site.brokers[0].addr());
        format!("backup create {} --broker {node}", dir.display())
    };
    assert!(on_terminal(&create("drawn")).contains("verifying "));
    let mut piped = Running::client(&create("plain"));
    assert!(piped.process.child.wait().unwrap().success());
    assert_eq!(piped.errors(), "");
}

#[test]
fn bash_completes_nouns_verbs_and_options() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(keelmq "$@") COMP_CWORD=$#
        _keelmq keelmq "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("dead", "dead-letter\n"),
        ("dead-letter red", "redeliver\n"),
        ("group reset --y", "--yes\n"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, env!("CARGO_BIN_EXE_keelmq")])
            .args(typed.split(' '));
        assert_eq!(Running::spawn(&mut bash).succeeds(), offered);
    }
}
