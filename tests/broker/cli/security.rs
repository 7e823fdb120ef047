//! The commands against servers that ask for signatures and TLS.

use std::fs;

use super::{beside, wait_for_route};
use crate::common::daemon::Daemon;
use crate::common::process::keelmq;

use crate::support::accounts::{SECRET_MARK, as_user, protected};
use crate::support::certs::Authority;
use crate::support::command::Running;
use crate::support::{name_server, single};
use crate::users::{USERS, create_user};

const BENCH: &str = "bench -t T --queues 2 --messages 200 --consumers 1";

fn launch(names: &Daemon, words: &str, variables: &[(&str, &str)]) -> Running {
    let mut command = keelmq();
    command
        .args(words.split(' '))
        .args(["-n", &names.addr().to_string()]);
    Running::spawn(
        command
            .envs(variables.iter().copied())
            .current_dir(names.path("")),
    )
}

#[test]
fn commands_sign_with_a_secret_from_the_environment_or_a_file() {
    let names = name_server();
    let (_broker, _) = protected(&format!("namesrvAddr={}", names.addr()));
    wait_for_route(&names, 1);
    let run =
        |words: &str, variables: &[_]| launch(&names, &format!("{words} --timeout 60"), variables);
    let admin = [
        ("KEELMQ_ACCESS_KEY", "admin"),
        ("KEELMQ_SECRET_KEY", "admin-s3cret"),
    ];
    for words in [
        "produce -t T m",
        "topic list",
        "status",
        "backup create out",
        BENCH,
    ] {
        run(words, &[]).exits(5, "code 16");
        run(words, &admin).succeeds();
    }
    assert!(
        !run("topic list --help", &admin)
            .succeeds()
            .contains(SECRET_MARK)
    );
    run("topic list", &admin[..1]).exits(2, "needs a secret");

    fs::write(names.path("secret"), "\u{feff}reader-s3cret \r\n").unwrap();
    let reader = |words| {
        run(
            &format!("{words} --access-key reader --secret-key-file secret"),
            &[],
        )
    };
    assert_eq!(reader("consume -t T --group G --count 1").succeeds(), "m\n");
    reader("backup create stolen").exits(5, "code 16");
    fs::write(names.path("secret"), "reader\nreader-s3cret\n").unwrap();
    reader("topic list").fails("expected one line");
}

#[test]
fn a_dump_shows_no_password() {
    let mut broker = Daemon::broker();
    broker.set(USERS).start();
    as_user(&broker, "root").insist(&create_user("ann")).ok();
    broker.stop();
    let dump = beside(&broker, "store dump -c settings").succeeds();
    assert!(dump.contains("ann") && !dump.contains(SECRET_MARK));
}

#[test]
fn commands_speak_tls_and_show_a_client_certificate() {
    let authority = Authority::new();
    let (server, client) = (authority.issue("127.0.0.1"), authority.issue("operator"));
    let files = authority.settings("server", &server);
    let mut names = Daemon::name_server();
    names.set(&files).start();
    let (mut broker, _) = single(&format!("namesrvAddr={} {files}", names.addr()));
    broker.stop();
    broker
        .set("tls.server.mode=enforcing tls.server.need.client.auth=require")
        .start();
    wait_for_route(&names, 1);

    let trusting = |authority: &Authority| format!("--tls-ca {}", authority.cert().display());
    let own = format!(
        "--tls-cert {} --tls-key {}",
        client.cert.display(),
        client.key.display()
    );
    let run = |words: &str| launch(&names, words, &[]);
    for words in ["produce -t T m", "message tail -t T", BENCH] {
        run(&format!(
            "{words} {} {own} --timeout 60",
            trusting(&authority)
        ))
        .succeeds();
    }
    run(&format!("topic list {} --timeout 0", trusting(&authority))).exits(4, "broker-a");
    let stranger = Authority::new();
    run(&format!(
        "topic list {} {own} --timeout 0",
        trusting(&stranger)
    ))
    .exits(4, "TLS");
    run(&format!("topic list {own}")).exits(2, "--tls-ca");
}
