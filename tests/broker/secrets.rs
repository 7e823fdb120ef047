//! No secret shows in a log, a response or a dump.

use std::fs;

use serde_json::json;

use crate::common::daemon::Daemon;
use crate::common::process::keelmq;
use crate::common::wire::Request;
use crate::support::accounts::*;
use crate::support::requests::*;
use crate::users::{USERS, create_user};

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(
        !text.contains(SECRET_MARK) && !text.contains("7357"),
        "{text}"
    );
}

#[test]
fn a_running_broker_shows_no_secret() {
    let mut broker = Daemon::broker();
    protect(&mut broker).set(USERS);
    broker.run_under(&["env", "RUST_LOG=trace"]).start();
    let mut root = as_user(&broker, "root");
    let user = |body: &str| create_user("bob").body(body);
    let change = |lines: &str| Request::new(25, json!({})).body(lines);
    let mut responses = [
        (create_user("ann"), 0),
        (user(r#"{"password":73577357}"#), 29),
        (user(r#""bob-s3cret""#), 29),
        (create_user("ann").code(3004), 0),
        (create_user("ann").code(3005), 0),
        (change("initAuthenticationUser=s3cret"), 16),
        (Request::new(28, json!({})), 0),
        (Request::new(26, json!({})), 0),
    ]
    .map(|(request, code)| root.call(&request).has_code(code))
    .into_iter()
    .collect::<Vec<_>>();
    let shown = String::from_utf8_lossy(&responses[7].body);
    assert!(shown.contains(r#"{"username":"root","password":"<secret>"}"#));
    // A client that has its two keys the wrong way round.
    let swapped = send("T", 0, "m").signed("writer-s3cret", "writer");
    responses.push(broker.connect().call(&swapped).has_code(16));
    for response in responses {
        assert_hidden(&response.header.to_string());
        assert_hidden(&String::from_utf8_lossy(&response.body));
    }
    broker.stop();
    assert!(broker.log().contains("created the user \"ann\""));
    assert_hidden(&broker.log());
}

#[test]
fn checking_settings_shows_no_secret() {
    let dir = Daemon::broker();
    let check = |settings: &str, accounts: &str| {
        fs::write(dir.path("settings"), settings).unwrap();
        write_accounts(&dir, accounts);
        let ran = keelmq()
            .args(["broker", "-c", "settings", "--check"])
            .env("ROCKETMQ_HOME", dir.path(""))
            .current_dir(dir.path(""))
            .output()
            .unwrap();
        let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert_hidden(&text);
        if ran.status.success() {
            Ok(text)
        } else {
            Err(text)
        }
    };
    let first = |login: &str| format!("authenticationEnabled=true\ninitAuthenticationUser={login}");
    let login = r#"{"username":"root", "password":"s3cret"}"#;
    let inner = r#"innerClientAuthenticationCredentials={"accessKey":"a","secretKey":"s3cret"}"#;
    let shown = check(
        &format!("aclEnable=true\n{inner}\n{}", first(login)),
        ACCOUNTS,
    )
    .unwrap();
    assert!(
        shown.contains("<secret>") && shown.contains("inert"),
        "{shown}"
    );

    for (settings, fault) in [
        (first("root:s3cret"), "expected {"),
        (
            first(r#"{"username":"root","password":73577357}"#),
            "expected {",
        ),
        (first(&login.replace("s3cret", "s3cret#")), "comment"),
        (first(&login.replace("s3cret", "<secret>")), "in place of"),
        (format!("initAuthenticationUsr={login}"), "unknown key"),
        ("authorizationEnabled=true".into(), "needs authentication"),
        ("aclFile=conf/plain_acl.yml".into(), "needs aclEnable"),
    ] {
        let faults = check(&settings, ACCOUNTS).unwrap_err();
        assert!(faults.contains(fault), "{faults}");
    }
    for (from, to) in [
        ("secretKey: admin-s3cret", "secretKey admin-s3cret"),
        ("secretKey: admin-s3cret", "admin-s3cret: secretKey"),
        ("secretKey: admin-s3cret", "  secretKey:admin-s3cret"),
        ("admin: true", "admin: admin-s3cret"),
        ("[T=SUB]", "s3cret"),
    ] {
        let faults = check("aclEnable=true", &ACCOUNTS.replace(from, to)).unwrap_err();
        assert!(faults.contains("plain_acl.yml (aclFile): "), "{faults}");
    }
}
